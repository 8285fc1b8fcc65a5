mailfab_library(fabric SOURCES lifecycle.c options.c progress.c progress_thread.c callbacks.c
                        traffic.c lending.c inquiry.c telemetry.c
                        messages.c envelopes.c watches.c members.c linking.c parting.c
                DEPENDS mailfab_consensus mailfab_transport)
add_subdirectory(rounds)
add_subdirectory(tiles)
add_subdirectory(route)
add_subdirectory(batch)
add_subdirectory(vision)

# The product: every layer in one library, which exports only what is marked MFAB_API.
set(layers local transport consensus fabric batch vision)
add_library(mailfab SHARED)
add_library(mailfab::mailfab ALIAS mailfab)
set_target_properties(mailfab PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
foreach(layer ${layers})
  target_sources(mailfab PRIVATE $<TARGET_OBJECTS:mailfab_${layer}>)
  get_target_property(folder mailfab_${layer} SOURCE_DIR)
  mailfab_publish_headers(${folder}/include)
  target_link_libraries(mailfab PRIVATE mailfab_${layer})
endforeach()
# An MPI that mailfab started is finalised at exit, so the code must stay loaded.
target_link_options(mailfab PRIVATE LINKER:-z,nodelete)
mailfab_limit_exports(mailfab)
