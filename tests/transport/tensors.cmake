set(ranks_script ${PROJECT_SOURCE_DIR}/tests/support/ranks)

mailfab_suite(sizes BACKENDS cuda RANKS 2 SOURCES test_sizes.c meter.c DEPENDS test_simulated_gpus)
foreach(case mapped mpi bounce nccl timeout)
  mailfab_test(sizes.${case} "cpu;mpi" env CK_RUN_CASE=${case} ${ranks_script} 2 $<TARGET_FILE:test_sizes> cpu)
endforeach()
if(TARGET mock_nccl)
  add_dependencies(test_sizes mock_nccl)
endif()
