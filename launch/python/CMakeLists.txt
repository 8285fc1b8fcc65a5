# The Python package. The build tree gets one that can be imported, in python/.
add_custom_target(mailfab_with_models) # the command, and the package that hosts its models if there is one
add_dependencies(mailfab_with_models mailfab_command)
if(NOT MAILFAB_PYTHON OR NOT Python3_Development.Module_FOUND)
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/mailfab)

# mailfab_extension(TARGET NAME SOURCES ... DEPENDS ...)
function(mailfab_extension target name)
  add_library(${target} MODULE)
  mailfab_fill_target(${target} ${ARGN} Python3::Module)
  target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030B0000)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} PREFIX "" SUFFIX .abi3.so
                        LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS ${target} LIBRARY DESTINATION mailfab COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

file(GLOB native CONFIGURE_DEPENDS native/*.c)
mailfab_extension(mailfab_python _native SOURCES ${native} DEPENDS mailfab MPI::MPI_C)

# The camera engine has a module of its own, so that the package loads where FFmpeg and the like are missing.
mailfab_extension(mailfab_python_engine _engine
  SOURCES engine/module.c engine/command.c engine/host.c engine/site.c native/errors.c native/fields.c
  DEPENDS mailfab_run)
add_dependencies(mailfab_python mailfab_python_engine)
add_dependencies(mailfab_with_models mailfab_python)

# Relative links, so that a build inside the checkout can move with it.
file(GLOB sources CONFIGURE_DEPENDS mailfab/*.py mailfab/*.pyi mailfab/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source ${sources} ${CMAKE_CURRENT_SOURCE_DIR}/mailfab/_models ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  get_filename_component(name ${source} NAME)
  file(REAL_PATH ${package} from)
  file(REAL_PATH ${source} to)
  file(RELATIVE_PATH path ${from} ${to})
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()

install(FILES ${sources} DESTINATION mailfab COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY mailfab/_models DESTINATION mailfab COMPONENT python EXCLUDE_FROM_ALL
        FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
