# The report's style sheet is compiled in, as a list of bytes.
set(style ${CMAKE_CURRENT_LIST_DIR}/report.css)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${style})
file(READ ${style} style HEX)
string(REGEX REPLACE "(..)" "0x\\1," style ${style})
file(CONFIGURE OUTPUT watch/report_css.inc CONTENT "${style}\n")

target_include_directories(mailfab_command PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/watch)
target_sources(mailfab_command PRIVATE
  command/output.c watch/watch.c watch/conclude.c watch/paths.c watch/post.c watch/words.c watch/progress.c
  watch/totals.c watch/recall.c watch/summary_text.c watch/summary_json.c watch/metrics.c
  watch/picture.c watch/mosaic.c watch/overlay.c watch/encoder.c
  watch/history.c watch/gallery.c watch/jpeg.c watch/png.c
  watch/chart.c watch/report.c watch/report_sources.c watch/report_fabric.c)
