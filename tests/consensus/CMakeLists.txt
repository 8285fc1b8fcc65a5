mailfab_library(test_simulation SOURCES simulation.c reference.c DEPENDS mailfab_consensus mailfab_test_support)

foreach(suite agreement trust place ballot)
  mailfab_suite(${suite} SOURCES test_${suite}.c DEPENDS mailfab_test_simulation)
endforeach()
mailfab_suite(board BACKENDS cpu cuda SOURCES test_board.c DEPENDS mailfab_consensus)
