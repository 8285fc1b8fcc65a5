/* The focus mailbox: a bounded queue of tensor descriptors. It never holds or copies a tensor's bytes.
 * Any thread may call. Host calls are refused under graph capture. */
#ifndef MAILFAB_FTM_H
#define MAILFAB_FTM_H

#include <mailfab/pbm.h>
#include <mailfab/tensor.h>

MFAB_BEGIN_DECLS

#define MFAB_FTM_MAX_CAPACITY (1U << 20)
#define MFAB_MAX_PRODUCERS 16384

/* Insight runs from 0 (nothing found) to 1. This value says nothing, and moves no trust. */
#define MFAB_NO_INSIGHT (-1.0F)

/* A focus mailbox. */
typedef struct mfab_ftm mfab_ftm_t;

/* A tensor, and what travels with it. Start from all zeros. */
typedef struct mfab_item {
  mfab_tensor_t tensor;
  uint64_t tag;       /* for the reader */
  uint64_t owner_tag; /* for the owner's callback; it does not cross a link */
  uint64_t round;     /* set by a round's handover, as are `label` and `tile` */
  uint64_t label;
  uint32_t tile;
  uint32_t producer;    /* below MFAB_MAX_PRODUCERS */
  float score;          /* the trust in it: a full mailbox sheds the lowest first */
  uint32_t ttl;         /* ticks that it may wait to be popped; 0 is for ever */
  int32_t origin;       /* set by the fabric: the rank that sent it */
  uint32_t reserved[3]; /* zero */
} mfab_item_t;

/* The right to read `item.tensor`, until it is released. */
typedef struct mfab_lease {
  mfab_item_t item;
  uint64_t id;
} mfab_lease_t;

/* How an item ended. */
typedef enum mfab_outcome {
  MFAB_OUTCOME_RELEASED, /* popped, read and released */
  MFAB_OUTCOME_REFUSED,  /* the push returned MFAB_FULL, and this item was not taken */
  MFAB_OUTCOME_EXPIRED,
  MFAB_OUTCOME_DROPPED,
  MFAB_OUTCOME_DEMOTED,
  MFAB_OUTCOME_CLOSED, /* the mailbox was destroyed first */
  MFAB_OUTCOME_LOST,   /* its reader's rank failed */
} mfab_outcome_t;

/* Who hears that a tensor's memory is free again. `release` runs exactly once for each item of a push that
 * did not return an error. For a refused item it runs within the push, and the producer's queued work may
 * still be running. For any other it runs once no queued work needs the tensor, within some later call on the
 * mailbox and with no lock held. */
typedef struct mfab_owner {
  void (*release)(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight);
  void *context;
} mfab_owner_t;

/* What a full mailbox does with a new item. Of equal scores, the newest is shed. A demoted item's record is
 * pushed on a stream of the library's. While `demote_to` is full, 4,096 such records wait for a later push or
 * progress call, and further items are only dropped. */
typedef enum mfab_overflow {
  MFAB_OVERFLOW_REFUSE,
  MFAB_OVERFLOW_DROP,   /* drop the lowest score among the waiting items and the new one */
  MFAB_OVERFLOW_DEMOTE, /* the same, and push an mfab_demoted_t for it to `demote_to` */
} mfab_overflow_t;

/* The record that stands for a demoted item. */
typedef struct mfab_demoted {
  uint64_t tag;
  uint64_t round;
  uint64_t label;
  uint32_t tile;
  uint32_t producer;
  float score;
  int32_t origin;
} mfab_demoted_t;

/* Where the queue of descriptors lies.
 *
 * A mailbox on the GPU never sheds an item to make room, and a slot comes free only after those before it. It
 * pops only in order, counts no bytes, and cannot be watched. An item expires when a pop meets it. The host
 * releases the leases that it popped, and kernels release theirs. An owner on the host hears what kernels did
 * with its items, but those that kernels push have no owner, and hold no block of a pool. */
typedef enum mfab_placement {
  MFAB_PLACEMENT_HOST, /* a handoff launches no kernel */
  MFAB_PLACEMENT_GPU,  /* kernels push and pop too; a host push or pop waits for its stream */
} mfab_placement_t;

/* For mfab_ftm_create. Zero is each field's default. */
typedef struct mfab_ftm_options {
  size_t size;
  uint32_t capacity;     /* items waiting or leased; default 1,024 */
  uint32_t producer_cap; /* the most of them from one producer; more are refused. 0 is no cap */
  mfab_overflow_t overflow;
  mfab_placement_t placement; /* MFAB_PLACEMENT_GPU takes MFAB_OVERFLOW_REFUSE only */
  mfab_pbm_t *demote_to;
  uint64_t capacity_bytes; /* of the tensors waiting or leased; a larger one goes in alone. 0 is no bound */
} mfab_ftm_options_t;

/* Which items a reader wants. NULL, or all zeros, matches every item. */
typedef struct mfab_match {
  bool by_tag;
  bool by_origin;
  int32_t origin;
  uint64_t tag;
} mfab_match_t;

/* offered = refused + depth + leased + released + expired + dropped + demoted */
typedef struct mfab_ftm_stats {
  size_t size;
  uint64_t capacity;
  uint64_t offered;
  uint64_t refused;
  uint64_t depth;
  uint64_t leased;
  uint64_t released;
  uint64_t expired;
  uint64_t dropped;
  uint64_t demoted;
  double latency_p50_us; /* from push to pop, within 7% */
  double latency_p95_us;
  double latency_p99_us;
  uint64_t capacity_bytes; /* these three are 0 with MFAB_PLACEMENT_GPU */
  uint64_t waiting_bytes;
  uint64_t leased_bytes;
  double latency_sum_us; /* of all that were popped; its rise gives a recent mean */
} mfab_ftm_stats_t;

