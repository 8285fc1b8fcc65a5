set(sources h264.c input.c mask.c names.c pace.c pictures.c playlist.c reader.c reads.c scene.c secret.c source.c
            spread.c y4m.c y4m_header.c)
set(kernels)
if(MAILFAB_HAS_FFMPEG)
  list(APPEND sources backlog.c container.c convert.c damage.c decoder.c deliver.c demuxer.c libav_log.c refusal.c
       video.c)
else()
  list(APPEND sources video_absent.c)
endif()
if(MAILFAB_HAS_FFMPEG AND MAILFAB_HAS_CUDA)
  list(APPEND sources nvdec.c)
  set(kernels surface_cuda.cu)
else()
  list(APPEND sources nvdec_absent.c)
endif()

mailfab_library(video SOURCES ${sources} CUDA ${kernels} DEPENDS mailfab_path mailfab_ffmpeg ${CMAKE_DL_LIBS})
# Headers only: its user links the library, so that there is one copy of the error text.
target_include_directories(mailfab_video PUBLIC ${PROJECT_SOURCE_DIR}/local/include
                           ${PROJECT_SOURCE_DIR}/consensus/include ${PROJECT_SOURCE_DIR}/fabric/vision/include)
