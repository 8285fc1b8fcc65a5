/* Waiting for a fabric in poll or epoll. For its tensors and messages, see mfab_ftm_watch.
 *
 * Call mfab_progress after each wake. It reports a fabric that has stopped, and runs the owners' callbacks,
 * for which no descriptor wakes. Nor does one wake for the record of a demoted item.
 *
 * The progress thread makes the descriptors readable, and it polls, so a wake may come up to 2 ms late, or 8
 * ms in an idle fabric. A record on a p2p or shm link must first be noticed by its sender's thread or next
 * call. Where a rank has no such thread (see mfab_rank_info_t), the descriptors change only within its own
 * calls: give poll a timeout, and call mfab_progress each time. */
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
