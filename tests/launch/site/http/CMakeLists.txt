mailfab_suite(http_guard SOURCES guard.c DEPENDS mailfab_http)

function(mailfab_http_test name)
  foreach(backend ${ARGN})
    mailfab_test(http_${name}.${backend} "${backend};command"
                 env PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/launch/command:${PROJECT_SOURCE_DIR}/tests/launch/site/outputs
                 ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py ${backend})
  endforeach()
endfunction()

mailfab_http_test(pages cpu cuda)
mailfab_http_test(service cpu cuda)
mailfab_http_test(clients cpu)
mailfab_http_test(dashboard cpu cuda)
mailfab_http_test(scrape cpu)
mailfab_http_test(deaths cpu)
set_property(TEST http_deaths.cpu APPEND PROPERTY LABELS deaths)
