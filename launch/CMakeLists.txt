target_include_directories(mailfab INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)
add_subdirectory(video)

mailfab_library(bench
  SOURCES gpu.c bench/report.c bench/local.c bench/local_host.c
  CUDA bench/local_gpu.cu bench/local_kernels.cu
  DEPENDS mailfab)
include(bench/consensus.cmake)
include(bench/link.cmake)

mailfab_program(mailfab_command
  SOURCES command/main.c command/options.c command/output.c command/info.c command/bench.c
          command/job.c command/play.c command/feed.c command/worker.c command/measure.c command/summary.c
          command/losses.c command/truth.c command/truth_csv.c
  CUDA command/measure_cuda.cu
  DEPENDS mailfab_bench mailfab_video mailfab ${CMAKE_DL_LIBS})
set_target_properties(mailfab_command PROPERTIES OUTPUT_NAME mailfab)
