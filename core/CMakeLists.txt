steptune_folder(core)
target_link_libraries(steptune_core PUBLIC PkgConfig::jansson PRIVATE PkgConfig::xxhash)
set_target_properties(steptune_core PROPERTIES POSITION_INDEPENDENT_CODE ON) # For modules.
set_source_files_properties(normals.c PROPERTIES COMPILE_OPTIONS
                            "-fopenmp-simd;-fno-math-errno;-ffp-contract=off")
