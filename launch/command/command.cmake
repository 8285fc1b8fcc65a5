mailfab_program(mailfab_command
  SOURCES command/main.c command/options.c command/info.c command/bench.c
          site/job.c site/cameras.c site/play.c site/intake.c site/sources/feed.c site/handover.c site/worker.c
          site/losses.c site/truth.c site/truth_csv.c
  DEPENDS mailfab_bench mailfab_video mailfab ${CMAKE_DL_LIBS})
set_target_properties(mailfab_command PROPERTIES OUTPUT_NAME mailfab)
