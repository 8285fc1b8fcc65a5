if(MAILFAB_SANITIZE)
  return() # these run none of the library's code
endif()

mailfab_script(includes "cpu;release" test_includes.py)
mailfab_script(headers "cpu;release" test_headers.py)
mailfab_script(api_c "cpu;release" test_api.py C)
mailfab_script(api_python "cpu;release;python" test_api.py Python)
if(MAILFAB_HAS_CUDA)
  mailfab_script(headers_cuda release test_headers.py ${CMAKE_CUDA_COMPILER})
else()
  mailfab_test(headers_cuda release ${PROJECT_SOURCE_DIR}/tests/support/no-gpu "this build has no CUDA")
endif()
