mailfab_library(test_route_rig SOURCES rig.c DEPENDS mailfab_test_fabric)
mailfab_suite(route_gate BACKENDS cpu cuda SOURCES gate.c DEPENDS mailfab_fabric)

mailfab_suite(route RANKS 1 3 SOURCES routing.c DEPENDS mailfab_test_route_rig test_simulated_gpus)
mailfab_test(route.cuda.np3 "cuda;mpi" ${mps_ranks} 3 $<TARGET_FILE:test_route> cuda)
mailfab_test(route.simulated.np4 "cpu;mpi" env MAILFAB_SIMULATED_GPUS=1 CK_RUN_CASE=two_hosts
             ${support}/ranks 4 $<TARGET_FILE:test_route> cpu)
mailfab_test(route.peers.np4 "cpu;peers" env CK_RUN_CASE=two_hosts ${support}/peers 4 $<TARGET_FILE:test_route> cpu)
if(TARGET mock_nccl)
  add_dependencies(test_route mock_nccl)
endif()

mailfab_program(test_route_deaths SOURCES deaths.c DEPENDS mailfab_test_route_rig)
set(deaths 4 --with-ft ulfm $<TARGET_FILE:test_route_deaths>)
mailfab_test(route_deaths.cpu "cpu;peers" env TEST_TWO_HOSTS=1 ${support}/peers ${deaths} cpu)
mailfab_test(route_deaths.cuda "cuda;peers" ${support}/peers ${deaths} cuda)
mailfab_test(route_deaths.ulfm "cpu;deaths" env TEST_TWO_HOSTS=1 ${support}/with-ulfm 4
             $<TARGET_FILE:test_route_deaths> cpu)
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL add_dependencies death_tests test_route_deaths)

mailfab_suite(route_graphs BACKENDS cuda RANKS 2 CUDA graphs.cu DEPENDS mailfab_test_route_rig)
if(MAILFAB_HAS_CUDA)
  mailfab_test(route_graphs.cuda.mps "cuda;mpi" ${mps_ranks} 4 $<TARGET_FILE:test_route_graphs> cuda)
endif()
mailfab_test(bench_route.cpu "cpu;mpi" ${support}/ranks 3 $<TARGET_FILE:mailfab_command> bench route --quick
             --backend cpu)
