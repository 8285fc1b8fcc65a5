mailfab_program(mailfab_command
  SOURCES command/main.c command/options.c command/info.c command/bench.c command/run.c command/terminal.c
          command/json_file.c command/check.c command/check_data.c command/check_pairs.c command/check_job.c
          command/check_tiles.c command/check_survey.c command/check_hosts.c command/check_report.c
  CUDA command/check_kernels.cu
  DEPENDS mailfab_bench mailfab_site mailfab_jansson mailfab)
set_target_properties(mailfab_command PROPERTIES OUTPUT_NAME mailfab)
