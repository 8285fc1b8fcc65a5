#include "tests/transport/conformance.h"

enum { BROADCAST, DIRECTED, WAYS };
enum { MOST_RANKS = 4, BURST = 37, MOST_WORDS = 32 };

/* The records that this rank has sent and checked so far. */
typedef struct flow {
  uint64_t broadcast;
  uint64_t directed[MOST_RANKS];
  uint64_t heard[WAYS][MOST_RANKS];
  uint64_t popped;
  uint64_t received_before;
} flow_t;

static size_t record_words(void) {
  return conformance_options.record_bytes / sizeof(uint64_t);
}

static flow_t begin_flow(void) {
  flow_t flow = {.received_before = job_traffic().records_received};
  job_barrier();
  return flow;
}

static void write_record(uint64_t *record, uint64_t way, int from, int to, uint64_t sequence) {
  uint64_t state = sequence << 16 | (uint64_t)from << 8 | (uint64_t)(way == DIRECTED ? to + 1 : 0);
  record[0] = way;
  record[1] = (uint64_t)from;
  for (size_t word = 2; word < record_words(); word++)
    record[word] = test_random(&state);
}

/* Offers the next burst of the first `total` records. False if none was taken. */
static bool offer(uint64_t way, int to, uint64_t *sent, uint64_t total) {
  _Alignas(16) uint64_t records[BURST * MOST_WORDS];
  uint64_t count = total - *sent < BURST ? total - *sent : BURST;
  uint64_t taken = 0;
  if (count == 0)
    return false;
  for (uint64_t i = 0; i < count; i++)
    write_record(records + i * record_words(), way, job.rank, to, *sent + i);
  mfab_status_t status =
      way == DIRECTED ? mfab_fabric_try_send_records(job.fabric, to, records, count, &taken, job.stream)
                      : mfab_pbm_try_push_bulk(mfab_fabric_outbox(job.fabric), records,
                                               conformance_options.record_bytes, count, &taken, job.stream);
  assert_status(status, taken == count ? MFAB_OK : MFAB_FULL);
  assert_ok(mfab_stream_finish(job.device, job.stream));
  *sent += taken;
  return taken > 0;
}

static void drain(flow_t *flow) {
  _Alignas(16) uint64_t records[BURST * MOST_WORDS];
  uint64_t expected[MOST_WORDS];
  uint64_t popped = 0;
  if (job_traffic().records_received <= flow->received_before + flow->popped)
    return;
  assert_ok(mfab_pbm_try_pop_bulk(conformance_inbox, records, BURST, &popped, job.stream));
  for (const uint64_t *record = records; record < records + popped * record_words();
       record += record_words()) {
    uint64_t way = record[0] % WAYS;
    int from = (int)(record[1] % MOST_RANKS);
    write_record(expected, way, from, job.rank, flow->heard[way][from]++);
    if (memcmp(record, expected, conformance_options.record_bytes) != 0)
      ck_abort_msg("a record from rank %d is damaged or out of order", from);
  }
  flow->popped += popped;
}

static void expect_nothing_more(const flow_t *flow) {
  job_flush();
  job_barrier();
  ck_assert_uint_eq(job_traffic().records_received, flow->received_before + flow->popped);
}

/* Every rank broadcasts, and sends to every rank, itself too. */
static void exchange(uint64_t broadcasts, uint64_t directed) {
  flow_t flow = begin_flow();
  uint64_t ranks = (uint64_t)job.ranks;
  uint64_t sent_before = job_traffic().records_sent;
  bool sending = true;
  for (double start_s = job_now_s(); sending || flow.popped < broadcasts * (ranks - 1) + directed * ranks;) {
    offer(BROADCAST, 0, &flow.broadcast, broadcasts);
    sending = flow.broadcast < broadcasts;
    for (int to = 0; to < job.ranks; to++) {
      offer(DIRECTED, to, &flow.directed[to], directed);
      sending |= flow.directed[to] < directed;
    }
    job_poll(start_s);
    drain(&flow);
  }
  expect_nothing_more(&flow);
  for (int from = 0; from < job.ranks; from++) {
    ck_assert_uint_eq(flow.heard[BROADCAST][from], from == job.rank ? 0 : broadcasts);
    ck_assert_uint_eq(flow.heard[DIRECTED][from], directed);
  }
  ck_assert_uint_eq(job_traffic().records_sent - sent_before, flow.popped);
}

/* Ranks that take turns on a GPU pay milliseconds for each step. */
static uint64_t scaled(uint64_t records) {
  return test_backend == MFAB_BACKEND_CPU ? 20 * records : records;
}

START_TEST(broadcast_and_directed_records_arrive_in_order) {
  exchange(scaled(300), scaled(200));
}
END_TEST

START_TEST(all_to_all_passes_through_mailboxes_of_two) {
  exchange(scaled(9), scaled(7));
}
END_TEST

/* Rank 0 sends to the last rank, which reads nothing until every buffer between them is full. */
START_TEST(a_slow_receiver_holds_its_sender_back_and_loses_nothing) {
  uint64_t way = job.ranks > 1 ? (uint64_t)_i : DIRECTED;
  uint64_t mailbox = conformance_options.mailbox_records;
  uint64_t room = mailbox * (way == BROADCAST ? 2 : 1) +
                  conformance_options.lane_bytes / conformance_options.record_bytes;
  uint64_t total = job.rank == 0 ? 2 * room : 0;
  uint64_t sent = 0;
  int slow = job.ranks - 1;
  flow_t flow = begin_flow();
  double start_s = job_now_s();
  for (int turns_when_full = 0; turns_when_full < 20;) {
    while (offer(way, slow, &sent, total))
      job_poll(start_s);
    if (job.rank != slow)
      drain(&flow);
    turns_when_full += job_share(slow, job_traffic().records_received - flow.received_before) >= mailbox;
  }
  ck_assert_uint_le(sent, room);
  if (job.rank == slow)
    ck_assert_uint_eq(job_traffic().records_received - flow.received_before, mailbox);
  bool receives = job.rank == slow || (way == BROADCAST && job.rank != 0);
  while (sent < total || (receives && flow.popped < 2 * room)) {
    offer(way, slow, &sent, total);
    job_poll(start_s);
    drain(&flow);
  }
  expect_nothing_more(&flow);
}
END_TEST

START_TEST(bad_sends_are_refused) {
  uint64_t record[MOST_WORDS] = {0};
  uint64_t sent = 0;
  assert_error(mfab_fabric_try_send_records(job.fabric, job.ranks, record, 1, &sent, job.stream),
               MFAB_ERR_ARGUMENT, "there is no rank");
  assert_error(mfab_fabric_try_send_records(job.fabric, 0, record, 0, &sent, job.stream), MFAB_ERR_ARGUMENT,
               "count");
  assert_error(mfab_fabric_try_send_records(job.fabric, 0, NULL, 1, &sent, job.stream), MFAB_ERR_ARGUMENT,
               "null");
}
END_TEST

void add_record_tests(TCase *roomy, TCase *tight) {
  tcase_add_test(roomy, bad_sends_are_refused);
  tcase_add_test(roomy, broadcast_and_directed_records_arrive_in_order);
  tcase_add_loop_test(roomy, a_slow_receiver_holds_its_sender_back_and_loses_nothing, BROADCAST, WAYS);
  tcase_add_test(tight, all_to_all_passes_through_mailboxes_of_two);
}
