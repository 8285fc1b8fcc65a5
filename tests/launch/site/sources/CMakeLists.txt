mailfab_suite(video_y4m SOURCES y4m.c clips.c DEPENDS mailfab_video)
mailfab_suite(video_sources SOURCES sources.c clips.c DEPENDS mailfab_video)
mailfab_suite(video_ffmpeg SOURCES ffmpeg.c clips.c DEPENDS mailfab_video)
