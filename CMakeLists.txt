cmake_minimum_required(VERSION 3.22)

# The version stands in the Python package alone, which can be installed without CMake.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS python/steptune/__init__.py)
file(STRINGS python/steptune/__init__.py version REGEX "^__version__ = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(steptune VERSION ${version} LANGUAGES C)

option(STEPTUNE_TESTS "Build the unit tests" OFF)
option(STEPTUNE_CUDA "Build the CUDA module, where the toolkit, cuDNN and NCCL are found" ON)
option(STEPTUNE_WERROR "Treat warnings as errors" OFF)
option(STEPTUNE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(STEPTUNE_FUZZ "Build the fuzz targets with libFuzzer, which needs clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE STEPTUNE_VERSION="${PROJECT_VERSION}")
set(host_options -Wall -Wextra -Wshadow -Wvla)
if(STEPTUNE_WERROR)
    list(APPEND host_options -Werror)
endif()
if(STEPTUNE_SANITIZE)
    list(APPEND host_options -fsanitize=address,undefined -fno-sanitize-recover=all
         -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()
if(STEPTUNE_FUZZ)
    list(APPEND host_options -fsanitize=fuzzer-no-link)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")

# With conda's compiler, its environment comes first. Otherwise the system's headers would be found
# for conda's libraries.
cmake_path(SET conda_prefix "$ENV{CONDA_PREFIX}")
cmake_path(IS_PREFIX conda_prefix "${CMAKE_C_COMPILER}" compiler_is_from_conda)
if(conda_prefix AND compiler_is_from_conda)
    list(APPEND CMAKE_PREFIX_PATH "${conda_prefix}")
endif()

include(cmake/Libraries.cmake)
include(cmake/Folder.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(core)
add_subdirectory(kernels)
add_subdirectory(suite)
add_subdirectory(strategies)
add_subdirectory(results)
add_subdirectory(harness)
include(cmake/Install.cmake)
if(NOT SKBUILD)
    include(cmake/Debian.cmake)
endif()

if(STEPTUNE_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
