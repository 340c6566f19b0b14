steptune_folder(harness USES core kernels suite strategies results EXCEPT "/harness/main\\.c$")
target_link_libraries(steptune_harness PRIVATE MPI::MPI_C HDF5::HDF5)

add_executable(steptune main.c)
target_link_libraries(steptune PRIVATE steptune_harness)
# Where the program finds the Python package until it is installed. No path of the source tree is
# compiled in, since whatever lay there later would be run.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/python-source SYMBOLIC)

# The program writes its own man page and completion, so neither can fall behind its tables.
set(manual ${PROJECT_BINARY_DIR}/steptune.1)
set(completion ${PROJECT_BINARY_DIR}/steptune.bash)
set(completion_logic ${CMAKE_CURRENT_SOURCE_DIR}/cli/print/completion.bash)
set_property(TARGET steptune APPEND PROPERTY LINK_DEPENDS ${completion_logic})
add_custom_command(TARGET steptune POST_BUILD BYPRODUCTS ${manual} ${completion} VERBATIM
                   COMMAND steptune internal-manual > ${manual}
                   COMMAND steptune internal-completion > ${completion}
                   COMMAND ${CMAKE_COMMAND} -E cat ${completion_logic} >> ${completion})
