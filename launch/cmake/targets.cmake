# How the project's targets are declared. Files after CUDA are built only with the CUDA backend.

function(mailfab_fill_target target)
  cmake_parse_arguments(ARG "" "" "SOURCES;CUDA;DEPENDS" ${ARGN})
  target_sources(${target} PRIVATE ${ARG_SOURCES})
  target_link_libraries(${target} PUBLIC ${ARG_DEPENDS} Threads::Threads m)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  if(MAILFAB_HAS_CUDA AND ARG_CUDA)
    target_sources(${target} PRIVATE ${ARG_CUDA})
    target_link_libraries(${target} PRIVATE mailfab_cudart)
  endif()
endfunction()

# mailfab_library(NAME SOURCES ... CUDA ... DEPENDS ...): the static library mailfab_NAME.
# The folder's include/ holds its installed headers.
function(mailfab_library name)
  add_library(mailfab_${name} STATIC)
  mailfab_fill_target(mailfab_${name} ${ARGN})
  if(IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(mailfab_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/include)
  endif()
endfunction()

# mailfab_program(TARGET SOURCES ... CUDA ... DEPENDS ...)
function(mailfab_program target)
  add_executable(${target})
  mailfab_fill_target(${target} ${ARGN})
endfunction()

# mailfab_limit_exports(TARGET): the shared library exports only the names that fabric/exports.map allows.
function(mailfab_limit_exports target)
  set(exports ${PROJECT_SOURCE_DIR}/fabric/exports.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  set_property(TARGET ${target} PROPERTY LINK_DEPENDS ${exports})
endfunction()

# mailfab_publish_headers(FOLDER): what is in FOLDER/mailfab is the library's interface, and is installed.
function(mailfab_publish_headers folder)
  target_include_directories(mailfab INTERFACE $<BUILD_INTERFACE:${folder}>)
  install(DIRECTORY ${folder}/mailfab TYPE INCLUDE FILES_MATCHING PATTERN *.h PATTERN *.cuh)
endfunction()
