steptune_folder(results USES core)
target_link_libraries(steptune_results PRIVATE HDF5::HDF5 ${HDF5_HL_LIBRARIES})

set(page ${CMAKE_CURRENT_SOURCE_DIR}/report/page)
set(embed ${CMAKE_CURRENT_SOURCE_DIR}/report/embed.cmake)
set(template ${CMAKE_CURRENT_BINARY_DIR}/report_template.c)
file(GLOB page_files CONFIGURE_DEPENDS ${page}/*)
add_custom_command(OUTPUT ${template} DEPENDS ${page_files} ${embed} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DPAGE=${page} -DOUTPUT=${template} -P ${embed})
target_sources(steptune_results PRIVATE ${template})
