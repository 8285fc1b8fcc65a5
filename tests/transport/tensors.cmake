mailfab_suite(sizes BACKENDS cuda RANKS 2 SOURCES test_sizes.c meter.c DEPENDS test_simulated_gpus)
foreach(case mapped mpi bounce nccl timeout)
  mailfab_test(sizes.${case} "cpu;mpi" env CK_RUN_CASE=${case} ${support}/ranks 2 $<TARGET_FILE:test_sizes> cpu)
endforeach()
mailfab_test(sizes.zmq "cpu;peers" env MAILFAB_TEST_GROUP=peers CK_RUN_CASE=mpi ${support}/ranks 2
             $<TARGET_FILE:test_sizes> cpu)

mailfab_suite(exports BACKENDS cpu cuda RANKS 3 SOURCES test_exports.c meter.c CUDA allocator_cuda.cu
              DEPENDS test_simulated_gpus)
mailfab_suite(tensor_words RANKS 2 SOURCES test_tensor_words.c DEPENDS test_simulated_gpus)
if(MAILFAB_HAS_CUDA)
  mailfab_suite(virtual_calls SOURCES test_virtual_calls.c DEPENDS mailfab_cudart)
endif()

mailfab_program(test_tensor_deaths SOURCES test_tensor_deaths.c meter.c DEPENDS test_simulated_gpus)
foreach(link p2p shm mpi nccl)
  mailfab_test(tensor_deaths.${link} "cpu;peers" env MAILFAB_TEST_GROUP=peers TEST_LINK=${link}
               ${support}/with-ulfm 3 $<TARGET_FILE:test_tensor_deaths> cpu)
endforeach()
if(TARGET mock_nccl)
  add_dependencies(test_sizes mock_nccl)
  add_dependencies(test_tensor_deaths mock_nccl)
endif()

foreach(expandable False True)
  set(name python_allocators.cuda.expandable_${expandable})
  mailfab_script(${name} "cuda;python;mpi" ../launch/python/run.py cuda 2 test_allocators.py test_tensors.py)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT PYTORCH_CUDA_ALLOC_CONF=expandable_segments:${expandable})
endforeach()
