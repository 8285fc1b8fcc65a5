mailfab_test(bench_tools cpu ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_tools.py)

# What tests/run --bench builds.
add_custom_target(benchmarks)
foreach(target mailfab_command mailfab_python mailfab_python_engine peer_ck_ring peer_video)
  if(TARGET ${target})
    add_dependencies(benchmarks ${target})
  endif()
endforeach()
