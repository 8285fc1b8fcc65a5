target_sources(mailfab_transport PRIVATE regions.c sender.c dispatch.c pieces.c backlog.c staging.c buffers.c
                                         receiver.c staging_pool.c buffer_pool.c copy_reasons.c)
