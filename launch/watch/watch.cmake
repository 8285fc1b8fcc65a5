target_sources(mailfab_command PRIVATE command/output.c command/summary.c)
