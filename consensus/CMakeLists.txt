mailfab_library(consensus
  SOURCES charter.c ballot.c trust.c rank_trust.c select.c place.c decide.c books.c holds.c member.c
          sort.c shortlist.c board.c pass_cpu.c
  CUDA pass_cuda.cu
  DEPENDS mailfab_transport)
