mailfab_library(local
  SOURCES status.c clock.c settings.c
          device/device.c device/memory.c device/backend_cpu.c device/tensor.c device/pool.c device/marks.c
          ring/pbm.c ring/pbm_stats.c ring/pbm_transfer.c ring/pbm_writer.c ring/ring_cpu.c
          ring/split_rings.c ring/split_relink.c ring/relay.c
          focus/item.c focus/borrowed.c focus/ftm.c focus/ftm_entries.c focus/ftm_host.c
          focus/ftm_messages.c focus/ftm_watch.c focus/ftm_holdings.c
  CUDA device/backend_cuda.c device/cuda_driver.c device/cuda_preload.c device/cuda_virtual.c
       ring/ring_cuda.cu focus/ftm_gpu.c focus/ftm_kernels.cu)

set(build_info "${CMAKE_BUILD_TYPE}, ${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}")
if(MAILFAB_HAS_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  string(APPEND build_info ", CUDA ${CMAKE_CUDA_COMPILER_VERSION} for ${architectures}")
else()
  string(APPEND build_info ", no CUDA")
  target_sources(mailfab_local PRIVATE device/cuda_absent.c)
endif()
set_source_files_properties(status.c PROPERTIES COMPILE_DEFINITIONS "MAILFAB_BUILD_INFO=\"${build_info}\"")

if(MAILFAB_SANITIZE)
  # GCC inlines a copy of fixed size out of ThreadSanitizer's sight, which would hide every slot from it.
  target_compile_options(mailfab_local PRIVATE $<$<COMPILE_LANGUAGE:C>:-fno-builtin-memcpy>)
endif()
