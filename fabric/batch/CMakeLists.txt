mailfab_library(batch SOURCES batch.c stack_cpu.c CUDA stack_cuda.cu DEPENDS mailfab_local)
