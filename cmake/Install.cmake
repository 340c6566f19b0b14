# What `cmake --install` copies, into a prefix or into a wheel.
#
# The folders are not those of GNUInstallDirs, which differ between systems: the program finds
# ../lib/steptune and ../share/steptune from its own place, so that a prefix can be moved.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)

# Libraries from an environment module or from conda are then found without LD_LIBRARY_PATH.
set_target_properties(steptune PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS steptune DESTINATION bin)

# Optional, since the scripts build the program alone.
if(TARGET steptune_cuda)
    set_target_properties(steptune_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS steptune_cuda DESTINATION lib/steptune COMPONENT cuda OPTIONAL)
endif()

# A wheel's prefix is the Python package itself. The files that people read go to the share/ of the
# environment, where man and bash look.
if(SKBUILD)
    set(share ${SKBUILD_DATA_DIR}/share)
else()
    set(share share)
    install(DIRECTORY python/steptune DESTINATION share/steptune/python PATTERN __pycache__ EXCLUDE)
endif()
install(DIRECTORY python/examples harness/slurm suites DESTINATION ${share}/steptune
        PATTERN __pycache__ EXCLUDE)
install(DIRECTORY docs DESTINATION ${share}/doc/steptune)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${share}/doc/steptune)
install(FILES ${PROJECT_BINARY_DIR}/steptune.1 DESTINATION ${share}/man/man1)
install(FILES ${PROJECT_BINARY_DIR}/steptune.bash DESTINATION ${share}/bash-completion/completions
        RENAME steptune)
