mailfab_program(mailfab_command
  SOURCES command/main.c command/options.c command/info.c command/bench.c
          command/job.c command/play.c command/feed.c command/worker.c
          command/losses.c command/truth.c command/truth_csv.c
  DEPENDS mailfab_bench mailfab_video mailfab ${CMAKE_DL_LIBS})
set_target_properties(mailfab_command PROPERTIES OUTPUT_NAME mailfab)
