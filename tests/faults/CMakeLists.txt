# The layers as one object whose calls reach the injector. A --wrap on the final link would also catch the
# calls of Check and of the static CUDA runtime.
set(layers mailfab_local mailfab_transport mailfab_consensus mailfab_fabric mailfab_vision)
set(wraps malloc calloc realloc posix_memalign free mfab_cpu_open mfab_cuda_open mfab_group_open
          mfab_group_meet_neighbours pthread_create
          MPI_Isend MPI_Imrecv MPI_Irecv MPI_Comm_idup MPI_Test)
list(TRANSFORM wraps PREPEND --wrap=)
list(TRANSFORM layers REPLACE "(.+)" "$<TARGET_FILE:\\1>" OUTPUT_VARIABLE archives)
set(watched ${CMAKE_CURRENT_BINARY_DIR}/watched_layers.o)
add_custom_command(OUTPUT ${watched} DEPENDS ${layers} VERBATIM
                   COMMAND ${CMAKE_LINKER} -r ${wraps} --whole-archive ${archives} -o ${watched})
add_library(test_injector OBJECT)
mailfab_fill_target(test_injector SOURCES injector.c DEPENDS ${layers} mailfab_test_support)
add_custom_target(test_watched_layers DEPENDS ${watched})

mailfab_suite(set_up BACKENDS cpu cuda RANKS 1 2 SOURCES test_set_up.c ${watched} DEPENDS test_injector)
mailfab_suite(soak BACKENDS cpu cuda RANKS 4 SOURCES test_soak.c ${watched} DEPENDS test_injector)
add_dependencies(test_set_up test_watched_layers)
add_dependencies(test_soak test_watched_layers)
if(MAILFAB_HAS_CUDA)
  target_link_libraries(test_soak PRIVATE mailfab_cudart)
endif()

foreach(backend cpu cuda)
  mailfab_test(overload.${backend} "${backend};command" env
               PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/launch/command
               ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_overload.py ${backend})
endforeach()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(support ${PROJECT_SOURCE_DIR}/tests/support)
mailfab_program(test_survival SOURCES test_survival.c DEPENDS mailfab_test_fabric)
mailfab_program(test_hung_finalize SOURCES hung_finalize.c DEPENDS mailfab)
set_target_properties(test_hung_finalize PROPERTIES ENABLE_EXPORTS ON)
foreach(backend cpu cuda)
  mailfab_test(survival.${backend} "${backend};deaths" ${support}/with-ulfm 3 $<TARGET_FILE:test_survival> ${backend})
endforeach()
mailfab_test(hung_finalize "cpu;deaths" ${here}/ends any hanging ${support}/ranks 2 $<TARGET_FILE:test_hung_finalize>)
mailfab_test(desertion.ulfm "cpu;deaths" ${here}/ends 1 deserting
             ${support}/with-ulfm 2 $<TARGET_FILE:test_deserter> exit)
mailfab_test(cut_off "cpu;mpi" ${here}/ends 1 "timed out after 4 s waiting for rank [02], rank [13] to"
             ${PROJECT_SOURCE_DIR}/tests/transport/two-hosts ${here}/cut-off
             $<TARGET_FILE:mailfab_command> run --backend cpu --work 20000 --timeout 4)
mailfab_program(test_one_round SOURCES one_round.c DEPENDS mailfab)
add_library(killer MODULE)
mailfab_fill_target(killer SOURCES killer.c DEPENDS MPI::MPI_C mailfab)
set_target_properties(killer PROPERTIES PREFIX "")
mailfab_test(awkward_deaths "cpu;deaths" env PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/launch/command
             ${Python3_EXECUTABLE} -B ${here}/test_awkward_deaths.py cpu)
add_custom_target(death_tests DEPENDS mailfab_command detector_bright killer test_one_round test_survival test_hung_finalize
                  test_deserter test_tile_deaths)
if(TARGET test_nccl_deaths)
  add_dependencies(death_tests test_nccl_deaths)
endif()

if(MAILFAB_HAS_ZEROMQ)
  mailfab_program(test_healing_rank SOURCES healing_rank.c DEPENDS test_simulated_gpus)
  if(MAILFAB_HAS_CUDA)
    target_link_libraries(test_healing_rank PRIVATE mailfab_cudart)
  endif()
  foreach(case Returns Stops Guests)
    string(TOLOWER ${case} name)
    mailfab_script(members.${name} "cpu;peers" test_healing.py ${case})
  endforeach()
  mailfab_script(members.cuts "cpu;peers" test_healing_cuts.py)
  mailfab_script(members.storm "cpu;peers" test_healing_storm.py)
  mailfab_script(members.python "cpu;python" test_healing_python.py)
  mailfab_script(members.cuda cuda test_healing_gpus.py cuda)
  if(TARGET mock_nccl)
    add_dependencies(test_healing_rank mock_nccl)
    mailfab_script(members.simulated_gpus "cpu;peers" test_healing_gpus.py simulated)
  endif()
endif()
