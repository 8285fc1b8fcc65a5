target_sources(mailfab_bench PRIVATE ${CMAKE_CURRENT_LIST_DIR}/route.c ${CMAKE_CURRENT_LIST_DIR}/route_workload.c)
if(MAILFAB_HAS_CUDA)
  target_sources(mailfab_bench PRIVATE ${CMAKE_CURRENT_LIST_DIR}/route_graph.cu)
endif()
