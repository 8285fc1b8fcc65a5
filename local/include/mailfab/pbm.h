/* The peripheral mailbox: a bounded many-to-many ring of small records in device memory.
 * Pushes and pops may come from any thread, stream or kernel at once.
 *
 * All subscriptions see one order, which keeps that of each thread's pushes and of each stream's. A record
 * can be popped once it and all records before it are published, and its reader then sees what the pushing
 * threads wrote before the push. So an unpublished claim hides the records after it, and once a later claim
 * is published, up to 1,023 before it. A slot is not written again until every reliable subscription has
 * released it.
 *
 * A call may move fewer records than it could while another caller's claim is in flight. If no other push or
 * pop is running, a stream that waits for a push's event pops all of its records.
 *
 * A fabric's inbox is several rings, and these rules hold for each. A claim takes from one of them, so it may
 * come short while others hold records, whereas the pops go on to the next ring. */
#ifndef MAILFAB_PBM_H
#define MAILFAB_PBM_H

#include <mailfab/device.h>

MFAB_BEGIN_DECLS

#define MFAB_PBM_MAX_CAPACITY (1U << 30)
#define MFAB_PBM_MAX_SUBSCRIPTIONS 16

/* A peripheral mailbox. */
typedef struct mfab_pbm mfab_pbm_t;
/* One reader's place in a mailbox. */
typedef struct mfab_subscription mfab_subscription_t;
/* A host thread's buffer of records that have yet to be pushed. */
typedef struct mfab_pbm_writer mfab_pbm_writer_t;

/* For mfab_pbm_create. Zero is each field's default. */
typedef struct mfab_pbm_options {
  size_t size;
  uint64_t capacity;     /* records, exactly; default 65,536 */
  uint32_t record_bytes; /* 128 (default) or 256 */
} mfab_pbm_options_t;

/* What happens when a subscription lags. */
typedef enum mfab_delivery {
  MFAB_DELIVERY_RELIABLE, /* sees every record, and holds producers back when it lags */
  MFAB_DELIVERY_LOSSY,    /* never holds producers back, and counts what it missed */
} mfab_delivery_t;

/* A mailbox's sizes, and its counts since it was made. */
typedef struct mfab_pbm_stats {
  size_t size;
  uint64_t capacity;
  uint64_t record_bytes;
  uint64_t memory_bytes; /* payload, slack and bookkeeping */
  uint64_t subscriptions;
  uint64_t pushed;
  uint64_t refused; /* records offered to a full mailbox; a retry counts again */
  uint64_t depth;   /* records that the slowest reliable subscription has yet to pop */
} mfab_pbm_stats_t;

/* popped + missed + depth = the records pushed since the subscription joined. */
typedef struct mfab_subscription_stats {
  size_t size;
  uint64_t popped;
  uint64_t missed;
  uint64_t depth;
} mfab_subscription_stats_t;

/* Allocates an empty ring. Until it has a subscription, records are accepted and nobody sees them. A set-up
 * call, which may synchronise the GPU. */
MFAB_API mfab_status_t mfab_pbm_create(mfab_device_t *device, const mfab_pbm_options_t *options,
                                       mfab_pbm_t **pbm);
/* Frees the mailbox, and ends its subscriptions too. No work on it may be queued or running. */
MFAB_API mfab_status_t mfab_pbm_destroy(mfab_pbm_t *pbm);

/* Adds a reader of the records pushed from now on; the threads that pop from it share them. It waits for
 * `stream`, and no push may be running elsewhere, though an inbox's peers may go on. */
MFAB_API mfab_status_t mfab_pbm_subscribe(mfab_pbm_t *pbm, mfab_delivery_t delivery,
                                          mfab_subscription_t **subscription, mfab_stream_t stream);
/* Ends a subscription and its views, so that it holds no producer back. It waits for `stream`, and no push
 * may be running elsewhere. */
MFAB_API mfab_status_t mfab_pbm_unsubscribe(mfab_subscription_t *subscription, mfab_stream_t stream);

/* Pushes one payload, padded with zeros to a record, and stores 1 or 0 in `*pushed`.
 *
 * Pushes and pops run in stream order. When the buffer and the count are both in GPU or pinned memory, the
 * call returns MFAB_QUEUED at once and can be captured in a graph. Otherwise, and on the CPU backend, it
 * waits for `stream` alone, and returns MFAB_OK, MFAB_FULL (some were refused) or MFAB_EMPTY (none was
 * popped). A buffer of whole records is aligned to 16 bytes.
 *
 * A captured graph must not run beside another instance of itself. No call disturbs a capture on another
 * stream. A call that ends in MFAB_ERR_TIMEOUT may still take effect, so finish its stream before the next.
 */
