/* The inside of a peripheral mailbox, and what each backend does for it. */
#ifndef MFAB_LOCAL_PBM_STATE_H
#define MFAB_LOCAL_PBM_STATE_H

#include "local/device/backend.h"

#include <mailfab/detail/ring_layout.h>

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

typedef enum mfab_ring_order {
  MFAB_RING_START,
  MFAB_RING_JOIN,
  MFAB_RING_LEAVE,
  MFAB_RING_RESTART, /* the rest are in ring_relink.h */
  MFAB_RING_AIM,
  MFAB_RING_SEAL,
  MFAB_RING_WIPE,
  MFAB_RING_RESUME,
} mfab_ring_order_t;

/* A change to the ring's sides. `*accepted` becomes 1, or 0 if a claim was in flight. */
typedef struct mfab_ring_change {
  mfab_pbm_view_t ring;
  mfab_ring_order_t order;
  uint64_t position; /* for MFAB_RING_AIM, whether the gate is open */
  uint64_t *accepted;
  uint32_t index;            /* of the target that is aimed */
  mfab_ring_target_t target; /* for a source, its credit and its flag */
} mfab_ring_change_t;

/* What a host asks of a split ring. */
typedef enum mfab_ring_question {
  MFAB_RING_COUNT,   /* how far a sender or a source is published */
  MFAB_RING_RESERVE, /* claims slots of a sender, for mfab_ring_fill_t */
  MFAB_RING_WARN,    /* mfab_sender_warn, for slots that the host has counted out itself */
  MFAB_RING_SURVEY,  /* the totals of an inbox's sources */
} mfab_ring_question_t;

typedef struct mfab_side_totals {
  uint64_t taken; /* popped or missed */
  uint64_t missed;
  uint64_t behind;
  uint64_t depth; /* what is behind, and has not been overwritten */
} mfab_side_totals_t;

MFAB_INLINE void mfab_side_totals_add(mfab_side_totals_t *totals, uint64_t pushed,
                                      const mfab_ring_side_t *side, uint64_t capacity) {
  uint64_t ticket = mfab_load(&side->ticket);
  totals->taken += ticket - side->origin;
  totals->missed += mfab_load(&side->unmet);
  totals->behind += mfab_excess(pushed, ticket);
  totals->depth += mfab_min(mfab_excess(pushed, ticket), capacity);
}

/* In pinned memory. */
typedef struct mfab_ring_answer {
  uint64_t serial; /* the query's, stored last */
  uint64_t published;
  uint64_t claimed;
  uint64_t limit;
  mfab_ring_span_t span;
} mfab_ring_answer_t;

typedef struct mfab_ring_query {
  mfab_pbm_view_t ring;
  mfab_ring_question_t question;
  uint64_t
      position; /* to reserve: the end of the slots that the host has counted out. To warn: their start */
  uint64_t count;
  uint64_t serial;
  mfab_ring_answer_t *answer;
  mfab_side_totals_t *sides; /* of a survey; pinned */
} mfab_ring_query_t;

/* Copies whole records into a sender's reserved slots, publishes them, and sets `*done` to 1. */
typedef struct mfab_ring_fill {
  mfab_pbm_view_t ring;
  mfab_ring_span_t span;
  const unsigned char *records; /* null if they are in the slots already */
  uint64_t *done;
} mfab_ring_fill_t;

/* Each runs in stream order, within the device's scope. */
typedef struct mfab_ring_ops {
  mfab_status_t (*prepare)(mfab_pbm_t *pbm);
  mfab_status_t (*change)(const mfab_ring_change_t *change, mfab_stream_t stream);
  mfab_status_t (*transfer)(mfab_pbm_t *pbm, const mfab_transfer_t *transfer, mfab_stream_t stream);
  mfab_status_t (*flush)(const mfab_backlog_t *backlog, mfab_stream_t stream);
  mfab_status_t (*query)(const mfab_ring_query_t *query, mfab_stream_t stream);
  mfab_status_t (*fill)(const mfab_ring_fill_t *fill, mfab_stream_t stream);
} mfab_ring_ops_t;

extern const mfab_ring_ops_t mfab_ring_ops_cpu;
extern const mfab_ring_ops_t mfab_ring_ops_cuda;

/* Pinned memory through which a call that waits reaches pageable memory. */
typedef struct mfab_bounce {
  pthread_mutex_t lock;
  uint64_t *result;
  mfab_ring_answer_t *answer;
  mfab_side_totals_t *sides;
  unsigned char *bytes;
} mfab_bounce_t;

enum { MFAB_BOUNCES = 4, MFAB_BOUNCE_BYTES = 128 << 10 };

