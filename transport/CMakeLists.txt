mailfab_library(transport
  SOURCES fifo.c
          group/launcher.c group/group.c group/pieces.c group/membership.c group/view.c group/collectives.c
          group/mpi_runtime.c group/mpi_carrier.c group/ulfm.c group/zmq/addresses.c
          group/allgather.c group/background.c group/rings.c group/neighbours.c
          topology/topology.c topology/hardware.c topology/placement.c topology/gpu_survey.c
          topology/nvml_survey.c topology/network.c topology/rates.c
          links/mesh.c links/relink.c links/windows.c links/proof.c links/arena.c links/gather.c
          links/link_mapped.c links/link_host.c
          records/ring_set.c records/channel_open.c records/channel.c records/outlets.c records/direct.c
          records/forward.c records/arrivals.c records/relink.c
  CUDA links/gather_cuda.cu
  DEPENDS mailfab_local MPI::MPI_C PkgConfig::HWLOC)
add_subdirectory(tensors)

# ZeroMQ is opened when first needed, so only its headers count here.
if(MAILFAB_HAS_ZEROMQ)
  target_sources(mailfab_transport PRIVATE group/zmq/library.c group/zmq/keys.c group/zmq/listener.c
                 group/zmq/roster.c group/zmq/forks.c group/zmq/sockets.c group/zmq/calls.c
                 group/zmq/join.c group/zmq/parting.c group/zmq/carrier.c
                 group/zmq/probe.c group/zmq/majority.c
                 group/zmq/lookup.c group/zmq/beats.c group/zmq/entry.c group/zmq/eviction.c)
  target_link_libraries(mailfab_transport PRIVATE mailfab_zeromq)
else()
  target_sources(mailfab_transport PRIVATE group/zmq/absent.c)
endif()

if(MAILFAB_HAS_CUDA)
  find_path(MAILFAB_NCCL_INCLUDE nccl.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ENV NCCL_HOME
            PATH_SUFFIXES include)
  find_library(MAILFAB_NCCL libnccl.so.2 HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ENV NCCL_HOME
               PATH_SUFFIXES lib)
endif()
if(MAILFAB_HAS_CUDA AND MAILFAB_NCCL_INCLUDE AND MAILFAB_NCCL)
  target_sources(mailfab_transport PRIVATE links/link_nccl.c links/nccl_communicator.c links/nccl_library.c
                 links/nccl_thread.c)
  target_include_directories(mailfab_transport SYSTEM PRIVATE ${MAILFAB_NCCL_INCLUDE})
  # Tried when the loader's own path has none.
  set_source_files_properties(links/nccl_library.c PROPERTIES
                              COMPILE_DEFINITIONS "MAILFAB_NCCL_AT_BUILD=\"${MAILFAB_NCCL}\"")
else()
  target_sources(mailfab_transport PRIVATE links/nccl_absent.c)
endif()
