cmake_minimum_required(VERSION 3.24)

file(STRINGS local/include/mailfab/status.h version_line REGEX "define MFAB_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(mailfab VERSION ${version} DESCRIPTION "A mailbox fabric for GPUs" LANGUAGES C)

set(MAILFAB_CUDA AUTO CACHE STRING "Build the CUDA backend: ON, OFF, or AUTO (where nvcc is found)")
set(MAILFAB_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")
option(MAILFAB_TESTS "Build the tests, which need Check" OFF)
option(MAILFAB_WERROR "Treat warnings as errors" OFF)

include(launch/cmake/toolchain.cmake)
include(launch/cmake/targets.cmake)

add_subdirectory(local)
add_subdirectory(transport)
add_subdirectory(consensus)
add_subdirectory(fabric)
add_subdirectory(launch)

include(launch/cmake/install.cmake)
include(launch/cmake/package.cmake)

if(MAILFAB_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
