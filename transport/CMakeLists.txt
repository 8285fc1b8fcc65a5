mailfab_library(transport
  SOURCES fifo.c arena.c launcher.c ulfm.c group.c membership.c collectives.c
          topology.c hardware.c placement.c
          mesh.c proof.c link_mapped.c link_mpi.c
          gather.c channel.c regions.c courier.c reception.c gpu_survey.c
  CUDA gather_cuda.cu
  DEPENDS mailfab_local MPI::MPI_C PkgConfig::HWLOC)

if(MAILFAB_HAS_CUDA)
  find_path(MAILFAB_NCCL_INCLUDE nccl.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ENV NCCL_HOME
            PATH_SUFFIXES include)
  find_library(MAILFAB_NCCL libnccl.so.2 HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ENV NCCL_HOME
               PATH_SUFFIXES lib)
endif()
if(MAILFAB_HAS_CUDA AND MAILFAB_NCCL_INCLUDE AND MAILFAB_NCCL)
  target_sources(mailfab_transport PRIVATE link_nccl.c nccl_communicator.c nccl_library.c)
  target_include_directories(mailfab_transport SYSTEM PRIVATE ${MAILFAB_NCCL_INCLUDE})
  # Tried when the loader's own path has none.
  set_source_files_properties(nccl_library.c PROPERTIES
                              COMPILE_DEFINITIONS "MAILFAB_NCCL_AT_BUILD=\"${MAILFAB_NCCL}\"")
else()
  target_sources(mailfab_transport PRIVATE nccl_absent.c)
endif()
