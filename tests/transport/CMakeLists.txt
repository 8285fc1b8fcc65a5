mailfab_library(test_fabric SOURCES job.c DEPENDS mailfab_test_support mailfab_fabric)

mailfab_suite(conformance BACKENDS cpu cuda RANKS 1 2 4
              SOURCES conformance.c conformance_records.c conformance_tensors.c DEPENDS mailfab_test_fabric)
mailfab_suite(faults BACKENDS cpu cuda RANKS 2 SOURCES test_faults.c DEPENDS mailfab_test_fabric)
mailfab_suite(callbacks RANKS 1 2 SOURCES test_callbacks.c slow_stream.c DEPENDS mailfab_test_fabric)
mailfab_suite(malformed RANKS 2 SOURCES test_malformed.c DEPENDS mailfab_test_fabric)
mailfab_suite(mpi_rules RANKS 2 SOURCES test_mpi_rules.c DEPENDS mailfab_test_fabric)
mailfab_suite(privacy RANKS 2 SOURCES test_privacy.c DEPENDS mailfab_test_fabric)
mailfab_suite(topology SOURCES test_topology.c DEPENDS mailfab_transport)
target_compile_definitions(test_topology PRIVATE MACHINES="${CMAKE_CURRENT_SOURCE_DIR}/machines")

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(support ${PROJECT_SOURCE_DIR}/tests/support)
set(command $<TARGET_FILE:mailfab_command>)

mailfab_program(test_deserter SOURCES deserter.c DEPENDS mailfab)
mailfab_test(desertion "cpu;mpi" ${here}/desertion $<TARGET_FILE:test_deserter>)
mailfab_program(test_fabric_ring SOURCES ${PROJECT_SOURCE_DIR}/launch/examples/fabric_ring.c DEPENDS mailfab)
mailfab_test(fabric_ring "cpu;mpi" ${here}/example $<TARGET_FILE:test_fabric_ring>)
mailfab_test(across_hosts "cpu;mpi" ${Python3_EXECUTABLE} ${here}/across_hosts.py ${command})
mailfab_test(bench_link.cpu cpu ${command} bench link --quick --backend cpu)
mailfab_test(lane_ptx cpu ${here}/lane-ptx ${CMAKE_CUDA_COMPILER})

mailfab_suite(lane BACKENDS cuda RANKS 2 CUDA test_lane.cu DEPENDS mailfab_test_fabric)
mailfab_suite(allocators BACKENDS cuda RANKS 2 CUDA test_allocators.cu DEPENDS mailfab_test_fabric)

if(MAILFAB_HAS_CUDA)
  # A kernel that waited for another launch would hang here.
  mailfab_test(conformance.cuda.blocking "cuda;mpi"
               env CUDA_LAUNCH_BLOCKING=1 CUDA_DEVICE_MAX_CONNECTIONS=1 "CK_INCLUDE_TAGS=p2p p2p.copy nccl"
               ${support}/ranks 2 $<TARGET_FILE:test_conformance> cuda)
  mailfab_test(lane.cuda.mps "cuda;mpi" ${here}/with-gpu ${support}/with-mps ${support}/ranks 2
               $<TARGET_FILE:test_lane> cuda)
  mailfab_test(bench_link.cuda "cuda;mpi" ${here}/with-gpu ${support}/ranks 2 ${command} bench link --quick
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
  mailfab_test(paths.cuda.np2 cuda sh -c "echo 'skipped: this build has no CUPTI' && exit 77")
endif()
