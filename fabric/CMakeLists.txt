mailfab_library(fabric SOURCES lifecycle.c traffic.c inquiry.c DEPENDS mailfab_consensus mailfab_transport)
add_subdirectory(rounds)
add_subdirectory(batch)
add_subdirectory(vision)

# The product: every layer in one library, which exports only what is marked MFAB_API.
set(layers local transport consensus fabric vision)
add_library(mailfab SHARED)
set_target_properties(mailfab PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
foreach(layer ${layers})
  target_sources(mailfab PRIVATE $<TARGET_OBJECTS:mailfab_${layer}>)
  target_include_directories(mailfab INTERFACE
                             $<TARGET_PROPERTY:mailfab_${layer},SOURCE_DIR>/include)
  target_link_libraries(mailfab PRIVATE mailfab_${layer})
endforeach()
# An MPI that mailfab started is finalised at exit, so the code must stay loaded.
target_link_options(mailfab PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)

add_subdirectory(python)
