target_sources(mailfab_transport PRIVATE
  sender.c dispatch.c pieces.c backlog.c copy_reasons.c receiver.c
  staging.c staging_pool.c buffers.c buffer_pool.c disposal.c
  regions.c exports.c offers.c imports.c descriptor_socket.c)
