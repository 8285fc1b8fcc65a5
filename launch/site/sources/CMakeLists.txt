mailfab_library(video
  SOURCES decoder.c decoder_log.c input.c mask.c names.c playlist.c reader.c reads.c scene.c secret.c source.c
          spread.c y4m.c y4m_header.c
  DEPENDS mailfab_ffmpeg)
if(MAILFAB_HAS_FFMPEG)
  target_sources(mailfab_video PRIVATE libav_log.c)
endif()
# Headers only: its user links the library, so that there is one copy of the error text.
target_include_directories(mailfab_video PUBLIC ${PROJECT_SOURCE_DIR}/local/include
                           ${PROJECT_SOURCE_DIR}/consensus/include ${PROJECT_SOURCE_DIR}/fabric/vision/include)
