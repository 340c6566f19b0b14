steptune_folder(kernels USES core EXCEPT "/kernels/(cpu/simd|cuda)/")
target_include_directories(steptune_kernels SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(steptune_kernels PRIVATE ${DNNL_LIBRARY} PkgConfig::sleef OpenMP::OpenMP_C
                      ${CMAKE_DL_LIBS})

# Compiles cpu/simd/ for one instruction set, with the given flags. None of the common flags
# changes how NaN and infinity behave.
function(steptune_instruction_set name)
    file(GLOB sources CONFIGURE_DEPENDS cpu/simd/*.c)
    add_library(steptune_${name} OBJECT ${sources})
    target_compile_definitions(steptune_${name} PRIVATE ST_INSTRUCTION_SET=${name})
    target_compile_options(steptune_${name} PRIVATE ${ARGN} -fopenmp-simd -ffp-contract=fast
                           -fno-math-errno -fno-trapping-math)
    target_include_directories(steptune_${name} PRIVATE ${PROJECT_BINARY_DIR}/include/kernels)
    target_link_libraries(steptune_${name} PRIVATE steptune_core PkgConfig::sleef)
    target_sources(steptune_kernels PRIVATE $<TARGET_OBJECTS:steptune_${name}>)
endfunction()

steptune_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    steptune_instruction_set(avx2 -mavx2 -mfma)
    steptune_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
endif()

if(STEPTUNE_HAS_CUDA)
    add_subdirectory(cuda)
endif()
