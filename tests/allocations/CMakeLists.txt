# The linker sends these calls to allocator.c, from our own code only. So the libraries under test
# are the very ones that the program is made of. Every function whose result our code frees must be
# here, or the count of live blocks goes wrong.
set(wrapped malloc calloc realloc free strdup asprintf vasprintf __asprintf_chk __vasprintf_chk
    getline __getdelim getcwd fopen open_memstream
    st_pool_alloc st_pool_copy st_pool_text st_pool_format st_pool_reserve)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(test_allocations ${sources} ../strategies/solver_problems.c)
target_link_libraries(test_allocations PRIVATE test_support)
target_link_options(test_allocations PRIVATE ${wrapped})
set_target_properties(test_allocations PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME allocations COMMAND test_allocations)
set_tests_properties(allocations PROPERTIES COST 1)
