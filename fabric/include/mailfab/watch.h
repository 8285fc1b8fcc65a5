/* Waiting for a fabric in poll or epoll. For its tensors and messages, see mfab_ftm_watch.
 *
 * The progress thread makes the descriptors readable. Where a rank has none (see mfab_rank_info_t), they
 * change only within its own calls: give poll a timeout, and call mfab_progress each time. */
#ifndef MAILFAB_WATCH_H
#define MAILFAB_WATCH_H

#include <mailfab/fabric.h>

MFAB_BEGIN_DECLS

/* The fabric's one eventfd for its inbox. It turns readable after records from a rank have arrived, and when
 * the fabric stops. Read its 8 bytes, and then pop until the inbox is empty, which it may be already.
 * It starts readable. The fabric closes it. */
MFAB_API mfab_status_t mfab_fabric_watch_inbox(mfab_fabric_t *fabric, int *descriptor);

MFAB_END_DECLS
#endif