struct mfab_subscription {
  mfab_pbm_t *pbm; /* null unless it has joined */
  mfab_pbm_view_t ring;
  struct mfab_relay *relay;   /* see relay.h */
  mfab_subscription_t *front; /* the relay's, or null */
};

struct mfab_pbm {
  mfab_device_t *device;
  const mfab_ring_ops_t *ops;
  mfab_pbm_view_t ring;
  uint32_t pop_layout; /* of its subscriptions' views */
  uint64_t capacity;   /* as users are told it */
  void *memory;
  mfab_memory_kind_t memory_kind;
  size_t memory_bytes;
  void *pinned;
  mfab_bounce_t bounces[MFAB_BOUNCES];
  void *claims; /* where the kernels of one long transfer meet */
  uint64_t transfers;
  pthread_mutex_t lock; /* guards joining and leaving */
  uint32_t subscribers;
  mfab_stream_t channel_stream; /* on which a fabric moves its records, with `lock` held; or null */
  struct mfab_relay *relay;
  mfab_pbm_t *front; /* the relay's whole ring, or null */
  uint64_t pushed_before_relay;
  mfab_pbm_t *next_retired;
  uint32_t relays; /* its own and its subscriptions' */
  mfab_subscription_t subscriptions[MFAB_PBM_MAX_SUBSCRIPTIONS];
};

/* Choices that the public options do not offer. */
typedef struct mfab_ring_shape {
  uint64_t first_position;
  bool single_slot_segments; /* a slot that stays claimed then hides none before it */
} mfab_ring_shape_t;

mfab_status_t mfab_pbm_create_shaped(mfab_device_t *device, const mfab_pbm_options_t *options,
                                     mfab_ring_shape_t shape, mfab_pbm_t **pbm);

/* A view with no memory yet. */
mfab_pbm_view_t mfab_ring_geometry(uint64_t capacity, uint32_t record_bytes, mfab_ring_shape_t shape);
mfab_status_t mfab_pbm_read_options(mfab_pbm_options_t *options, const mfab_pbm_options_t *given);

/* Makes a mailbox of `ring`, which lies in `memory`. The mailbox takes that over, also after an error. */
typedef struct mfab_pbm_parts {
  mfab_pbm_view_t ring;
  uint32_t pop_layout;
  uint64_t capacity;
  void *memory;
  mfab_memory_kind_t memory_kind;
  size_t memory_bytes;
} mfab_pbm_parts_t;
mfab_status_t mfab_pbm_assemble(mfab_device_t *device, const mfab_pbm_parts_t *parts, mfab_pbm_t **pbm);
/* Lists a mailbox whose memory other processes may still have mapped, until they cannot. */
void mfab_pbm_retire(mfab_pbm_t *pbm, mfab_pbm_t **list);
mfab_status_t mfab_pbm_destroy_retired(mfab_pbm_t **list);
/* Applies the change, to any ring of this device, and waits for `stream`. */
mfab_status_t mfab_pbm_change(mfab_pbm_t *pbm, mfab_ring_change_t change, mfab_stream_t stream);
/* Waits for the answer. `query` needs no place for it; `sides` is for a survey. Call within the device's
 * scope. */
mfab_status_t mfab_pbm_ask(mfab_pbm_t *pbm, mfab_ring_query_t query, mfab_ring_answer_t *answer,
                           mfab_side_totals_t *sides, mfab_stream_t stream);

/* Waits for `stream`, and then locks a bounce buffer; unlock it when done. Call within the device's scope.
 * Waiting first means that a timeout leaves no work of ours queued. */
mfab_status_t mfab_pbm_lock_bounce(mfab_pbm_t *pbm, const char *what, mfab_stream_t stream,
                                   mfab_bounce_t **bounce);

static inline bool mfab_pbm_has_subscribers(const mfab_pbm_t *pbm) {
  return __atomic_load_n(&pbm->subscribers, __ATOMIC_ACQUIRE) > 0;
}

/* Where the host's pushes go, and where its pops come from. */
static inline mfab_pbm_t *mfab_pbm_front(mfab_pbm_t *pbm) {
  mfab_pbm_t *front = __atomic_load_n(&pbm->front, __ATOMIC_ACQUIRE);
  return front ? front : pbm;
}

static inline mfab_subscription_t *mfab_subscription_front(mfab_subscription_t *subscription) {
  mfab_subscription_t *front = __atomic_load_n(&subscription->front, __ATOMIC_ACQUIRE);
  return front ? front : subscription;
}

mfab_status_t mfab_subscription_check(const mfab_subscription_t *subscription, const char *function);
mfab_status_t mfab_fail_layout(uint32_t layout);
/* Accepts the first release's layout too, whose kernels know whole rings. */
mfab_status_t mfab_check_layout(uint32_t layout);

MFAB_END_DECLS
#endif
