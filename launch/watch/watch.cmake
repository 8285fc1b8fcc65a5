target_sources(mailfab_command PRIVATE command/output.c watch/paths.c watch/post.c watch/summary.c watch/watch.c)
