mailfab_library(vision
  SOURCES cut.c frames.c observe_cpu.c setup.c state.c tiles.c vision.c
  CUDA conclude_cuda.cu crops_cuda.cu cut_cuda.cu frames_cuda.cu observe_cuda.cu
  DEPENDS mailfab_local)
# Of consensus, it needs only the header of the signal record.
target_include_directories(mailfab_vision PUBLIC ${PROJECT_SOURCE_DIR}/consensus/include)
