mailfab_library(test_simulation SOURCES simulation.c faults.c referee.c reference.c roster.c plans.c
                DEPENDS mailfab_consensus mailfab_test_support)

foreach(suite agreement motion healing trust holds place ballot)
  mailfab_suite(${suite} SOURCES test_${suite}.c DEPENDS mailfab_test_simulation)
endforeach()
mailfab_suite(board BACKENDS cpu cuda SOURCES test_board.c DEPENDS mailfab_consensus)

mailfab_library(test_job SOURCES job.c DEPENDS mailfab_test_simulation mailfab_fabric)
mailfab_suite(rounds BACKENDS cpu cuda RANKS 1 2 4 SOURCES test_rounds.c DEPENDS mailfab_test_job)
mailfab_suite(reconfigure BACKENDS cpu cuda RANKS 1 2 4 SOURCES test_reconfigure.c DEPENDS mailfab_test_job)
mailfab_program(test_failover SOURCES test_failover.c DEPENDS mailfab_test_job mailfab_test_support)
foreach(backend cpu cuda)
  mailfab_test(failover.${backend} "${backend};deaths" ${PROJECT_SOURCE_DIR}/tests/support/with-ulfm 4
               $<TARGET_FILE:test_failover> ${backend})
endforeach()
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL add_dependencies death_tests test_failover)
mailfab_suite(bundles BACKENDS cpu cuda RANKS 1 3 SOURCES test_bundles.c DEPENDS mailfab_fabric)
mailfab_suite(telemetry BACKENDS cpu cuda RANKS 1 2 SOURCES test_telemetry.c DEPENDS mailfab_test_job)
mailfab_suite(deadlines RANKS 1 2 SOURCES test_deadlines.c DEPENDS mailfab_test_job MPI::MPI_C)
set_property(TEST rounds.cpu telemetry.cpu APPEND PROPERTY LABELS tsan)
add_dependencies(threaded_tests test_rounds test_telemetry)

if(NOT MAILFAB_SANITIZE)
  mailfab_test(doc_programs "cpu;mpi" ${CMAKE_CURRENT_SOURCE_DIR}/doc-programs ${CMAKE_C_COMPILER})
endif()

if(MAILFAB_HAS_CUDA)
  find_path(MAILFAB_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} NO_DEFAULT_PATH)
endif()
if(MAILFAB_HAS_CUDA AND MAILFAB_NVTX_INCLUDE)
  add_library(nvtx_listener MODULE nvtx_listener.c)
  target_include_directories(nvtx_listener SYSTEM PRIVATE ${MAILFAB_NVTX_INCLUDE})
  mailfab_test(nvtx_ranges cpu ${CMAKE_CURRENT_SOURCE_DIR}/nvtx-ranges $<TARGET_FILE:nvtx_listener>
               $<TARGET_FILE:mailfab_command>)
else()
  mailfab_test(nvtx_ranges cpu sh -c "echo 'skipped: this build has no NVTX' && exit 77")
endif()
