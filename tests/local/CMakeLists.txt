mailfab_library(test_rigs SOURCES pbm_rig.c ftm_rig.c split_rig.c DEPENDS mailfab_test_support)
set(rigs mailfab_test_rigs)
if(MAILFAB_HAS_CUDA)
  list(APPEND rigs mailfab_cudart)
endif()
set(here ${CMAKE_CURRENT_SOURCE_DIR})

mailfab_suite(device BACKENDS cpu cuda DEPENDS ${rigs} SOURCES device.c)
mailfab_suite(pbm BACKENDS cpu cuda DEPENDS ${rigs}
              SOURCES pbm.c pbm_subscriptions.c pbm_buffers.c pbm_model.c pbm_bad_input.c)
mailfab_suite(ftm BACKENDS cpu cuda DEPENDS ${rigs}
              SOURCES ftm.c ftm_policies.c ftm_order.c ftm_pools.c ftm_model.c ftm_bad_input.c staged_streams.c
                      ftm_matching.c ftm_bundles.c)
mailfab_suite(ring_threads BACKENDS cpu cuda DEPENDS ${rigs} SOURCES ring_threads.c)
mailfab_suite(ftm_threads BACKENDS cpu cuda DEPENDS ${rigs} SOURCES ftm_threads.c)
mailfab_suite(split BACKENDS cpu cuda DEPENDS ${rigs} SOURCES split.c split_model.c split_threads.c)
set_property(TEST ring_threads.cpu ftm_threads.cpu split.cpu APPEND PROPERTY LABELS tsan)
add_custom_target(threaded_tests DEPENDS test_ring_threads test_ftm_threads test_split)
mailfab_suite(leaks BACKENDS cpu cuda DEPENDS ${rigs} SOURCES leaks.c)
mailfab_suite(kernels BACKENDS cuda DEPENDS ${rigs} CUDA kernels.cu kernel_pbm.cu kernel_focus.cu graphs.cu)
if(MAILFAB_HAS_CUDA) # kernel_pbm.cu runs the manual's kernel
  mailfab_manual_kernels(test_kernels mailboxes.md manual_kernel.cuh)
endif()
mailfab_suite(kernel_traffic BACKENDS cuda DEPENDS ${rigs} CUDA kernel_traffic.cu)
mailfab_suite(overtaken BACKENDS cuda DEPENDS ${rigs} CUDA overtaken.cu)

mailfab_test(ring_model model ${here}/check-model ring)
mailfab_test(split_model model ${here}/check-model split)

foreach(tool memcheck racecheck synccheck)
  if(MAILFAB_HAS_CUDA)
    mailfab_test(kernels.${tool} cuda ${here}/sanitize ${tool} $<TARGET_FILE:test_kernels>)
  else()
    mailfab_test(kernels.${tool} cuda ${no_cuda})
  endif()
endforeach()

if(MAILFAB_HAS_CUDA)
  add_library(test_orderings OBJECT orderings.cu)
  target_include_directories(test_orderings PRIVATE ${PROJECT_SOURCE_DIR}/local/include)
  set_target_properties(test_orderings PROPERTIES CUDA_PTX_COMPILATION ON CUDA_ARCHITECTURES 75-virtual)
  mailfab_test(orderings ptx ${Python3_EXECUTABLE} ${here}/orderings.py $<TARGET_OBJECTS:test_orderings>)
else()
  mailfab_test(orderings ptx ${no_cuda})
endif()

include(examples.cmake)
