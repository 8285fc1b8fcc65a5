# The report's style sheet is compiled in, as a list of bytes.
set(style ${CMAKE_CURRENT_LIST_DIR}/report.css)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${style})
file(READ ${style} style HEX)
string(REGEX REPLACE "(..)" "0x\\1," style ${style})
file(CONFIGURE OUTPUT report_css.inc CONTENT "${style}\n")

mailfab_library(outputs
  SOURCES outputs.c last_round.c conclude.c service.c paths.c messenger.c words.c progress.c
          source_names.c stream.c journal.c decisions.c
          parcel.c collector.c detections.c labels.c tally.c
          totals.c summary_text.c text.c metrics.c
          picture.c font.c mosaic.c overlay.c encoder.c
          history.c gallery.c specimens.c chart.c report.c report_sources.c report_detector.c report_fabric.c
  DEPENDS mailfab_truth mailfab_launch mailfab_video mailfab_ffmpeg mailfab_jansson mailfab)
if(MAILFAB_HAS_FFMPEG)
  target_sources(mailfab_outputs PRIVATE codec.c images.c muxer.c)
else()
  target_sources(mailfab_outputs PRIVATE without_ffmpeg.c)
endif()
if(MAILFAB_HAS_JANSSON)
  target_sources(mailfab_outputs PRIVATE summary_json.c)
endif()
target_include_directories(mailfab_outputs PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
