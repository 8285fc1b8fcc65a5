target_sources(mailfab_fabric PRIVATE create.c rounds.c progress.c signals.c ballot_link.c handover.c figures.c trace.c
               proposals.c seating.c relay.c)
if(MAILFAB_HAS_CUDA)
  target_link_libraries(mailfab_fabric PRIVATE mailfab_cudart) # for NVTX's headers
endif()
