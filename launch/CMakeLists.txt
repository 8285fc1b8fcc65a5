mailfab_publish_headers(${CMAKE_CURRENT_SOURCE_DIR}/include)

# What the site library, the benchmarks and the command share.
mailfab_library(path SOURCES path.c) # headers only, as the sources are
target_include_directories(mailfab_path PUBLIC ${PROJECT_SOURCE_DIR}/local/include)
mailfab_library(launch
  SOURCES gpu.c measure.c destination.c output.c plug_in.c replace.c CUDA measure_cuda.cu
  DEPENDS mailfab_path mailfab ${CMAKE_DL_LIBS})
mailfab_library(option_table SOURCES option_table.c DEPENDS mailfab_path) # headers only too
target_include_directories(mailfab_option_table PUBLIC site/include $<TARGET_PROPERTY:mailfab,INTERFACE_INCLUDE_DIRECTORIES>)
add_subdirectory(site)

mailfab_library(bench
  SOURCES bench/report.c bench/local.c bench/local_host.c
  CUDA bench/local_gpu.cu bench/local_kernels.cu
  DEPENDS mailfab_launch mailfab)
include(bench/consensus.cmake)
include(bench/fabric.cmake)
include(bench/link.cmake)
include(bench/pipeline.cmake)

include(command/command.cmake)
add_subdirectory(python)
