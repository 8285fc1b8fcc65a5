if(MAILFAB_SANITIZE)
  return() # an outside program would lack the sanitizer's runtime
endif()

mailfab_script(install_c "cpu;install" test_c.py)
mailfab_script(install_deb "cpu;install" test_deb.py)
mailfab_script(install_missing "cpu;install" test_missing.py)
mailfab_script(install_setup "cpu;install" test_setup.py)
foreach(route checkout git wheel without)
  mailfab_script(install_pip.${route} "cpu;install;python" test_pip.py -k ${route})
endforeach()

if(MAILFAB_HAS_CUDA)
  mailfab_script(install_kernel.compile install test_cuda.py ${CMAKE_CUDA_COMPILER} compile)
  mailfab_script(install_kernel.cuda "cuda;install" test_cuda.py ${CMAKE_CUDA_COMPILER} run)
else()
  mailfab_test(install_kernel.cuda "cuda;install" ${no_cuda})
endif()

# For the linters.
add_library(test_own_communicator OBJECT project/own_communicator.c)
target_link_libraries(test_own_communicator PRIVATE mailfab MPI::MPI_C)
