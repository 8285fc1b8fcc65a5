mailfab_library(detect
  SOURCES region.c evidence.c blobs.c places.c sweeps.c track.c tracks.c view.c home.c
          skyline.c plan.c agenda.c
          pack.c model.c runner.c sighting.c passes.c
  CUDA pack_cuda.cu
  DEPENDS mailfab_outputs mailfab_launch mailfab)
# Every rank must make the same plan, so no compiler may fuse a product into a sum.
target_compile_options(mailfab_detect PRIVATE $<$<COMPILE_LANGUAGE:C>:-ffp-contract=off>)
