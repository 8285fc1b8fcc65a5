# What `cmake --install` lays down, beside the headers. The tree still works after it is moved.

include(CMakePackageConfigHelpers)
set(generated ${PROJECT_BINARY_DIR}/package)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/mailfab)

# In the Python package, the library's folder is always lib.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(search_path $ORIGIN/${bin_to_lib} $ORIGIN/../lib)
list(REMOVE_DUPLICATES search_path)
set_property(TARGET mailfab_command PROPERTY INSTALL_RPATH ${search_path})
set_property(TARGET mailfab_site PROPERTY INSTALL_RPATH $ORIGIN)

install(TARGETS mailfab_command)
install(TARGETS mailfab mailfab_site EXPORT mailfab INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES launch/systemd/mailfab.service DESTINATION lib/systemd/system)
install(FILES launch/systemd/site.yaml TYPE DOC)
install(FILES launch/command/mailfab.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(EXPORT mailfab NAMESPACE mailfab:: FILE mailfabConfig.cmake DESTINATION ${config_folder})
write_basic_package_version_file(${generated}/mailfabConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/mailfabConfigVersion.cmake DESTINATION ${config_folder})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
file(RELATIVE_PATH prefix_to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name mailfab mailfab-site)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/${name}.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# The Python package's own copies. A wheel holds no symbolic link, so there a library has only its soname.
if(SKBUILD)
  set_property(TARGET mailfab mailfab_site PROPERTY VERSION ${PROJECT_VERSION_MAJOR})
endif()
install(TARGETS mailfab mailfab_site mailfab_command
        LIBRARY DESTINATION mailfab/lib COMPONENT python EXCLUDE_FROM_ALL NAMELINK_SKIP
        RUNTIME DESTINATION mailfab/bin COMPONENT python EXCLUDE_FROM_ALL)
