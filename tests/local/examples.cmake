# The examples are built as a user would build them: against the shared library alone.
set(examples ${PROJECT_SOURCE_DIR}/launch/examples)

add_executable(example_mailboxes ${examples}/mailboxes.c)
target_link_libraries(example_mailboxes PRIVATE mailfab)
foreach(backend cpu cuda)
  mailfab_test(example_mailboxes.${backend} ${backend} ${here}/example ${backend}
               $<TARGET_FILE:example_mailboxes> "motion in tile 7, read in place")
endforeach()

if(MAILFAB_HAS_CUDA)
  add_executable(example_kernel ${examples}/kernel.cu)
  target_link_libraries(example_kernel PRIVATE mailfab)
  mailfab_test(example_kernel.cuda cuda ${here}/example cuda $<TARGET_FILE:example_kernel>
               "143 records, with a sum of 71071")
else()
  mailfab_test(example_kernel.cuda cuda ${no_cuda})
endif()
