/* The traffic between two ranks. In step s, rank r meets rank s - r, so each pair meets once, and each rank
 * meets itself. The pairs of a step run at the same time. A sender repeats a measurement while it has time,
 * and marks its last repeat. */
#include "launch/command/check.h"
#include "launch/now.h"

#include <stdlib.h>

#define LAST_REPEAT 0x80000U /* in a pattern's generation */
#define MEASURING_S 0.4      /* for one kind of traffic, over all the steps */
enum { MOST_REPEATS = 200, MOST_TENSORS = 64, TENSOR_BYTES = 1 << 20, LANE_TRIPS = 200 };

typedef struct repeats {
  double until_s;
  uint32_t count;
  float us[MOST_REPEATS];
} repeats_t;

static repeats_t begin_repeats(const check_t *check) {
  return (repeats_t){.until_s = now_s() + MEASURING_S / check->ranks};
}

/* There are at least two, since the first only warms the link up. */
static uint32_t next_generation(const repeats_t *repeats) {
  bool is_last = repeats->count + 1 == MOST_REPEATS || (repeats->count > 0 && now_s() > repeats->until_s);
  return repeats->count | (is_last ? LAST_REPEAT : 0);
}

static int compare_floats(const void *a, const void *b) {
  return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static float median_us(repeats_t *repeats) {
  qsort(repeats->us + 1, repeats->count - 1, sizeof *repeats->us, compare_floats);
  return repeats->us[1 + (repeats->count - 1) / 2];
}

static link_pattern_t pattern_of(int sender, uint32_t generation) {
  return (link_pattern_t){(uint32_t)sender, generation, 0};
}

static mfab_status_t send_record(check_t *check, int peer, uint32_t generation) {
  check_write_records(check->to_send, 1, pattern_of(check->rank, generation));
  for (double since_s = now_s();;) {
    uint64_t sent = 0;
    mfab_status_t status =
        mfab_fabric_try_send_records(check->fabric, peer, check->to_send, 1, &sent, check->stream);
    if (status < 0 || sent == 1)
      return status < 0 ? status : MFAB_OK;
    status = check_pause(check, since_s, peer, "room for a record");
    if (status < 0)
      return status;
  }
}

/* Adds the record's mark to `*generation`. Most of its words decide, in case some are wrong. */
static mfab_status_t receive_record(check_t *check, int peer, uint32_t *generation) {
  uint64_t popped = 0;
  for (double since_s = now_s(); popped == 0;) {
    mfab_status_t status = mfab_pbm_try_pop(check->inbox, check->received, &popped, check->stream);
    if (status >= 0 && popped == 0)
      status = check_pause(check, since_s, peer, "a record");
    if (status < 0)
      return status;
  }
  unsigned marks = 0;
  for (unsigned word = 0; word < LINK_RECORD_WORDS; word++)
    marks += (check->received[word] >> 32 & LAST_REPEAT) != 0;
  *generation |= marks > LINK_RECORD_WORDS / 2 ? LAST_REPEAT : 0;
  check_count_record(check, peer, TRAFFIC_RECORDS, check->received, pattern_of(peer, *generation));
  return MFAB_OK;
}

static mfab_status_t time_records(check_t *check, int peer) {
  repeats_t repeats = begin_repeats(check);
  for (uint32_t generation = 0; !(generation & LAST_REPEAT);) {
    generation = next_generation(&repeats);
    double start_us = now_us();
    mfab_status_t status = send_record(check, peer, generation);
    if (status >= 0)
      status = receive_record(check, peer, &generation);
    if (status < 0)
      return status;
    repeats.us[repeats.count++] = (float)(now_us() - start_us);
  }
  check->findings[peer].latency_us = median_us(&repeats) / (peer == check->rank ? 1.0F : 2.0F);
  return MFAB_OK;
}

static mfab_status_t echo_records(check_t *check, int peer) {
  for (uint32_t count = 0;; count++) {
    uint32_t generation = count;
    mfab_status_t status = receive_record(check, peer, &generation);
    if (status >= 0)
      status = send_record(check, peer, generation);
    if (status < 0 || generation & LAST_REPEAT)
      return status;
  }
}

static size_t tensor_bytes(const check_t *check) {
  return check->batch_bytes < TENSOR_BYTES ? check->batch_bytes : TENSOR_BYTES;
}

static uint32_t batch_tensors(const check_t *check) {
  return (uint32_t)(check->batch_bytes / tensor_bytes(check));
}

static mfab_status_t send_batch(check_t *check, int peer, uint64_t *memory, uint32_t generation) {
  mfab_item_t items[MOST_TENSORS];
  int64_t words = (int64_t)(tensor_bytes(check) / sizeof *memory);
  for (uint32_t i = 0; i < batch_tensors(check); i++)
    items[i] = (mfab_item_t){.tensor = {memory + i * words, {MFAB_DTYPE_UINT, 64, 1}, 1, {words}, {1}},
                             .tag = generation};
  double since_s = now_s();
  for (uint32_t done = 0, sent = 0; done < batch_tensors(check); done += sent) {
    mfab_status_t status = mfab_fabric_try_send_tensors(
        check->fabric, peer, items + done, batch_tensors(check) - done, NULL, &sent, check->stream);
    if (status == MFAB_FULL)
      status = check_pause(check, since_s, peer, "room for a tensor");
    if (status < 0)
      return status;
  }
  return MFAB_OK;
}

/* Tensors that lie side by side are read in one launch, or launches would set the pace of a fast link. */
static mfab_status_t compare_leases(check_t *check, const mfab_lease_t *leases, uint32_t count,
                                    link_pattern_t pattern) {
  size_t bytes = tensor_bytes(check);
  for (uint32_t first = 0, run = 1; first < count; first += run) {
    const char *start = leases[first].item.tensor.data;
    run = 1;
    while (first + run < count && leases[first + run].item.tensor.data == start + run * bytes)
      run++;
    mfab_status_t status = check_compare(check, (const uint64_t *)start, run * bytes, pattern);
    if (status < 0)
      return status;
    pattern.first_word += run * bytes / sizeof(uint64_t);
  }
  return mfab_ftm_release_bulk(mfab_fabric_focus(check->fabric), leases, count, NULL, check->stream);
}

/* Adds the batch's mark to `*generation`. */
static mfab_status_t receive_batch(check_t *check, int peer, uint32_t *generation) {
  mfab_lease_t leases[MOST_TENSORS];
  double since_s = now_s();
  for (uint32_t done = 0, popped = 0; done < batch_tensors(check); done += popped) {
    mfab_status_t status = mfab_ftm_try_pop_bulk(mfab_fabric_focus(check->fabric), leases,
                                                 batch_tensors(check) - done, &popped, check->stream);
    if (status < 0)
      return status;
    *generation |= popped > 0 ? (uint32_t)leases->item.tag & LAST_REPEAT : 0;
    link_pattern_t pattern = {(uint32_t)peer, *generation, done * tensor_bytes(check) / sizeof(uint64_t)};
    status = popped > 0 ? compare_leases(check, leases, popped, pattern)
                        : check_pause(check, since_s, peer, "a tensor");
    if (status < 0)
      return status;
  }
  return MFAB_OK;
}

static mfab_status_t receive_tensors(check_t *check, int peer, traffic_t traffic) {
  for (uint32_t count = 0;; count++) {
    uint32_t generation = count;
    mfab_status_t status = receive_batch(check, peer, &generation);
    if (status < 0)
      return status;
    if (generation & LAST_REPEAT)
      return check_settle(check, peer, traffic, (count + 1) * check->batch_bytes);
  }
}

/* From the send until the reader has checked every byte, and its release is back. */
static mfab_status_t time_batch(check_t *check, int peer, uint64_t *memory, uint32_t generation, float *us) {
  mfab_status_t status = check_fill(check, memory, check->batch_bytes, pattern_of(check->rank, generation));
  if (status >= 0)
    status = mfab_stream_finish(check->device, check->stream);
  double start_us = now_us();
  if (status >= 0)
    status = send_batch(check, peer, memory, generation);
  if (status >= 0 && peer == check->rank)
    status = receive_batch(check, peer, &generation);
  if (status >= 0)
    status = mfab_fabric_flush(check->fabric, check->stream);
  *us = (float)(now_us() - start_us);
  return status;
}

static mfab_status_t time_tensors(check_t *check, int peer, traffic_t traffic) {
  findings_t *findings = &check->findings[peer];
  repeats_t repeats = begin_repeats(check);
  for (uint32_t generation = 0; !(generation & LAST_REPEAT); repeats.count++) {
    generation = next_generation(&repeats);
    mfab_status_t status = time_batch(check, peer, traffic == TRAFFIC_LENT ? check->pooled : check->unpooled,
                                      generation, &repeats.us[repeats.count]);
    if (status < 0)
      return status;
  }
  float *rate = traffic == TRAFFIC_LENT ? &findings->lent_gb_per_s : &findings->copied_gb_per_s;
  *rate = (float)check->batch_bytes / median_us(&repeats) / 1e3F;
  return peer == check->rank ? check_settle(check, peer, traffic, repeats.count * check->batch_bytes)
                             : MFAB_OK;
}

static mfab_status_t trade_tensors(check_t *check, int peer, traffic_t traffic) {
  mfab_status_t status = peer < check->rank ? receive_tensors(check, peer, traffic) : MFAB_OK;
  if (status >= 0)
    status = time_tensors(check, peer, traffic);
  return status >= 0 && peer > check->rank ? receive_tensors(check, peer, traffic) : status;
}

/* A pool is copied under MAILFAB_COPY_TENSORS, or where the peer cannot map it. Its rate is then no rate of
 * lending. */
static mfab_status_t trade_lent_tensors(check_t *check, int peer) {
  mfab_fabric_stats_t before = {.size = sizeof before};
  mfab_fabric_stats_t after = before;
  mfab_status_t status = mfab_fabric_get_stats(check->fabric, &before);
  if (status >= 0)
    status = trade_tensors(check, peer, TRAFFIC_LENT);
  if (status >= 0)
    status = mfab_fabric_get_stats(check->fabric, &after);
  if (after.bytes_zero_copy == before.bytes_zero_copy)
    check->findings[peer].lent_gb_per_s = 0;
  return status;
}

#if MAILFAB_HAS_CUDA
/* Returns once the peer has come here too, and the work before on both streams is done. */
static mfab_status_t meet(check_t *check, int peer) {
  uint32_t generation = 0;
  mfab_status_t status = mfab_stream_finish(check->device, check->stream);
  if (status >= 0)
    status = send_record(check, peer, generation);
  if (status >= 0)
    status = receive_record(check, peer, &generation);
  return status < 0 ? status : mfab_fabric_flush(check->fabric, check->stream);
}

/* No kernel waits for the peer here, so this is quick also when the ranks take turns on one GPU. */
static mfab_status_t fill_and_drain_lanes(check_t *check, int peer, mfab_lane_view_t lane) {
  uint64_t count = lane.capacity < CHECK_RUN_RECORDS ? lane.capacity : CHECK_RUN_RECORDS;
  size_t bytes = count * CHECK_RECORD_BYTES;
  mfab_status_t status = check_fill(check, check->unpooled, bytes, pattern_of(check->rank, TRAFFIC_LANE));
  if (status >= 0)
    status = link_lane_bulk(lane, true, check->unpooled, count, check->moved, 1, check->stream);
  if (status >= 0)
    status = meet(check, peer);
  if (status >= 0)
    status = link_lane_bulk(lane, false, check->unpooled, count, check->moved, 1, check->stream);
  if (status >= 0)
    status = check_compare(check, check->unpooled, bytes, pattern_of(peer, TRAFFIC_LANE));
  return status < 0 ? status : check_settle(check, peer, TRAFFIC_LANE, bytes);
}

/* The first trip waits for the peer's launch, and is not timed. A trip that never ends counts as wrong. */
static mfab_status_t time_lanes(check_t *check, int peer, mfab_lane_view_t lane) {
  link_ping_pong_t trips = {check->rank < peer, 1, 0, (uint64_t)(check->info.timeout_s / 4 * 1e9),
                            check->tally};
  mfab_status_t status = meet(check, peer);
  if (status >= 0)
    status = link_lane_ping_pong(lane, trips, check->stream);
  if (status >= 0)
    status = mfab_stream_finish(check->device, check->stream);
  trips.first_trip = 1;
  trips.trips = LANE_TRIPS;
  double start_us = now_us();
  if (status >= 0)
    status = link_lane_ping_pong(lane, trips, check->stream);
  if (status >= 0)
    status = mfab_stream_finish(check->device, check->stream);
  check->findings[peer].lane_latency_us = (float)((now_us() - start_us) / (2 * LANE_TRIPS));
  return status < 0 ? status
                    : check_settle(check, peer, TRAFFIC_LANE, (size_t)(1 + LANE_TRIPS) * CHECK_RECORD_BYTES);
}

static mfab_status_t trade_by_lanes(check_t *check, int peer) {
  mfab_lane_view_t lane;
  mfab_status_t status = mfab_fabric_attach_lane(check->fabric, peer, MFAB_LANE_LAYOUT, &lane);
  if (status >= 0)
    status = fill_and_drain_lanes(check, peer, lane);
  if (status < 0 || takes_turns(check->hosts, check->ranks, check->rank) ||
      takes_turns(check->hosts, check->ranks, peer))
    return status;
  return time_lanes(check, peer, lane);
}
#endif

static mfab_status_t check_pair(check_t *check, int peer) {
  mfab_link_info_t link = {.size = sizeof link};
  mfab_status_t status = mfab_fabric_get_link_info(check->fabric, check->rank, peer, &link);
  if (status >= 0)
    status = peer < check->rank ? echo_records(check, peer) : time_records(check, peer);
  if (status >= 0 && link.kind != MFAB_LINK_NCCL && link.kind != MFAB_LINK_MPI && link.kind != MFAB_LINK_ZMQ)
    status = trade_lent_tensors(check, peer);
  if (status >= 0 && link.kind != MFAB_LINK_SELF)
    status = trade_tensors(check, peer, TRAFFIC_COPIED);
#if MAILFAB_HAS_CUDA
  if (status >= 0 && link.kind == MFAB_LINK_P2P)
    status = trade_by_lanes(check, peer);
#endif
  return status < 0 ? status : mfab_fabric_flush(check->fabric, check->stream);
}

mfab_status_t check_pairs(check_t *check) {
  mfab_status_t status = MFAB_OK;
  for (int step = 0; status >= 0 && step < check->ranks; step++) {
    status = check_pair(check, (step + check->ranks - check->rank) % check->ranks);
    if (status >= 0)
      status = check_barrier(check);
  }
  return status;
}
