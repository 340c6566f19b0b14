# Finds every library that the program needs. All that are missing are named at once, with the
# command that installs them, since under pip each attempt is a build of its own.

# steptune_need(FOUND name debian_packages conda_packages)
macro(steptune_need found name debian conda)
    if(NOT ${found})
        list(APPEND missing "${name}")
        string(APPEND debian_packages " ${debian}")
        string(APPEND conda_packages " ${conda}")
    endif()
endmacro()

find_package(PkgConfig)
steptune_need(PKG_CONFIG_FOUND "pkg-config (which finds four of the others)" pkg-config pkg-config)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS C)
steptune_need(MPI_C_FOUND MPI "libopenmpi-dev openmpi-bin" openmpi)

find_package(HDF5 1.10 COMPONENTS C HL)
steptune_need(HDF5_FOUND "HDF5 1.10 or later" libhdf5-dev hdf5)

find_package(OpenMP COMPONENTS C)
steptune_need(OpenMP_C_FOUND OpenMP libomp-dev llvm-openmp) # GCC brings its own.

# oneDNN's own CMake package asks for OpenCL's development files where it was built with them.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
find_library(DNNL_LIBRARY dnnl)
if(DNNL_INCLUDE_DIR AND DNNL_LIBRARY)
    set(DNNL_FOUND ON)
endif()
steptune_need(DNNL_FOUND oneDNN libdnnl-dev "'onednn=*=*omp*'")

pkg_check_modules(sleef IMPORTED_TARGET sleef)
steptune_need(sleef_FOUND SLEEF libsleef-dev sleef)
pkg_check_modules(jansson IMPORTED_TARGET jansson)
steptune_need(jansson_FOUND Jansson libjansson-dev jansson)
pkg_check_modules(xxhash IMPORTED_TARGET libxxhash)
steptune_need(xxhash_FOUND xxHash libxxhash-dev xxhash)
pkg_check_modules(yaml IMPORTED_TARGET yaml-0.1)
steptune_need(yaml_FOUND LibYAML libyaml-dev yaml)

# Only some of its packagers add a file for pkg-config.
find_path(LZF_INCLUDE_DIR lzf.h PATH_SUFFIXES liblzf)
find_library(LZF_LIBRARY lzf)
if(LZF_INCLUDE_DIR AND LZF_LIBRARY)
    set(LZF_FOUND ON)
endif()
steptune_need(LZF_FOUND LibLZF liblzf-dev liblzf)

if(missing)
    list(JOIN missing ", " missing)
    if(NOT MPI_C_FOUND)
        string(CONCAT own_mpi "To use a cluster's own MPI, load its module, or name its mpicc with "
               "MPICC for pip or -DMPI_C_COMPILER for CMake.")
    endif()
    # CMake leaves a line unwrapped if it starts with a space.
    message(FATAL_ERROR " steptune cannot be built without: ${missing}\n"
                        " On Debian or Ubuntu:\n"
                        "     sudo apt install${debian_packages}\n"
                        " Or without root, in an active conda environment:\n"
                        "     conda install -c conda-forge c-compiler${conda_packages}\n"
                        "${own_mpi}")
endif()
