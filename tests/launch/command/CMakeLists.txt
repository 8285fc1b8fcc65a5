foreach(plug_in ${PROJECT_SOURCE_DIR}/launch/examples/analyser_bright.c
                ${PROJECT_SOURCE_DIR}/launch/examples/detector_lights.c analyser_vandal.c analyser_dump.c)
  get_filename_component(name ${plug_in} NAME_WE)
  add_library(${name} MODULE ${plug_in})
  target_link_libraries(${name} PRIVATE mailfab)
  set_target_properties(${name} PROPERTIES PREFIX "")
endforeach()

function(mailfab_command_test name)
  foreach(backend ${ARGN})
    mailfab_test(command_${name}.${backend} "${backend};command" ${Python3_EXECUTABLE} -B
                 ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py ${backend})
  endforeach()
endfunction()

mailfab_command_test(run cpu cuda)
mailfab_command_test(bench cpu cuda)
mailfab_command_test(check cpu cuda)
mailfab_command_test(analysers cpu cuda)
mailfab_command_test(pictures cpu cuda)
mailfab_command_test(live cpu cuda)
mailfab_command_test(config cpu)
mailfab_command_test(serve cpu cuda)
mailfab_command_test(state cpu cuda)
mailfab_command_test(rtsp_server cpu cuda)
mailfab_command_test(errors cpu)
mailfab_command_test(limits cpu)
mailfab_command_test(policies cpu)
mailfab_command_test(holds cpu cuda)
mailfab_command_test(truth cpu)
mailfab_command_test(footage cpu)
mailfab_command_test(stops cpu cuda)
mailfab_command_test(deaths cpu cuda)
set_property(TEST command_stops.cpu command_deaths.cpu APPEND PROPERTY LABELS deaths)
if(MAILFAB_HAS_ZEROMQ)
  foreach(backend cpu cuda)
    mailfab_test(command_deaths.${backend}.peers "${backend};command;peers" env MAILFAB_TEST_GROUP=peers
                 ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_deaths.py ${backend})
  endforeach()
  mailfab_command_test(healing cpu cuda)
  mailfab_test(command_campaign.cpu "cpu;command;peers" ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/campaign.py
               --hosts 3 --faults 5 --evict 3)
  mailfab_test(command_campaign.cuda "cuda;command;peers" ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/campaign.py
               --backend cuda --kinds kill --faults 3 --evict 10)
endif()

# A sanitizer keeps what was freed. At 2 frames a second, a loaded machine drops none.
if(MAILFAB_SANITIZE)
  set(soak_settings MAILFAB_SOAK_IGNORES_MEMORY=1)
endif()
mailfab_test(command_soak.cpu "cpu;command" env ${soak_settings} ${Python3_EXECUTABLE} -B
             ${CMAKE_CURRENT_SOURCE_DIR}/soak.py cpu 5 2)

add_library(bad_wire MODULE)
mailfab_fill_target(bad_wire SOURCES bad_wire.c DEPENDS MPI::MPI_C mailfab)
set_target_properties(bad_wire PROPERTIES PREFIX "")
mailfab_suite(check_advice SOURCES check_advice.c ${PROJECT_SOURCE_DIR}/launch/command/check_hosts.c DEPENDS mailfab_fabric)
