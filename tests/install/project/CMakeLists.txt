# A user's project. The tests copy it out of the repository, with the examples, and build it there.
cmake_minimum_required(VERSION 3.18)
project(outside LANGUAGES ${LANGUAGE})

find_package(mailfab 0.1 REQUIRED)
link_libraries(mailfab::mailfab)

if(LANGUAGE STREQUAL CUDA)
  add_executable(kernel kernel.cu)
else()
  add_executable(mailboxes mailboxes.c)
  add_executable(fabric_ring fabric_ring.c)
  add_library(analyser_bright MODULE analyser_bright.c)
  add_library(detector_lights MODULE detector_lights.c)

  find_package(MPI REQUIRED COMPONENTS C)
  add_executable(own_communicator own_communicator.c)
  target_link_libraries(own_communicator MPI::MPI_C)
endif()
