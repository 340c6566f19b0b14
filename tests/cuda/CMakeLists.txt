# The CUDA device's own host code and kernels, with stand-ins in place of NVIDIA's libraries.
if(NOT STEPTUNE_HAS_CUDA)
    add_test(NAME cuda COMMAND ${CMAKE_COMMAND} -E echo
             "cuda: skipped, since the CUDA toolkit, cuDNN or NCCL was not found")
    set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
    return()
endif()
enable_language(CXX)

# A source has one language in a folder, and this folder's choice does not reach nvcc's.
file(GLOB gpu_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/gpu/*.cu)
set_source_files_properties(${gpu_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
                            "-include;${CMAKE_CURRENT_SOURCE_DIR}/standins/shim.hpp;-Wno-unknown-pragmas")

file(GLOB_RECURSE standin_sources CONFIGURE_DEPENDS standins/*.c standins/*.cpp)
list(FILTER standin_sources EXCLUDE REGEX "/nvml[.]c$")
add_library(cuda_standin MODULE ${gpu_sources} ${standin_sources})
target_include_directories(cuda_standin PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_standin PRIVATE steptune_cuda_host m)
target_compile_options(cuda_standin PRIVATE -fcf-protection=none)
target_compile_definitions(cuda_standin PRIVATE STANDIN_COMPILER="${CMAKE_C_COMPILER}"
                           STANDIN_CACHE="${CMAKE_CURRENT_BINARY_DIR}/compiled")
target_link_options(cuda_standin PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic
                    LINKER:--no-undefined)
set_target_properties(cuda_standin PROPERTIES CXX_STANDARD 17 C_VISIBILITY_PRESET hidden
                      CXX_VISIBILITY_PRESET hidden)

# The device looks NVML up by name, so this one is found through LD_LIBRARY_PATH.
add_library(nvml_standin MODULE standins/nvml.c)
set_target_properties(nvml_standin PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nvml)
target_link_libraries(nvml_standin PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(cuda_standin nvml_standin)

add_subdirectory(deviceless)

# For tests/e2e/gpu/test_cuda.py, which gives the generated kernels to the real NVRTC.
file(GENERATE OUTPUT nvrtc.txt CONTENT "$<TARGET_FILE:CUDA::nvrtc>")

add_executable(test_cuda cudnn_test.c kernels_test.c matmul_test.c packs_test.c tolerance_test.c
               vetting_test.c ../kernels/conformance.c ${PROJECT_SOURCE_DIR}/kernels/cuda/generated/sweep.c
               ${PROJECT_SOURCE_DIR}/kernels/cuda/vetting/tolerance.c)
target_link_libraries(test_cuda PRIVATE test_support)
target_compile_definitions(test_cuda PRIVATE STANDIN_MODULE="$<TARGET_FILE:cuda_standin>")
set_target_properties(test_cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(test_cuda cuda_standin)
add_test(NAME cuda COMMAND test_cuda)
set_tests_properties(cuda PROPERTIES COST 2)

# These call the stand-ins directly, so they are linked with the module's objects.
add_executable(test_cuda_graphs capture_test.c replay_test.c $<TARGET_OBJECTS:cuda_standin>)
target_link_libraries(test_cuda_graphs PRIVATE test_support steptune_cuda_host m)
set_target_properties(test_cuda_graphs PROPERTIES LINKER_LANGUAGE CXX
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME cuda_graphs COMMAND test_cuda_graphs)

# This calls the stand-in for cuBLASLt, which the module hides.
add_executable(test_cublaslt_standin cublaslt_test.c $<TARGET_OBJECTS:cuda_standin>)
target_link_libraries(test_cublaslt_standin PRIVATE test_support
                      $<TARGET_PROPERTY:cuda_standin,LINK_LIBRARIES>)
add_dependencies(test_cublaslt_standin cuda_standin)

# NVIDIA's own cuBLASLt makes descriptors without a GPU.
add_executable(test_cublaslt_descriptors descriptors_test.c
               ${PROJECT_SOURCE_DIR}/kernels/cuda/matmul/library.c)
target_link_libraries(test_cublaslt_descriptors PRIVATE test_support CUDA::cublasLt)

add_executable(test_nvrtc_builtins builtins_test.c ${PROJECT_SOURCE_DIR}/kernels/cuda/generated/builtins.c)
target_link_libraries(test_nvrtc_builtins PRIVATE test_support CUDA::nvrtc ${CMAKE_DL_LIBS})
# CUDA::nvrtc also links the driver's library, which is unused here and missing without a GPU.
target_link_options(test_nvrtc_builtins PRIVATE LINKER:--as-needed)

foreach(name cublaslt_standin cublaslt_descriptors nvrtc_builtins)
    set_target_properties(test_${name} PROPERTIES LINKER_LANGUAGE CXX
                          RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_test(NAME ${name} COMMAND test_${name})
endforeach()
