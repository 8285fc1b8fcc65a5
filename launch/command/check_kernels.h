/* The kernels of mailfab check. None waits. Each stores how many records it moved in `*moved`. */
#ifndef MAILFAB_COMMAND_CHECK_KERNELS_H
#define MAILFAB_COMMAND_CHECK_KERNELS_H

#include <mailfab/pbm.h>

MFAB_BEGIN_DECLS

mfab_status_t check_push_by_kernel(mfab_pbm_view_t view, const void *records, uint64_t count, uint64_t *moved,
                                   mfab_stream_t stream);
mfab_status_t check_pop_by_kernel(mfab_pbm_view_t view, void *records, uint64_t most, uint64_t *moved,
                                  mfab_stream_t stream);

MFAB_END_DECLS
#endif
