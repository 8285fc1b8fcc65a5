/* The traffic that all ranks take part in: a run of records from each rank to all the others, and a round. */
#include "launch/command/check.h"
#include "launch/command/check_kernels.h"
#include "launch/now.h"

enum { TILES = MFAB_SIGNAL_SCORES, TILE_BYTES = 1024, HOME = 0 };

typedef struct all_to_all {
  traffic_t traffic;
  int runs_left;   /* one for a broadcast, and else one for each peer */
  uint64_t pushed; /* of the current run */
  uint32_t heard[CHECK_MOST_RANKS];
} all_to_all_t;

static bool is_directed(const all_to_all_t *exchange) {
  return exchange->traffic == TRAFFIC_KERNEL_RECORDS;
}

/* A directed record names its receiver, so that one in the wrong inbox is wrong. */
static link_pattern_t record_pattern(const all_to_all_t *exchange, int from, int to, uint64_t record) {
  uint32_t generation = exchange->traffic + (is_directed(exchange) ? (uint32_t)to * TRAFFIC_KINDS : 0);
  return (link_pattern_t){(uint32_t)from, generation, record * LINK_RECORD_WORDS};
}

/* A rank with no GPU takes part in the kernels' traffic from its host. */
static mfab_status_t queue_push(check_t *check, const all_to_all_t *exchange, int to, uint64_t count) {
  mfab_pbm_t *outbox = mfab_fabric_outbox(check->fabric);
#if MAILFAB_HAS_CUDA
  if (check->on_gpu && exchange->traffic != TRAFFIC_BROADCAST) {
    mfab_pbm_view_t view;
    mfab_status_t status = is_directed(exchange)
                               ? mfab_fabric_attach_peer(check->fabric, to, MFAB_RING_LAYOUT, &view)
                               : mfab_pbm_attach(outbox, MFAB_RING_LAYOUT, &view);
    return status < 0 ? status
                      : check_push_by_kernel(view, check->to_send, count, check->moved, check->stream);
  }
#endif
  if (is_directed(exchange))
    return mfab_fabric_try_send_records(check->fabric, to, check->to_send, count, check->moved,
                                        check->stream);
  return mfab_pbm_try_push_bulk(outbox, check->to_send, CHECK_RECORD_BYTES, count, check->moved,
                                check->stream);
}

static mfab_status_t queue_pop(check_t *check, const all_to_all_t *exchange) {
#if MAILFAB_HAS_CUDA
  if (check->on_gpu && exchange->traffic != TRAFFIC_BROADCAST) {
    mfab_pbm_view_t view;
    mfab_status_t status = mfab_subscription_attach(check->inbox, MFAB_RING_LAYOUT, &view);
    return status < 0
               ? status
               : check_pop_by_kernel(view, check->received, CHECK_RUN_RECORDS, check->moved, check->stream);
  }
#else
  (void)exchange;
#endif
  return mfab_pbm_try_pop_bulk(check->inbox, check->received, CHECK_RUN_RECORDS, check->moved, check->stream);
}

static int next_receiver(const check_t *check, const all_to_all_t *exchange) {
  return (check->rank + exchange->runs_left) % check->ranks;
}

static mfab_status_t push_some(check_t *check, all_to_all_t *exchange) {
  int to = next_receiver(check, exchange);
  uint64_t count = CHECK_RUN_RECORDS - exchange->pushed;
  check_write_records(check->to_send, count, record_pattern(exchange, check->rank, to, exchange->pushed));
  mfab_status_t status = queue_push(check, exchange, to, count);
  if (status >= 0)
    status = mfab_stream_finish(check->device, check->stream);
  if (status < 0)
    return status;
  exchange->pushed = (exchange->pushed + *check->moved) % CHECK_RUN_RECORDS;
  exchange->runs_left -= *check->moved == count;
  return MFAB_OK;
}

/* The first rank whose run is not all here, or -1. */
static int find_straggler(const check_t *check, const all_to_all_t *exchange) {
  for (int peer = 0; peer < check->ranks; peer++)
    if (peer != check->rank && exchange->heard[peer] < CHECK_RUN_RECORDS)
      return peer;
  return -1;
}

/* Two of the first three words name the sender. A record that names none counts against a rank that owes one.
 */
static void hear_record(check_t *check, all_to_all_t *exchange, const uint64_t *record) {
  uint64_t most = (record[0] & record[1]) | (record[2] & (record[0] | record[1]));
  int sender = (int)(most >> LINK_SENDER_SHIFT);
  if (sender >= check->ranks || sender == check->rank)
    sender = find_straggler(check, exchange);
  sender = sender < 0 ? check->rank : sender;
  link_pattern_t pattern = record_pattern(exchange, sender, check->rank, exchange->heard[sender]++);
  check_count_record(check, sender, exchange->traffic, record, pattern);
}

static mfab_status_t pop_some(check_t *check, all_to_all_t *exchange) {
  mfab_status_t status = queue_pop(check, exchange);
  if (status >= 0)
    status = mfab_stream_finish(check->device, check->stream);
  for (uint64_t i = 0; status >= 0 && i < *check->moved; i++)
    hear_record(check, exchange, check->received + i * LINK_RECORD_WORDS);
  return status;
}

