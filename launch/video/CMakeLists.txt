mailfab_library(video
  SOURCES decoder.c input.c scene.c secret.c source.c y4m.c y4m_header.c
  DEPENDS mailfab_local)
