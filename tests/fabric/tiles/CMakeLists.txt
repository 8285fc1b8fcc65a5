mailfab_library(test_tiles_rig SOURCES rig.c CUDA rig_cuda.cu DEPENDS mailfab_test_fabric)
mailfab_suite(tiles BACKENDS cpu cuda RANKS 1 2 4 SOURCES loans.c DEPENDS mailfab_test_tiles_rig)
mailfab_suite(tile_check SOURCES check.c DEPENDS mailfab_fabric)
mailfab_program(test_tile_deaths SOURCES deaths.c DEPENDS mailfab_test_tiles_rig)
mailfab_test(tile_deaths "cpu;deaths" ${support}/with-ulfm 4 $<TARGET_FILE:test_tile_deaths> cpu)

mailfab_suite(tile_kernels BACKENDS cuda RANKS 2 CUDA kernels.cu DEPENDS mailfab_test_tiles_rig)
if(MAILFAB_HAS_CUDA) # kernels.cu runs the manual's kernels
  mailfab_manual_kernels(test_tile_kernels tiles.md manual_tiles.cuh)
  mailfab_test(tile_kernels.cuda.mps "cuda;mpi" ${mps_ranks} 2 $<TARGET_FILE:test_tile_kernels> cuda)
endif()
