# The test checks the rival benchmark's data, not its speed.
pkg_check_modules(CK IMPORTED_TARGET ck)
if(CK_FOUND)
  mailfab_program(peer_ck_ring SOURCES ck_ring.c DEPENDS mailfab PkgConfig::CK)
  mailfab_test(peer_ck_ring cpu $<TARGET_FILE:peer_ck_ring> --quick)
else()
  mailfab_skip(peer_ck_ring cpu "libck-dev is not installed")
endif()

# The baseline of video.py.
if(MAILFAB_HAS_FFMPEG)
  mailfab_program(peer_video SOURCES video.c DEPENDS mailfab_ffmpeg)
endif()
