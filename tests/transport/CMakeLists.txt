mailfab_library(test_fabric SOURCES job.c DEPENDS mailfab_test_support mailfab_fabric)

# Objects, so that the linker has the wrappers before it meets the calls in libraries.
add_library(test_simulated_gpus OBJECT)
mailfab_fill_target(test_simulated_gpus SOURCES simulated_gpus.c simulated_memory.c DEPENDS mailfab_test_fabric)
target_link_options(test_simulated_gpus INTERFACE
  LINKER:--wrap=mfab_place_ranks,--wrap=mfab_survey_gpus,--wrap=mfab_survey_peers,--wrap=mfab_cuda_open)
target_compile_definitions(test_simulated_gpus PUBLIC MOCK_NCCL="${CMAKE_CURRENT_BINARY_DIR}/mock_nccl.so")
if(MAILFAB_HAS_CUDA AND MAILFAB_NCCL_INCLUDE AND MAILFAB_NCCL)
  add_library(mock_nccl MODULE)
  mailfab_fill_target(mock_nccl SOURCES mock_nccl.c)
  target_include_directories(mock_nccl SYSTEM PRIVATE ${MAILFAB_NCCL_INCLUDE} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  set_target_properties(mock_nccl PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  mailfab_program(test_nccl_deaths SOURCES test_nccl_deaths.c DEPENDS test_simulated_gpus)
  mailfab_test(nccl_deaths "cpu;deaths" ${support}/with-ulfm 5 $<TARGET_FILE:test_nccl_deaths> cpu)
endif()
mailfab_program(test_several_gpus SOURCES test_several_gpus.c DEPENDS test_simulated_gpus)
foreach(case lending nccl)
  mailfab_test(several_gpus.${case} "cpu;mpi" env CK_RUN_CASE=${case}
               ${support}/ranks 4 $<TARGET_FILE:test_several_gpus> cpu)
endforeach()

mailfab_suite(conformance BACKENDS cpu cuda RANKS 1 2 4
              SOURCES conformance.c conformance_records.c conformance_tensors.c DEPENDS test_simulated_gpus)
foreach(ranks 2 4)
  mailfab_test(conformance.simulated.np${ranks} "cpu;mpi" env MAILFAB_SIMULATED_GPUS=1
               ${support}/ranks ${ranks} $<TARGET_FILE:test_conformance> cpu)
endforeach()
if(TARGET mock_nccl)
  foreach(program test_conformance test_several_gpus test_nccl_deaths)
    add_dependencies(${program} mock_nccl)
  endforeach()
endif()
mailfab_suite(faults BACKENDS cpu cuda RANKS 2 SOURCES test_faults.c DEPENDS mailfab_test_fabric)
mailfab_suite(relink BACKENDS cpu cuda SOURCES test_relink.c)
mailfab_suite(callbacks RANKS 1 2 SOURCES test_callbacks.c slow_stream.c DEPENDS mailfab_test_fabric)
mailfab_suite(forwarding BACKENDS cpu cuda RANKS 3 SOURCES test_forwarding.c DEPENDS mailfab_test_fabric)
mailfab_suite(progress RANKS 1 2 SOURCES test_progress.c slow_stream.c DEPENDS mailfab_test_fabric)
mailfab_test(progress.cpu.np2.single "cpu;mpi" env TEST_MPI_SINGLE=1 ${support}/ranks 2
             $<TARGET_FILE:test_progress> cpu)
# With peers, ThreadSanitizer needs a job in which only one thread calls MPI, since it cannot see MPI's locks.
set_property(TEST progress.cpu progress.cpu.np2.single callbacks.cpu conformance.cpu APPEND PROPERTY LABELS tsan)
add_dependencies(threaded_tests test_progress test_callbacks test_conformance)
mailfab_suite(staging BACKENDS cpu cuda RANKS 4 SOURCES test_staging.c DEPENDS mailfab_test_fabric)
mailfab_test(staging.cpu.np64 "cpu;mpi" ${support}/ranks 64 $<TARGET_FILE:test_staging> cpu)
mailfab_suite(inboxes BACKENDS cpu cuda RANKS 2 SOURCES test_inboxes.c DEPENDS mailfab_test_fabric)
mailfab_suite(messages RANKS 3 SOURCES test_messages.c DEPENDS mailfab_test_fabric)
mailfab_suite(malformed RANKS 2 SOURCES test_malformed.c DEPENDS mailfab_test_fabric)
mailfab_suite(mpi_rules RANKS 2 SOURCES test_mpi_rules.c DEPENDS mailfab_test_fabric)
mailfab_suite(privacy RANKS 2 SOURCES test_privacy.c DEPENDS mailfab_test_fabric)
mailfab_suite(topology SOURCES test_topology.c DEPENDS mailfab_transport)
target_compile_definitions(test_topology PRIVATE MACHINES="${CMAKE_CURRENT_SOURCE_DIR}/machines"
                           MOCK_NVML="$<TARGET_FILE:mock_nvml>")
add_library(mock_nvml MODULE mock_nvml.c)
set_target_properties(mock_nvml PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(test_topology mock_nvml)

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(command $<TARGET_FILE:mailfab_command>)

mailfab_program(test_deserter SOURCES deserter.c DEPENDS mailfab)
mailfab_test(desertion "cpu;mpi" ${here}/desertion $<TARGET_FILE:test_deserter>)
mailfab_program(test_fabric_ring SOURCES ${PROJECT_SOURCE_DIR}/launch/examples/fabric_ring.c DEPENDS mailfab)
mailfab_test(fabric_ring "cpu;mpi" ${here}/example $<TARGET_FILE:test_fabric_ring>)
mailfab_test(across_hosts "cpu;mpi" ${Python3_EXECUTABLE} ${here}/across_hosts.py ${command})
mailfab_test(bench_link.cpu cpu ${command} bench link --quick --backend cpu)
mailfab_test(lane_ptx cpu ${here}/lane-ptx ${CMAKE_CUDA_COMPILER})

mailfab_suite(lane BACKENDS cuda RANKS 2 CUDA test_lane.cu DEPENDS mailfab_test_fabric)
mailfab_suite(kernel_records BACKENDS cuda RANKS 3 CUDA test_kernel_records.cu DEPENDS mailfab_test_fabric)
mailfab_suite(lone_records BACKENDS cuda RANKS 3 CUDA test_lone_records.cu DEPENDS mailfab_test_fabric)
mailfab_suite(allocators BACKENDS cuda RANKS 2 CUDA test_allocators.cu DEPENDS mailfab_test_fabric)

if(MAILFAB_HAS_CUDA)
  # A kernel that waited for another launch would hang here.
  mailfab_test(conformance.cuda.blocking "cuda;mpi"
               env CUDA_LAUNCH_BLOCKING=1 CUDA_DEVICE_MAX_CONNECTIONS=1 "CK_INCLUDE_TAGS=p2p p2p.copy nccl"
               ${support}/ranks 2 $<TARGET_FILE:test_conformance> cuda)
  mailfab_test(lane.cuda.mps "cuda;mpi" ${mps_ranks} 2 $<TARGET_FILE:test_lane> cuda)
  foreach(suite kernel_records lone_records)
    mailfab_test(${suite}.cuda.mps "cuda;mpi" ${mps_ranks} 5 $<TARGET_FILE:test_${suite}> cuda)
  endforeach()
  mailfab_test(bench_fabric.cuda "cuda;mpi" ${mps_ranks} 3 ${command} bench fabric --quick --backend cuda)
  mailfab_test(bench_link.cuda "cuda;mpi" ${support}/with-gpu ${support}/ranks 2 ${command} bench link --quick
               --backend cuda)

  set(cupti_folders ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES}
                    ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}/extras/CUPTI)
  # Only this toolkit's will do.
  find_path(MAILFAB_CUPTI_INCLUDE cupti.h HINTS ${cupti_folders} PATH_SUFFIXES include NO_DEFAULT_PATH)
  find_library(MAILFAB_CUPTI cupti HINTS ${cupti_folders} PATH_SUFFIXES lib64 NO_DEFAULT_PATH)
endif()
if(MAILFAB_HAS_CUDA AND MAILFAB_CUPTI_INCLUDE AND MAILFAB_CUPTI)
  mailfab_suite(paths BACKENDS cuda RANKS 2 SOURCES test_paths.c
                DEPENDS mailfab_test_fabric mailfab_cudart ${MAILFAB_CUPTI})
  target_include_directories(test_paths SYSTEM PRIVATE ${MAILFAB_CUPTI_INCLUDE})
else()
  mailfab_skip(paths.cuda.np2 cuda "this build has no CUPTI")
endif()
include(tensors.cmake)
