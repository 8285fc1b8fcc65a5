mailfab_suite(first_launches BACKENDS cuda CUDA first_launches.cu DEPENDS mailfab_fabric mailfab_batch)

foreach(folder batch messages route tiles vision)
  add_subdirectory(${folder})
endforeach()
