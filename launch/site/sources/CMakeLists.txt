mailfab_library(video
  SOURCES decoder.c decoder_log.c input.c mask.c reader.c scene.c secret.c source.c spread.c y4m.c y4m_header.c)
# Headers only: its user links the library, so that there is one copy of the error text.
target_include_directories(mailfab_video PUBLIC ${PROJECT_SOURCE_DIR}/local/include
                           ${PROJECT_SOURCE_DIR}/consensus/include ${PROJECT_SOURCE_DIR}/fabric/vision/include)
