# The device with the real cuDNN, and stand-ins for all else.
if(STEPTUNE_SANITIZE)
    return() # They cannot see into cuDNN, which is nearly all that runs here.
endif()
find_library(CUDA_DRIVER_STUB cuda PATHS ${CUDAToolkit_LIBRARY_DIR}/stubs NO_DEFAULT_PATH)
if(CUDNN_VERSION VERSION_LESS 9.16 OR NOT CUDA_DRIVER_STUB)
    add_test(NAME cudnn_plans COMMAND ${CMAKE_COMMAND} -E echo
             "cudnn_plans: skipped, since it needs cuDNN 9.16 and the toolkit's stub of libcuda.so")
    set_tests_properties(cudnn_plans PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
    return()
endif()

# cuDNN wants every function of the driver to exist. 34 is CUDA_ERROR_STUB_LIBRARY.
execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${CUDA_DRIVER_STUB}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " cu[A-Z][A-Za-z0-9_]*" names "${symbols}")
list(JOIN names "(void),\n" declarations)
file(CONFIGURE OUTPUT failing.c CONTENT "static int fail(void) { return 34; }
__attribute__((weak, alias(\"fail\"))) int\n${declarations}(void);\n")

add_library(pretend_driver SHARED driver.c ${CMAKE_CURRENT_BINARY_DIR}/failing.c)
target_include_directories(pretend_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(pretend_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(cuda_deviceless MODULE building.c handle.c
            "$<FILTER:$<TARGET_OBJECTS:cuda_standin>,EXCLUDE,/standins/cudnn/>")
target_include_directories(cuda_deviceless PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_deviceless PRIVATE steptune_cuda_host ${CUDNN_LIBRARY} m)
target_compile_definitions(cuda_deviceless PRIVATE PRETEND_DRIVER="$<TARGET_FILE:pretend_driver>")
target_link_options(cuda_deviceless PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
foreach(name cudnnCreate cudnnDestroy cudnnSetStream cudnnBackendSetAttribute nvrtcCompileProgram)
    target_link_options(cuda_deviceless PRIVATE LINKER:--wrap=${name})
endforeach()
set_target_properties(cuda_deviceless PROPERTIES LINKER_LANGUAGE CXX C_VISIBILITY_PRESET hidden)
add_dependencies(cuda_deviceless pretend_driver cuda_standin)

add_executable(test_cudnn_plans plans_test.c)
target_link_libraries(test_cudnn_plans PRIVATE test_support ${CMAKE_DL_LIBS})
target_compile_definitions(test_cudnn_plans PRIVATE
                           DEVICELESS_MODULE="$<TARGET_FILE:cuda_deviceless>")
set_target_properties(test_cudnn_plans PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(test_cudnn_plans cuda_deviceless)
add_test(NAME cudnn_plans COMMAND test_cudnn_plans)
set_tests_properties(cudnn_plans PROPERTIES COST 2)