MFAB_API mfab_status_t mfab_pbm_try_push(mfab_pbm_t *pbm, const void *payload, size_t bytes, uint64_t *pushed,
                                         mfab_stream_t stream);
/* As mfab_pbm_try_push, for the first of `count` payloads that fit. They lie `bytes` apart. One call may stop
 * after one capacity. */
MFAB_API mfab_status_t mfab_pbm_try_push_bulk(mfab_pbm_t *pbm, const void *payloads, size_t bytes,
                                              uint64_t count, uint64_t *pushed, mfab_stream_t stream);
/* Copies the oldest record out, whole, and stores 1 or 0 in `*popped`. It waits or not as mfab_pbm_try_push
 * does. */
MFAB_API mfab_status_t mfab_pbm_try_pop(mfab_subscription_t *subscription, void *record, uint64_t *popped,
                                        mfab_stream_t stream);
/* As mfab_pbm_try_pop, for up to `most` records. */
MFAB_API mfab_status_t mfab_pbm_try_pop_bulk(mfab_subscription_t *subscription, void *records, uint64_t most,
                                             uint64_t *popped, mfab_stream_t stream);

/* Waits for `stream`. The figures are exact when no push or pop runs elsewhere. */
MFAB_API mfab_status_t mfab_pbm_get_stats(mfab_pbm_t *pbm, mfab_pbm_stats_t *stats, mfab_stream_t stream);
/* As mfab_pbm_get_stats, for one subscription. */
MFAB_API mfab_status_t mfab_subscription_get_stats(mfab_subscription_t *subscription,
                                                   mfab_subscription_stats_t *stats, mfab_stream_t stream);

/* A writer gathers single records from one host thread, so that they share a launch. Records that a full
 * mailbox refuses stay in the writer, in order, for the next flush. `capacity` 0 means 4,096. */
MFAB_API mfab_status_t mfab_pbm_writer_create(mfab_pbm_t *pbm, uint64_t capacity, mfab_pbm_writer_t **writer);
/* Waits for the last flush. Records that are still pending are discarded. */
MFAB_API mfab_status_t mfab_pbm_writer_destroy(mfab_pbm_writer_t *writer);
/* Copies a payload from host memory into the writer. MFAB_FULL when `capacity` records are pending. */
MFAB_API mfab_status_t mfab_pbm_writer_try_push(mfab_pbm_writer_t *writer, const void *payload, size_t bytes);
/* Pushes the pending records on `stream`. Does not wait. Refused under graph capture. */
MFAB_API mfab_status_t mfab_pbm_writer_flush(mfab_pbm_writer_t *writer, mfab_stream_t stream);
/* Records that have not reached the mailbox yet. */
MFAB_API uint64_t mfab_pbm_writer_pending(const mfab_pbm_writer_t *writer);

/* Names the memory layout that a kernel was compiled for. */
#define MFAB_RING_LAYOUT 0x4d460003U
/* What a kernel needs to reach a ring; see <mailfab/device.cuh>. Pass it by value, and leave it unchanged. */
typedef struct mfab_pbm_view {
  uint32_t layout;
  uint16_t side; /* 0 pushes; each subscription has its own */
  uint8_t lossy;
  uint8_t log_segment;
  uint32_t record_bytes;
  uint32_t capacity;
  uint32_t segments;
  uint32_t slots;
  uint64_t inverse_segments;
  struct mfab_ring_control *control;
  uint64_t *tallies;
  unsigned char *records;
} mfab_pbm_view_t;

/* Gives a view for mfab::producer, which lasts as long as the mailbox. Pass MFAB_RING_LAYOUT as `layout`:
 * code built against an unknown layout is refused. */
MFAB_API mfab_status_t mfab_pbm_attach(mfab_pbm_t *pbm, uint32_t layout, mfab_pbm_view_t *view);
/* The same for mfab::consumer. The view lasts as long as the subscription. */
MFAB_API mfab_status_t mfab_subscription_attach(mfab_subscription_t *subscription, uint32_t layout,
                                                mfab_pbm_view_t *view);

MFAB_END_DECLS
#endif
