pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

# One program for each folder under test, made of tests/FOLDER/*.c and the shared test doubles.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC STEPTUNE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC steptune_harness PkgConfig::check HDF5::HDF5)

# test_doctor.py builds this for itself. Here it gets the warnings, and a place in the linter's list.
add_library(idle_device OBJECT e2e/commands/idle_device.c)
target_include_directories(idle_device PRIVATE ${PROJECT_SOURCE_DIR})

add_executable(benchmark_scale ${PROJECT_SOURCE_DIR}/benchmarks/programs/scale.c harness/simulated_ranks.c)
target_include_directories(benchmark_scale PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(benchmark_scale PRIVATE steptune_harness)
set_target_properties(benchmark_scale PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(benchmark_solver ${PROJECT_SOURCE_DIR}/benchmarks/programs/solver.c strategies/solver_problems.c)
target_include_directories(benchmark_solver PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(benchmark_solver PRIVATE steptune_strategies)
set_target_properties(benchmark_solver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(benchmark_pack_trace ${PROJECT_SOURCE_DIR}/benchmarks/programs/pack_trace.c)
target_include_directories(benchmark_pack_trace PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(benchmark_pack_trace PRIVATE steptune_strategies)
set_target_properties(benchmark_pack_trace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(benchmark_stepper ${PROJECT_SOURCE_DIR}/benchmarks/programs/stepper.c)
target_include_directories(benchmark_stepper PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(benchmark_stepper PRIVATE steptune_harness)
set_target_properties(benchmark_stepper PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(benchmark_gemm_rate ${PROJECT_SOURCE_DIR}/benchmarks/programs/gemm_rate.c)
target_include_directories(benchmark_gemm_rate PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(benchmark_gemm_rate SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(benchmark_gemm_rate PRIVATE steptune_core ${DNNL_LIBRARY})
set_target_properties(benchmark_gemm_rate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

foreach(folder core kernels suite strategies results harness)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
    if(sources)
        add_executable(test_${folder} ${sources})
        target_link_libraries(test_${folder} PRIVATE test_support)
        set_target_properties(test_${folder} PROPERTIES
                              RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
        add_test(NAME ${folder} COMMAND test_${folder})
    endif()
endforeach()

# CTest starts the costliest first, so that no core idles at the end.
set_tests_properties(harness PROPERTIES COST 2)
set_tests_properties(kernels strategies PROPERTIES COST 1)

add_subdirectory(allocations)
add_subdirectory(cuda)
add_subdirectory(fuzz)
