steptune_folder(suite USES core kernels)
target_include_directories(steptune_suite SYSTEM PRIVATE ${LZF_INCLUDE_DIR})
target_link_libraries(steptune_suite PRIVATE HDF5::HDF5 PkgConfig::yaml ${LZF_LIBRARY})
