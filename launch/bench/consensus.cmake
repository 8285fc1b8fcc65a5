target_sources(mailfab_bench PRIVATE ${CMAKE_CURRENT_LIST_DIR}/consensus.c)
if(MAILFAB_HAS_CUDA)
  target_sources(mailfab_bench PRIVATE ${CMAKE_CURRENT_LIST_DIR}/consensus_sort.cu
                 ${CMAKE_CURRENT_LIST_DIR}/consensus_signals.cu)
endif()
