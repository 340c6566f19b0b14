# How CPack makes Debian packages of what Install.cmake lists.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The steptune maintainers" CACHE STRING "The packages' Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "finds the fastest training step within a memory budget")
set(CPACK_STRIP_FILES ON)
# Whatever the packager's umask.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME steptune)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "It times candidate plans over MPI ranks, checks their \
gradients,\nand stores the results in HDF5.")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SUGGESTS "steptune-cuda, python3, hdf5-tools")

# NVIDIA's libraries often come from outside the package manager, so dpkg-shlibdeps must not see
# the module. That takes a package of its own.
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME steptune-cuda)
set(CPACK_DEBIAN_CUDA_DESCRIPTION "This is the CUDA module. To load, it needs NVIDIA's driver,\n\
CUDA ${CUDAToolkit_VERSION_MAJOR}, cuDNN and NCCL, however they are installed.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "steptune (= ${PROJECT_VERSION}), libstdc++6")

include(CPack)
