target_sources(mailfab_fabric PRIVATE create.c rounds.c progress.c signals.c postbox.c handover.c figures.c)
