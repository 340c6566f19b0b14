steptune_folder(suite USES core kernels)
target_link_libraries(steptune_suite PRIVATE HDF5::HDF5 PkgConfig::yaml PkgConfig::lzf)
