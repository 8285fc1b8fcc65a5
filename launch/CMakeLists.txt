mailfab_publish_headers(${CMAKE_CURRENT_SOURCE_DIR}/include)

# What the site library, the benchmarks and the command share. mailfab_path and mailfab_option_table
# take only the library's headers, so that a test or a fuzzer can use them without linking libmailfab.so.
mailfab_library(path SOURCES path.c)
target_include_directories(mailfab_path PUBLIC ${PROJECT_SOURCE_DIR}/local/include)
mailfab_library(launch
  SOURCES gpu.c measure.c destination.c output.c plug_in.c replace.c CUDA measure_cuda.cu
  DEPENDS mailfab_path mailfab ${CMAKE_DL_LIBS})
mailfab_library(option_table SOURCES option_table.c DEPENDS mailfab_path)
target_include_directories(mailfab_option_table PUBLIC site/include
                           $<TARGET_PROPERTY:mailfab,INTERFACE_INCLUDE_DIRECTORIES>)
add_subdirectory(site)

include(bench/bench.cmake)
include(command/command.cmake)
add_subdirectory(python)
