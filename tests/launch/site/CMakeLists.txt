add_executable(example_site ${PROJECT_SOURCE_DIR}/launch/examples/site.c)
target_link_libraries(example_site PRIVATE mailfab::site)
mailfab_test(site_example.cpu "cpu;command" env PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/launch/command
             ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_example.py cpu)

# The suite links only the two shared libraries, as a user's program does.
add_executable(test_site_api api.c)
target_link_libraries(test_site_api PRIVATE mailfab::site PkgConfig::CHECK Threads::Threads)
mailfab_test(site_api.cpu cpu $<TARGET_FILE:test_site_api>)

add_subdirectory(http)

if(MAILFAB_PYTHON AND MAILFAB_HAS_ZEROMQ)
  mailfab_script(site_leaving.cpu "cpu;python;peers" test_leaving.py)
endif()
