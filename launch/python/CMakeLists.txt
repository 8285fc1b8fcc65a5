# The Python package. The build tree gets one that can be imported, in python/.
if(NOT MAILFAB_PYTHON OR NOT Python3_Development.Module_FOUND)
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/mailfab)
file(GLOB native CONFIGURE_DEPENDS native/*.c)
add_library(mailfab_python MODULE ${native})
target_compile_definitions(mailfab_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(mailfab_python PRIVATE mailfab MPI::MPI_C Python3::Module)
set_target_properties(mailfab_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)

# Relative links, so that a build inside the checkout can move with it.
file(GLOB sources CONFIGURE_DEPENDS mailfab/*.py mailfab/*.pyi mailfab/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source ${sources} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  get_filename_component(name ${source} NAME)
  file(REAL_PATH ${package} from)
  file(REAL_PATH ${source} to)
  file(RELATIVE_PATH path ${from} ${to})
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()

install(TARGETS mailfab_python LIBRARY DESTINATION mailfab COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${sources} DESTINATION mailfab COMPONENT python EXCLUDE_FROM_ALL)
