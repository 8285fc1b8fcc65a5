# `mailfab run`, which the Python package has too, for the models that it hosts.
mailfab_library(run SOURCES command/commands.c command/options.c command/run.c command/terminal.c
                DEPENDS mailfab_option_table mailfab_path mailfab_site mailfab)

mailfab_program(mailfab_command
  SOURCES command/main.c command/python.c command/info.c command/bench.c
          command/json_file.c command/check.c command/check_data.c command/check_pairs.c command/check_job.c
          command/check_tiles.c command/check_survey.c command/check_hosts.c command/check_report.c
  CUDA command/check_kernels.cu
  DEPENDS mailfab_run mailfab_bench mailfab_site mailfab_jansson mailfab)
set_target_properties(mailfab_command PROPERTIES OUTPUT_NAME mailfab)
