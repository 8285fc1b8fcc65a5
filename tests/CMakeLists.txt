pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

if(CMAKE_CUDA_ARCHITECTURES STREQUAL MAILFAB_DEFAULT_GPUS)
  set(CMAKE_CUDA_ARCHITECTURES 75) # its PTX runs on all of them, and builds six times sooner
endif()

mailfab_library(test_support SOURCES support/harness.c DEPENDS mailfab_local PkgConfig::CHECK)

set(support ${CMAKE_CURRENT_SOURCE_DIR}/support)
set(no_cuda ${support}/no-gpu "this build has no CUDA")
set(mps_ranks ${support}/with-gpu ${support}/with-mps ${support}/ranks) # a launcher: add COUNT PROGRAM...

include(schedule.cmake)

# mailfab_test(NAME LABELS COMMAND...): exit status 77 is a skip.
function(mailfab_test name labels)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 LABELS "${labels}")
  set_property(TEST ${name} PROPERTY ENVIRONMENT MAILFAB_MPIRUN=${MPIEXEC_EXECUTABLE}
               MAILFAB_BUILD_DIR=${PROJECT_BINARY_DIR})
  mailfab_schedule(${name})
endfunction()

# mailfab_skip(NAME LABELS REASON): stands in for a test that this build cannot make.
function(mailfab_skip name labels reason)
  mailfab_test(${name} "${labels}" sh -c "echo 'skipped: ${reason}' && exit 77")
endfunction()

# mailfab_script(NAME LABELS FILE.py [WORD...]): a test that may import support/programs.py.
function(mailfab_script name labels file)
  mailfab_test(${name} "${labels}" ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${ARGN})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION
               PYTHONPATH=path_list_prepend:${support}
               PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python)
endfunction()

# mailfab_suite(NAME [BACKENDS cpu cuda] [RANKS 1 2 4] SOURCES ... CUDA ... DEPENDS ...)
# Builds the Check suite test_NAME, and runs it for each backend (default: cpu) and number of ranks.
# A suite with no SOURCES needs the CUDA build.
function(mailfab_suite name)
  cmake_parse_arguments(ARG "" "" "BACKENDS;RANKS;SOURCES;CUDA;DEPENDS" ${ARGN})
  set(program ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:test_${name}>)
  if(ARG_SOURCES OR MAILFAB_HAS_CUDA)
    mailfab_program(test_${name} SOURCES ${ARG_SOURCES} CUDA ${ARG_CUDA}
                    DEPENDS mailfab_test_support ${ARG_DEPENDS})
  else()
    set(program ${no_cuda})
  endif()
  if(NOT ARG_BACKENDS)
    set(ARG_BACKENDS cpu)
  endif()
  if(NOT ARG_RANKS)
    set(ARG_RANKS 1)
  endif()
  foreach(backend ${ARG_BACKENDS})
    foreach(ranks ${ARG_RANKS})
      if(ranks EQUAL 1)
        mailfab_test(${name}.${backend} ${backend} ${program} ${backend})
      else()
        mailfab_test(${name}.${backend}.np${ranks} "${backend};mpi"
                     ${support}/ranks ${ranks} ${program} ${backend})
      endif()
    endforeach()
  endforeach()
endfunction()

# mailfab_manual_kernels(TARGET PAGE HEADER): TARGET may include HEADER, the last C++ block of docs/PAGE.
function(mailfab_manual_kernels target page header)
  set(manual ${PROJECT_SOURCE_DIR}/docs/${page})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
  file(READ ${manual} snippet)
  string(REGEX REPLACE ".*```cpp([^`]*)```.*" "\\1" snippet "${snippet}")
  file(CONFIGURE OUTPUT ${header} CONTENT "@snippet@" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

foreach(folder local transport transport/group consensus fabric launch/site launch/site/sources launch/command
               launch/site/outputs launch/site/detect launch/python launch/examples launch/tutorials install release
               faults fuzz peers bench scale)
  add_subdirectory(${folder})
endforeach()
