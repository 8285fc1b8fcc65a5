# The style sheets and the script are compiled in, as lists of bytes.
foreach(name report.css dashboard.css dashboard.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/${name})
  file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  string(REPLACE . _ name ${name})
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "${bytes}\n")
endforeach()

mailfab_library(outputs
  SOURCES setup.c outputs.c last_round.c conclude.c service.c paths.c messenger.c words.c progress.c
          source_names.c stream.c journal.c decisions.c
          parcel.c collector.c detections.c labels.c tally.c
          totals.c summary_text.c text.c sheet.c metrics.c
          picture.c font.c mosaic.c overlay.c encoder.c
          history.c gallery.c specimens.c chart.c report.c report_sources.c report_detector.c report_fabric.c
          web.c routes.c event_log.c wall.c thumbnail.c trend.c panels.c dashboard.c fabric_pages.c
  DEPENDS mailfab_http mailfab_truth mailfab_launch mailfab_video mailfab_ffmpeg mailfab_jansson mailfab)
if(MAILFAB_HAS_FFMPEG)
  target_sources(mailfab_outputs PRIVATE codec.c images.c muxer.c)
else()
  target_sources(mailfab_outputs PRIVATE without_ffmpeg.c)
endif()
if(MAILFAB_HAS_JANSSON)
  target_sources(mailfab_outputs PRIVATE summary_json.c)
endif()
target_include_directories(mailfab_outputs PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