static mfab_status_t exchange_runs(check_t *check, traffic_t traffic) {
  all_to_all_t exchange = {.traffic = traffic};
  exchange.runs_left = is_directed(&exchange) ? check->ranks - 1 : 1;
  for (double since_s = now_s();;) {
    mfab_status_t status = exchange.runs_left > 0 ? push_some(check, &exchange) : MFAB_OK;
    if (status >= 0)
      status = pop_some(check, &exchange);
    int straggler = find_straggler(check, &exchange);
    if (status >= 0 && straggler < 0 && exchange.runs_left == 0)
      return check_barrier(check);
    if (status >= 0)
      status = check_pause(check, since_s, straggler < 0 ? next_receiver(check, &exchange) : straggler,
                           traffic_name(traffic));
    if (status < 0)
      return status;
  }
}

mfab_status_t check_all_to_all(check_t *check) {
  bool any_gpu = false;
  for (int rank = 0; rank < check->ranks; rank++)
    any_gpu |= check->hosts[rank].on_gpu;
  mfab_status_t status = exchange_runs(check, TRAFFIC_BROADCAST);
  if (status >= 0 && any_gpu)
    status = exchange_runs(check, TRAFFIC_KERNEL_BROADCAST);
  return status >= 0 && any_gpu ? exchange_runs(check, TRAFFIC_KERNEL_RECORDS) : status;
}

static uint32_t round_focus(const check_t *check) {
  return 2 * check->ranks < TILES ? 2 * (uint32_t)check->ranks : TILES;
}

static link_pattern_t tile_pattern(uint32_t tile) {
  return (link_pattern_t){HOME, TRAFFIC_ROUND, (uint64_t)tile * TILE_BYTES / sizeof(uint64_t)};
}

/* Each rank scores the next rank's tiles. Those of one home are the best, in their own order. */
static mfab_status_t signal_round(check_t *check, mfab_rounds_t *rounds) {
  mfab_signal_t signal = {
      .producer = (uint32_t)((check->rank + 1) % check->ranks), .tiles = TILES, .observers = 1};
  for (int tile = 0; tile < TILES; tile++)
    signal.scores[tile] = signal.producer == HOME ? 0.9F - 0.01F * (float)tile : 0.1F;
  uint64_t pushed = 0;
  mfab_status_t status =
      mfab_pbm_try_push(mfab_rounds_signals(rounds), &signal, sizeof signal, &pushed, check->stream);
  return status < 0 ? status : mfab_round_close(rounds, pushed, 0, check->stream);
}

/* A wrong decision counts against the rank's link to itself. */
static mfab_status_t decide_and_hand_over(check_t *check, mfab_rounds_t *rounds) {
  const mfab_decision_t *decision = NULL;
  mfab_item_t items[TILES];
  uint32_t count = 0;
  mfab_status_t status = mfab_round_decide(rounds, &decision);
  if (status < 0)
    return status;
  bool is_right = decision->count == round_focus(check);
  for (uint32_t i = 0; i < decision->count && i < TILES; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    is_right &= choice->producer == HOME && choice->tile == i;
    if (choice->home == check->rank)
      items[count++] = (mfab_item_t){.tensor = {check->pooled + tile_pattern(choice->tile).first_word,
                                                {MFAB_DTYPE_UINT, 8, 1},
                                                1,
                                                {TILE_BYTES},
                                                {1}}};
  }
  check->findings[check->rank].checked[TRAFFIC_ROUND]++;
  check->findings[check->rank].wrong[TRAFFIC_ROUND] += !is_right;
  return count > 0 ? mfab_round_hand_over(rounds, items, count, NULL, check->stream) : MFAB_OK;
}

static mfab_status_t analyse_tile(check_t *check, const mfab_lease_t *lease) {
  mfab_status_t status =
      check_compare(check, lease->item.tensor.data, TILE_BYTES, tile_pattern(lease->item.tile));
  if (status >= 0)
    status = mfab_ftm_release(mfab_fabric_focus(check->fabric), lease, MFAB_NO_INSIGHT, check->stream);
  return status < 0 ? status : check_settle(check, lease->item.origin, TRAFFIC_ROUND, TILE_BYTES);
}

static mfab_status_t work_until_settled(check_t *check, mfab_rounds_t *rounds) {
  for (double since_s = now_s();;) {
    mfab_lease_t lease;
    mfab_status_t status = mfab_rounds_try_settle(rounds);
    if (status != MFAB_EMPTY)
      return status;
    status = mfab_ftm_try_pop(mfab_fabric_focus(check->fabric), &lease, check->stream);
    if (status == MFAB_OK)
      status = analyse_tile(check, &lease);
    else if (status == MFAB_EMPTY)
      status = check_pause(check, since_s, HOME, "the round's tiles");
    if (status < 0)
      return status;
  }
}

/* After an error, the fabric's close destroys the rounds. */
mfab_status_t check_round(check_t *check) {
  mfab_rounds_t *rounds = NULL;
  mfab_producer_t producer = {.id = (uint32_t)check->rank, .tiles = TILES};
  mfab_rounds_options_t options = {
      .size = sizeof options, .producers = &producer, .producer_count = 1, .focus = round_focus(check)};
  mfab_status_t status = mfab_rounds_create(check->fabric, &options, &rounds);
  if (status >= 0)
    status = check_fill(check, check->pooled, (size_t)TILES * TILE_BYTES, tile_pattern(0));
  if (status >= 0)
    status = signal_round(check, rounds);
  if (status >= 0)
    status = decide_and_hand_over(check, rounds);
  if (status >= 0)
    status = work_until_settled(check, rounds);
  return status < 0 ? status : mfab_rounds_destroy(rounds);
}
