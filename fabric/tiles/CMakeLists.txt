target_sources(mailfab_fabric PRIVATE open.c regions.c carrier.c endings.c host_calls.c)
