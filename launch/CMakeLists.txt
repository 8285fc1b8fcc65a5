mailfab_publish_headers(${CMAKE_CURRENT_SOURCE_DIR}/include)
add_subdirectory(site/sources)

mailfab_library(bench
  SOURCES gpu.c measure.c bench/report.c bench/local.c bench/local_host.c
  CUDA measure_cuda.cu bench/local_gpu.cu bench/local_kernels.cu
  DEPENDS mailfab)
include(bench/consensus.cmake)
include(bench/link.cmake)
include(bench/pipeline.cmake)

include(command/command.cmake)
include(site/outputs/watch.cmake)
add_subdirectory(python)
