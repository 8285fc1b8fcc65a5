mailfab_library(test_simulation SOURCES simulation.c reference.c DEPENDS mailfab_consensus mailfab_test_support)

foreach(suite agreement trust holds place ballot)
  mailfab_suite(${suite} SOURCES test_${suite}.c DEPENDS mailfab_test_simulation)
endforeach()
mailfab_suite(board BACKENDS cpu cuda SOURCES test_board.c DEPENDS mailfab_consensus)

mailfab_library(test_job SOURCES job.c DEPENDS mailfab_test_simulation mailfab_fabric)
mailfab_suite(rounds BACKENDS cpu cuda RANKS 1 2 4 SOURCES test_rounds.c DEPENDS mailfab_test_job)
mailfab_suite(telemetry BACKENDS cpu cuda RANKS 1 2 SOURCES test_telemetry.c DEPENDS mailfab_test_job)
mailfab_suite(deadlines RANKS 1 2 SOURCES test_deadlines.c DEPENDS mailfab_test_job MPI::MPI_C)
