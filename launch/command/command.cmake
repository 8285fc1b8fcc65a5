mailfab_program(mailfab_command
  SOURCES command/main.c command/options.c command/info.c command/bench.c command/run.c command/terminal.c
          command/json_file.c
  DEPENDS mailfab_bench mailfab_site mailfab_jansson mailfab)
set_target_properties(mailfab_command PROPERTIES OUTPUT_NAME mailfab)