/* Makes an empty mailbox. Destroy it before the device, its `demote_to` and the pools that its tensors lie
 * in. */
MFAB_API mfab_status_t mfab_ftm_create(mfab_device_t *device, const mfab_ftm_options_t *options,
                                       mfab_ftm_t **ftm);
/* Waits for leases and their queued work, then ends the waiting items as MFAB_OUTCOME_CLOSED.
 * If a lease outlasts the deadline, it fails and the mailbox stays open. */
MFAB_API mfab_status_t mfab_ftm_destroy(mfab_ftm_t *ftm);

/* Offers a tensor that is ready once the work now on `stream` is done, or gives MFAB_FULL. The item is
 * copied. Keep the tensor allocated and unchanged until `owner`, which may be NULL, has heard. Pushes are
 * also refused while twice the capacity plus 256 items await their callbacks. */
MFAB_API mfab_status_t mfab_ftm_try_push(mfab_ftm_t *ftm, const mfab_item_t *item, const mfab_owner_t *owner,
                                         mfab_stream_t stream);
/* Takes the first items that fit, and stores their number at once. It gives MFAB_FULL unless that is all, and
 * the owner hears that the rest were refused. A count of 0 is an error. */
MFAB_API mfab_status_t mfab_ftm_try_push_bulk(mfab_ftm_t *ftm, const mfab_item_t *items, uint32_t count,
                                              const mfab_owner_t *owner, uint32_t *pushed,
                                              mfab_stream_t stream);

/* Leases the oldest item, or gives MFAB_EMPTY. Later work on `stream` may read its tensor. */
MFAB_API mfab_status_t mfab_ftm_try_pop(mfab_ftm_t *ftm, mfab_lease_t *lease, mfab_stream_t stream);
/* Leases up to `most` of the oldest items, and stores their number at once. MFAB_EMPTY if there is none. */
MFAB_API mfab_status_t mfab_ftm_try_pop_bulk(mfab_ftm_t *ftm, mfab_lease_t *leases, uint32_t most,
                                             uint32_t *popped, mfab_stream_t stream);

/* Pops the oldest items that match; the rest keep their order. If none matches, it returns MFAB_EMPTY, or
 * MFAB_FULL when other items fill the mailbox, so that no match can come until they go. mfab_last_error()
 * then says so. A pop by origin alone never meets that in a fabric, whose mailbox lets that rank's next item
 * in beyond its capacity. Needs MFAB_PLACEMENT_HOST. */
MFAB_API mfab_status_t mfab_ftm_try_pop_matching(mfab_ftm_t *ftm, const mfab_match_t *match,
                                                 mfab_lease_t *leases, uint32_t most, uint32_t *popped,
                                                 mfab_stream_t stream);

/* Gives a descriptor for poll or epoll, which is readable while an item that matches is waiting. Do not read
 * or close it. It also turns readable when other items fill the mailbox or a rank dies, until the next pop
 * with the same match; and for good when the mailbox's fabric stops. Needs MFAB_PLACEMENT_HOST. */
MFAB_API mfab_status_t mfab_ftm_watch(mfab_ftm_t *ftm, const mfab_match_t *match, int *descriptor);
/* Closes the descriptor, as destroying the mailbox does. */
MFAB_API mfab_status_t mfab_ftm_unwatch(mfab_ftm_t *ftm, int descriptor);

/* Ends a lease after the work now on `stream`, which must be ordered after all reading. MFAB_LOST says that
 * the tensor's sender has died, and so that the insight is discarded. A second release is an error, as is a
 * lease of another mailbox. */
MFAB_API mfab_status_t mfab_ftm_release(mfab_ftm_t *ftm, const mfab_lease_t *lease, float insight,
                                        mfab_stream_t stream);
/* Ends all of the leases in that way, or none if one is bad. `insights` has one for each, or is NULL. */
MFAB_API mfab_status_t mfab_ftm_release_bulk(mfab_ftm_t *ftm, const mfab_lease_t *leases, uint32_t count,
                                             const float *insights, mfab_stream_t stream);

/* Advances the clock that TTLs count in. A fabric ticks once a round. Leased items never expire. */
MFAB_API mfab_status_t mfab_ftm_tick(mfab_ftm_t *ftm, uint32_t ticks);
/* Runs the owners' callbacks that are due. Does not wait. */
MFAB_API mfab_status_t mfab_ftm_progress(mfab_ftm_t *ftm);
/* The counts since the mailbox was made. It waits for none of the caller's streams. */
MFAB_API mfab_status_t mfab_ftm_get_stats(mfab_ftm_t *ftm, mfab_ftm_stats_t *stats);

/* What a kernel needs to reach a mailbox placed on the GPU; see <mailfab/device.cuh>. */
typedef struct mfab_ftm_view {
  mfab_pbm_view_t push;
  mfab_pbm_view_t pop;
  struct mfab_ftm_control *control;
  uint32_t producer_cap;
} mfab_ftm_view_t;

/* Gives a view for mfab::focus, which lasts as long as the mailbox. Pass MFAB_RING_LAYOUT as `layout`.
 * MFAB_ERR_STATE without MFAB_PLACEMENT_GPU. */
MFAB_API mfab_status_t mfab_ftm_attach(mfab_ftm_t *ftm, uint32_t layout, mfab_ftm_view_t *view);

MFAB_END_DECLS
#endif
