mailfab_library(vision
  SOURCES cut.c frames.c observe_cpu.c tiles.c vision.c
  CUDA observe_cuda.cu
  DEPENDS mailfab_local)
# Of consensus, it needs only the header of the signal record.
target_include_directories(mailfab_vision PUBLIC ${PROJECT_SOURCE_DIR}/consensus/include)
