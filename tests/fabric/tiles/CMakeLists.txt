mailfab_library(test_tiles_rig SOURCES rig.c CUDA rig_cuda.cu DEPENDS mailfab_test_fabric)
mailfab_suite(tiles BACKENDS cpu cuda RANKS 1 2 4 SOURCES loans.c DEPENDS mailfab_test_tiles_rig)
mailfab_suite(tile_check SOURCES check.c DEPENDS mailfab_fabric)
mailfab_program(test_tile_deaths SOURCES deaths.c DEPENDS mailfab_test_tiles_rig)
mailfab_test(tile_deaths "cpu;deaths" ${PROJECT_SOURCE_DIR}/tests/support/with-ulfm 4
             $<TARGET_FILE:test_tile_deaths> cpu)

mailfab_suite(tile_kernels BACKENDS cuda RANKS 2 CUDA kernels.cu DEPENDS mailfab_test_tiles_rig)
if(MAILFAB_HAS_CUDA) # kernels.cu runs the manual's kernels
  set(manual ${PROJECT_SOURCE_DIR}/docs/tiles.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
  file(READ ${manual} snippet)
  string(REGEX REPLACE ".*```cpp([^`]*)```.*" "\\1" snippet "${snippet}")
  file(CONFIGURE OUTPUT manual_tiles.cuh CONTENT "@snippet@" @ONLY)
  target_include_directories(test_tile_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  set(support ${PROJECT_SOURCE_DIR}/tests/support)
  mailfab_test(tile_kernels.cuda.mps "cuda;mpi" ${PROJECT_SOURCE_DIR}/tests/transport/with-gpu ${support}/with-mps
               ${support}/ranks 2 $<TARGET_FILE:test_tile_kernels> cuda)
endif()
