/* The kernels by which the host drives a focus mailbox that is placed on the GPU. */
#ifndef MFAB_LOCAL_FTM_KERNELS_H
#define MFAB_LOCAL_FTM_KERNELS_H

#include <mailfab/detail/ftm_ring.h>

MFAB_BEGIN_DECLS

enum { MFAB_FTM_BATCH = 64 };

/* Pinned memory in which the host and those kernels meet. Each push or pop is a numbered request. One that a
 * busy GPU has not begun by the deadline is withdrawn, and then does nothing: each side writes its own word,
 * fences, and reads the other's. */
typedef struct mfab_ftm_request {
  uint64_t serial; /* the one that is wanted; the host withdraws it by counting on */
  uint64_t begun;
  uint64_t ended;
  uint64_t moved;
  mfab_lease_t leases[MFAB_FTM_BATCH]; /* a push uses their items */
  uint64_t *notices[MFAB_FTM_BATCH];
  mfab_ftm_counters_t counters;
} mfab_ftm_request_t;

/* Goes by value, so that a release need not wait. */
typedef struct mfab_ftm_returns {
  uint32_t count;
  uint64_t ids[MFAB_FTM_BATCH];
  float insights[MFAB_FTM_BATCH];
} mfab_ftm_returns_t;

mfab_status_t mfab_ftm_kernels_load(void);
/* Pushes the first `count` items until one is refused. The rest of `offered` count as refused with it. */
mfab_status_t mfab_ftm_launch_push(const mfab_ftm_view_t *view, mfab_ftm_request_t *request, uint32_t count,
                                   uint32_t offered, mfab_stream_t stream);
mfab_status_t mfab_ftm_launch_pop(const mfab_ftm_view_t *view, mfab_ftm_request_t *request, uint32_t most,
                                  mfab_stream_t stream);
mfab_status_t mfab_ftm_launch_release(const mfab_ftm_view_t *view, const mfab_ftm_returns_t *returns,
                                      mfab_stream_t stream);

MFAB_END_DECLS
#endif
