# The suites of `mailfab bench`. Paths are from launch/, whose CMakeLists.txt includes this.
mailfab_library(bench
  SOURCES bench/report.c bench/local.c bench/local_host.c bench/consensus.c bench/fabric.c bench/route.c
          bench/route_workload.c bench/link.c bench/link_fixture.c bench/link_exchange.c bench/pipeline.c
          bench/pipeline_cycle.c bench/pipeline_workload.c
  CUDA bench/local_gpu.cu bench/local_kernels.cu bench/consensus_sort.cu bench/consensus_signals.cu
       bench/fabric_latency.c bench/fabric_flood.c bench/fabric_kernels.cu bench/fabric_tiles.cu
       bench/route_graph.cu bench/link_p2p.c bench/link_cuda.cu
  DEPENDS mailfab_launch mailfab)
target_link_libraries(mailfab_bench PRIVATE MPI::MPI_C ${CMAKE_DL_LIBS})

set(link_has_nccl 0)
if(MAILFAB_HAS_CUDA AND MAILFAB_NCCL_INCLUDE)
  set(link_has_nccl 1)
  target_sources(mailfab_bench PRIVATE bench/link_nccl.c)
  target_include_directories(mailfab_bench SYSTEM PRIVATE ${MAILFAB_NCCL_INCLUDE})
endif()
set_source_files_properties(bench/link.c PROPERTIES COMPILE_DEFINITIONS LINK_HAS_NCCL=${link_has_nccl})
