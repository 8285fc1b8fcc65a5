add_subdirectory(sources)
add_subdirectory(config)
add_subdirectory(service)
add_subdirectory(truth)
add_subdirectory(http)
add_subdirectory(outputs)
add_subdirectory(detect)

mailfab_library(engine
  SOURCES site.c options.c events.c cameras.c opening.c play.c intake.c sources/feed.c handover.c worker.c
          detection.c inquiry.c monitor.c homes.c losses.c recall.c learnt.c renewal.c roster.c stages.c
          setup.c stays.c welcome.c wishes.c
  DEPENDS mailfab_service mailfab_detect mailfab_outputs mailfab_video mailfab_launch mailfab_truth mailfab)

# The camera engine's library, which exports only what site.h marks MFAB_API.
add_library(mailfab_site SHARED $<TARGET_OBJECTS:mailfab_engine>)
add_library(mailfab::site ALIAS mailfab_site)
set_target_properties(mailfab_site PROPERTIES EXPORT_NAME site VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR})
mailfab_publish_headers(${CMAKE_CURRENT_SOURCE_DIR}/include)
target_link_libraries(mailfab_site PUBLIC mailfab PRIVATE mailfab_engine)
# A thread that is stuck in a write is left behind, so its code must stay loaded.
target_link_options(mailfab_site PRIVATE LINKER:-z,nodelete)
mailfab_limit_exports(mailfab_site)
