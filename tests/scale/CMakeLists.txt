mailfab_suite(scale_simulated SOURCES simulated.c DEPENDS mailfab_test_simulation)
mailfab_program(scale_rounds SOURCES rounds.c DEPENDS mailfab_fabric)
add_custom_target(scale DEPENDS scale_rounds test_scale_simulated test_allgather)
mailfab_script(scale_measure "cpu;mpi" measure.py --quick)
