mailfab_library(service SOURCES note.c saver.c state_file.c watcher.c DEPENDS mailfab_config)
