/* The inside of a peripheral mailbox, and what each backend does for it. */
#ifndef MFAB_LOCAL_PBM_STATE_H
#define MFAB_LOCAL_PBM_STATE_H

#include "local/device/backend.h"

#include <mailfab/pbm.h>

MFAB_BEGIN_DECLS

/* A push from `buffer` or a pop into it. The device can reach every pointer. */
typedef struct mfab_transfer {
  mfab_pbm_view_t ring;
  unsigned char *buffer;
  uint32_t payload_bytes;
  uint32_t mirror_count;
  unsigned char *const *mirrors;  /* more buffers that a reliable pop fills; the list is pinned */
  unsigned char **nearer_mirrors; /* device memory for a copy of the list */
  uint64_t count;
  uint64_t unoffered; /* later records of the same push, which are refused with any of these */
  uint64_t *moved;
} mfab_transfer_t;

/* Pushes from a circular buffer of whole records, from `*taken` up to `written`, and advances `*taken`. */
typedef struct mfab_backlog {
  mfab_pbm_view_t ring;
  unsigned char *records;
  uint64_t capacity;
  uint64_t written;
  uint64_t *taken;
} mfab_backlog_t;

typedef enum mfab_ring_order { MFAB_RING_START, MFAB_RING_JOIN, MFAB_RING_LEAVE } mfab_ring_order_t;

/* A change to the ring's sides. `*accepted` becomes 1, or 0 if a claim was in flight. */
typedef struct mfab_ring_change {
  mfab_pbm_view_t ring;
  mfab_ring_order_t order;
  uint64_t position; /* for MFAB_RING_START */
  uint64_t *accepted;
} mfab_ring_change_t;

/* Each runs in stream order, within the device's scope. */
typedef struct mfab_ring_ops {
  mfab_status_t (*prepare)(mfab_pbm_t *pbm);
  mfab_status_t (*change)(const mfab_ring_change_t *change, mfab_stream_t stream);
  mfab_status_t (*transfer)(mfab_pbm_t *pbm, const mfab_transfer_t *transfer, mfab_stream_t stream);
  mfab_status_t (*flush)(const mfab_backlog_t *backlog, mfab_stream_t stream);
} mfab_ring_ops_t;

extern const mfab_ring_ops_t mfab_ring_ops_cpu;
extern const mfab_ring_ops_t mfab_ring_ops_cuda;

/* Pinned memory through which a call that waits reaches pageable memory. */
typedef struct mfab_porch {
  pthread_mutex_t lock;
  uint64_t *result;
  unsigned char *bytes;
} mfab_porch_t;

enum { MFAB_PORCHES = 4, MFAB_PORCH_BYTES = 128 << 10 };

struct mfab_subscription {
  mfab_pbm_t *pbm; /* null unless it has joined */
  mfab_pbm_view_t ring;
};

struct mfab_pbm {
  mfab_device_t *device;
  const mfab_ring_ops_t *ops;
  mfab_pbm_view_t ring;
  void *memory;
  size_t memory_bytes;
  void *pinned;
  mfab_porch_t porches[MFAB_PORCHES];
  void *claims; /* where the kernels of one long transfer meet */
  uint64_t transfers;
  pthread_mutex_t lock; /* guards joining and leaving */
  uint32_t subscribers;
  bool stirred; /* the host has pushed, or handed out a view, since a channel last asked */
  mfab_subscription_t subscriptions[MFAB_PBM_MAX_SUBSCRIPTIONS];
};

/* Choices that the public options do not offer. */
typedef struct mfab_ring_shape {
  uint64_t first_position;
  bool single_slot_segments; /* a slot that stays claimed then hides none before it */
} mfab_ring_shape_t;

mfab_status_t mfab_pbm_create_shaped(mfab_device_t *device, const mfab_pbm_options_t *options,
                                     mfab_ring_shape_t shape, mfab_pbm_t **pbm);

/* Waits for `stream`, and then locks a porch; unlock it when done. Call within the device's scope.
 * Waiting first means that a timeout leaves no work of ours queued. */
mfab_status_t mfab_pbm_enter_porch(mfab_pbm_t *pbm, const char *what, mfab_stream_t stream,
                                   mfab_porch_t **porch);

static inline bool mfab_pbm_has_subscribers(const mfab_pbm_t *pbm) {
  return __atomic_load_n(&pbm->subscribers, __ATOMIC_ACQUIRE) > 0;
}

static inline void mfab_pbm_stir(mfab_pbm_t *pbm) {
  if (!__atomic_load_n(&pbm->stirred, __ATOMIC_RELAXED))
    __atomic_store_n(&pbm->stirred, true, __ATOMIC_RELAXED);
}

static inline bool mfab_pbm_take_stirred(mfab_pbm_t *pbm) {
  return __atomic_load_n(&pbm->stirred, __ATOMIC_RELAXED) &&
         __atomic_exchange_n(&pbm->stirred, false, __ATOMIC_RELAXED);
}

mfab_status_t mfab_subscription_check(const mfab_subscription_t *subscription, const char *function);
mfab_status_t mfab_check_layout(uint32_t layout);

MFAB_END_DECLS
#endif
