mailfab_suite(detect_plan SOURCES plan.c DEPENDS mailfab_detect)
mailfab_suite(detect_tracks SOURCES tracks.c DEPENDS mailfab_detect)
mailfab_suite(detect_pack BACKENDS cpu cuda SOURCES pack.c DEPENDS mailfab_detect)

add_library(detector_faulty MODULE detector_faulty.c)
target_link_libraries(detector_faulty PRIVATE mailfab)
set_target_properties(detector_faulty PROPERTIES PREFIX "")

set(tests ${PROJECT_SOURCE_DIR}/tests/launch)
foreach(test scenes.cpu scenes.cuda faults.cpu faults.cuda)
  string(REPLACE "." ";" parts ${test})
  list(POP_FRONT parts name backend)
  mailfab_test(detect_${test} "${backend};command" env PYTHONPATH=${tests}/command:${tests}/site/outputs
               ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py ${backend})
endforeach()
