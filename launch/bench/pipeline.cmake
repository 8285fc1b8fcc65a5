target_sources(mailfab_bench PRIVATE
  ${CMAKE_CURRENT_LIST_DIR}/pipeline.c
  ${CMAKE_CURRENT_LIST_DIR}/pipeline_cycle.c
  ${CMAKE_CURRENT_LIST_DIR}/pipeline_workload.c)
