mailfab_program(mailfab_command
  SOURCES command/main.c command/options.c command/info.c command/bench.c
          command/job.c command/cameras.c command/play.c command/intake.c command/feed.c
          command/handover.c command/worker.c
          command/losses.c command/truth.c command/truth_csv.c
  DEPENDS mailfab_bench mailfab_video mailfab ${CMAKE_DL_LIBS})
set_target_properties(mailfab_command PROPERTIES OUTPUT_NAME mailfab)
