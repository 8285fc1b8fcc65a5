# The report's style sheet is compiled in, as a list of bytes.
set(style ${CMAKE_CURRENT_LIST_DIR}/report.css)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${style})
file(READ ${style} style HEX)
string(REGEX REPLACE "(..)" "0x\\1," style ${style})
file(CONFIGURE OUTPUT watch/report_css.inc CONTENT "${style}\n")

target_include_directories(mailfab_command PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/watch)
target_sources(mailfab_command PRIVATE
  site/outputs/output.c site/outputs/watch.c site/outputs/conclude.c site/outputs/paths.c site/outputs/post.c site/outputs/words.c site/outputs/progress.c
  site/outputs/totals.c site/outputs/recall.c site/outputs/summary_text.c site/outputs/summary_json.c site/outputs/metrics.c
  site/outputs/picture.c site/outputs/mosaic.c site/outputs/overlay.c site/outputs/encoder.c
  site/outputs/history.c site/outputs/gallery.c site/outputs/jpeg.c site/outputs/png.c
  site/outputs/chart.c site/outputs/report.c site/outputs/report_sources.c site/outputs/report_fabric.c)
