/* mailfab check. check_pairs.c, check_job.c and check_tiles.c run the traffic, check_hosts.c gives the
 * advice, and check_report.c prints. Wrong data is counted; any error stops the fabric. */
#ifndef MAILFAB_COMMAND_CHECK_H
#define MAILFAB_COMMAND_CHECK_H

#include "launch/bench/link_pattern.h"
#include "launch/command/check_hosts.h"
#include "launch/command/json_file.h"

#include <mailfab/mailfab.h>

enum {
  CHECK_MOST_RANKS = 256,
  CHECK_RECORD_BYTES = LINK_RECORD_WORDS * sizeof(uint64_t),
  CHECK_RUN_RECORDS = 32
};

typedef enum traffic {
  TRAFFIC_RECORDS,
  TRAFFIC_KERNEL_RECORDS,
  TRAFFIC_BROADCAST,
  TRAFFIC_KERNEL_BROADCAST,
  TRAFFIC_LENT,
  TRAFFIC_COPIED,
  TRAFFIC_LANE,
  TRAFFIC_KERNEL_TILES,
  TRAFFIC_ROUND,
  TRAFFIC_KINDS,
} traffic_t;

/* What a rank saw of one peer. A figure is 0 where it was not measured. */
typedef struct findings {
  float latency_us; /* the lower rank of the pair has the two latencies */
  float lane_latency_us;
  float lent_gb_per_s; /* to the peer */
  float copied_gb_per_s;
  uint32_t checked[TRAFFIC_KINDS]; /* runs of 128 bytes from the peer */
  uint32_t wrong[TRAFFIC_KINDS];
} findings_t;

typedef struct check {
  mfab_fabric_t *fabric;
  mfab_device_t *device;
  mfab_device_info_t info;
  mfab_stream_t stream;
  mfab_subscription_t *inbox;
  int rank;
  int ranks;
  bool on_gpu;
  host_facts_t *hosts;  /* of each rank */
  findings_t *findings; /* of each peer */

  size_t batch_bytes; /* of the tensors that are timed together */
  uint64_t *pooled;   /* each holds a batch */
  uint64_t *unpooled;
  uint64_t *to_send; /* pinned; each holds CHECK_RUN_RECORDS */
  uint64_t *received;
  uint64_t *moved; /* pinned: a kernel's count */
  uint64_t *tally; /* in device memory: the wrong runs that check_compare has found */
} check_t;

/* check_data.c. The memory is the device's, and the work is queued on the check's stream. */
mfab_status_t check_fill(check_t *check, uint64_t *words, size_t bytes, link_pattern_t pattern);
mfab_status_t check_compare(check_t *check, const uint64_t *words, size_t bytes, link_pattern_t pattern);
/* Waits for the comparisons so far, and counts them for the link from `peer`. */
mfab_status_t check_settle(check_t *check, int peer, traffic_t traffic, size_t bytes);
/* Filling and comparing, for records in host memory. */
void check_write_records(uint64_t *records, size_t count, link_pattern_t pattern);
void check_count_record(check_t *check, int peer, traffic_t traffic, const uint64_t *record,
                        link_pattern_t pattern);
/* Call between polls. At the deadline, the error calls the link to `peer` dead. */
mfab_status_t check_pause(check_t *check, double since_s, int peer, const char *awaited);
mfab_status_t check_barrier(check_t *check);

/* Collective. */
mfab_status_t check_pairs(check_t *check);
mfab_status_t check_all_to_all(check_t *check);
mfab_status_t check_tiles(check_t *check);
mfab_status_t check_round(check_t *check);

const char *traffic_name(traffic_t traffic);
/* `all` has each rank's findings, in rank order. */
mfab_status_t check_report(const check_t *check, const findings_t *all, json_file_t *json);

#endif
