mailfab_library(local
  SOURCES status.c clock.c settings.c device.c memory.c backend_cpu.c
          pbm.c pbm_stats.c pbm_transfer.c pbm_writer.c ring_cpu.c
          tensor.c pool.c marks.c item.c ftm.c ftm_entries.c ftm_host.c
  CUDA backend_cuda.c cuda_driver.c ring_cuda.cu ftm_gpu.c ftm_kernels.cu)

set(build_info "${CMAKE_BUILD_TYPE}, ${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}")
if(MAILFAB_HAS_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  string(APPEND build_info ", CUDA ${CMAKE_CUDA_COMPILER_VERSION} for ${architectures}")
else()
  string(APPEND build_info ", no CUDA")
endif()
set_source_files_properties(status.c PROPERTIES COMPILE_DEFINITIONS "MAILFAB_BUILD_INFO=\"${build_info}\"")

if(MAILFAB_SANITIZE)
  # GCC inlines a copy of fixed size out of ThreadSanitizer's sight, which would hide every slot from it.
  target_compile_options(mailfab_local PRIVATE $<$<COMPILE_LANGUAGE:C>:-fno-builtin-memcpy>)
endif()
