/* What a rank can tell of its mailboxes, its links and the job's rounds. */
#ifndef MAILFAB_TELEMETRY_H
#define MAILFAB_TELEMETRY_H

#include <mailfab/fabric.h>
#include <mailfab/signal.h>

MFAB_BEGIN_DECLS

#define MFAB_ATTENTION_MODE_BYTES 32

/* One mailbox's counts and rates, since it was made. */
typedef struct mfab_mailbox_telemetry {
  uint64_t pushed;
  uint64_t popped;
  uint64_t refused; /* offered to a full mailbox; a retry counts again */
  uint64_t depth;
  uint64_t capacity;
  double pushed_per_s;
  double popped_per_s;
  uint64_t timed; /* the records or items behind the percentiles, which are 0 without any */
  double latency_p50_us;
  double latency_p95_us;
  double latency_p99_us;
  double latency_sum_us; /* of the timed ones; its rise over that of `timed` is a recent mean */
  uint64_t reserved[2];
} mfab_mailbox_telemetry_t;

/* One producer's part in the rounds. */
typedef struct mfab_producer_telemetry {
  uint32_t id;
  int32_t home;
  uint64_t chosen;
  float share; /* of all chosen tiles */
  float trust;
  uint64_t reserved[3];
} mfab_producer_telemetry_t;

/* One rank's work in the rounds. */
typedef struct mfab_rank_telemetry {
  uint64_t analysed;
  float share; /* of all analysed tiles */
  float trust;
  uint64_t reserved[2];
} mfab_rank_telemetry_t;

/* All that a rank can tell at one moment. */
typedef struct mfab_telemetry {
  size_t size;
  double seconds; /* since the fabric opened */

  /* This rank's mailboxes. */
  mfab_mailbox_telemetry_t signals; /* its own, timed from their round's close until they are heard */
  mfab_mailbox_telemetry_t records; /* the outbox and direct sends, timed until they are in a peer's inbox */
  mfab_mailbox_telemetry_t inbox;   /* not timed */
  mfab_mailbox_telemetry_t focus;   /* timed from push to pop */
  uint64_t signals_heard;           /* records from any rank */
  uint64_t signals_ignored;         /* bad scores and records */
  uint64_t focus_leased;
  uint64_t focus_expired;
  uint64_t focus_dropped;
  uint64_t focus_demoted;

  /* The tensors that this rank has sent. */
  uint64_t bytes_zero_copy;
  uint64_t bytes_device_copy;
  uint64_t bytes_through_host;
  double gpu_share; /* of those bytes, the part that stayed in GPU memory; 0 on the CPU backend */

  /* What this rank's worker last reported; empty and 0 until then. */
  char attention_mode[MFAB_ATTENTION_MODE_BYTES];
  uint32_t attention_tile_width;
  uint32_t attention_tile_height;

  /* The whole job as of the last decision, the same on every rank; 0 while the fabric has no rounds.
   * chosen = analysed + expired + demoted_no_slot + demoted_no_room + lost + in_flight */
  uint64_t rounds;
  uint64_t chosen;
  uint64_t analysed;
  uint64_t expired;
  uint64_t demoted_no_slot; /* no rank had a free slot */
  uint64_t demoted_no_room; /* its worker's link or mailbox was full */
  uint64_t lost;
  uint64_t in_flight;
  uint64_t churn; /* chosen tiles that the round before had not chosen */
  uint32_t observer_count;
  uint32_t producer_count;
  uint32_t rank_count;
  float observer_trust[MFAB_MAX_OBSERVERS];
  /* The fabric owns these two lists. They last until the next call, or until the rounds end. */
  const mfab_producer_telemetry_t *producers; /* by rising id */
  const mfab_rank_telemetry_t *ranks;

  uint64_t copies[MFAB_MAX_COPY_REASONS]; /* the tensors that this rank has copied, by mfab_copy_reason_t */
} mfab_telemetry_t;

/* Takes the figures. Not collective. It waits for none of the caller's streams, and still answers after a
 * peer has failed. */
MFAB_API mfab_status_t mfab_fabric_get_telemetry(mfab_fabric_t *fabric, mfab_telemetry_t *telemetry);

/* The same for any thread, at any time before the fabric's close begins. The lists are valid within `reader`,
 * which holds the fabric up and must not call it. It renews the figures in the lists of the call above. */
MFAB_API mfab_status_t mfab_fabric_read_telemetry(
    mfab_fabric_t *fabric, void (*reader)(void *context, const mfab_telemetry_t *telemetry), void *context);

/* Records how this rank's worker attends to its tiles, such as "flash" on 64 by 64. `mode` is shorter than
 * MFAB_ATTENTION_MODE_BYTES. Any thread may call. */
MFAB_API mfab_status_t mfab_fabric_report_attention(mfab_fabric_t *fabric, const char *mode,
                                                    uint32_t tile_width, uint32_t tile_height);

MFAB_END_DECLS
#endif
