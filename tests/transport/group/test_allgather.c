/* The allgather under the collective calls, on a simulated network. A rank makes progress only within a call,
 * so one that has ended its last is as good as gone. */
#include "tests/transport/group/network.h"

#include <stdio.h>
#include <stdlib.h>

enum { CALLS = 3, MOST_RANKS = 80, MOST_TICKS = 20000, LONG_PART = MFAB_MOST_TREE_PART_BYTES + 1 };

typedef enum parts { EMPTY, SAME, DISTINCT, IN_RUNS, RAGGED, SOME_LONG, KINDS_OF_PARTS } parts_t;

typedef struct program {
  int ended; /* calls */
  bool in_call;
  uint64_t rests_until;
  const char *step;
  mfab_status_t status;
  uint8_t *part;
} program_t;

static struct {
  int calls;
  parts_t parts;
  uint32_t most_rest;
  bool chats; /* each rank sends a few other messages before each call */
  program_t *programs;
  uint32_t sent[CALLS][MOST_RANKS][MOST_RANKS]; /* before that call */
  uint32_t heard[MOST_RANKS][MOST_RANKS];
  int by_result; /* calls that went flat with the result in hand */
  int by_parts;
} job;

static size_t write_part(uint8_t *part, int rank, int call) {
  const size_t lengths[] = {0, 24, 8, 3, (size_t)rank % 13, rank % 5 == 4 ? LONG_PART : 1};
  uint64_t state = (uint64_t)(job.parts == SAME ? 0 : job.parts == IN_RUNS ? rank / 7 : rank) * CALLS + call;
  uint64_t value = test_random(&state);
  for (size_t i = 0; i < lengths[job.parts]; i++)
    part[i] = (uint8_t)(value >> i % 8 * 8);
  return lengths[job.parts];
}

static mfab_status_t hear_chat(void *context, int peer, const void *body, size_t bytes) {
  (void)body;
  (void)bytes;
  job.heard[peer][mfab_group_rank(context)]++;
  return MFAB_OK;
}

/* With seed 0 all begin at once, and each message takes one tick. */
static void open_job(int ranks, bool heals, uint64_t seed, int calls, parts_t parts) {
  memset(&job, 0, sizeof job);
  network_open(ranks, heals, seed, 1 + seed % 7);
  job.calls = calls;
  job.parts = parts;
  job.most_rest = seed % 3 == 1 ? 40 : 1;
  job.programs = calloc((size_t)ranks, sizeof *job.programs);
  ck_assert_ptr_nonnull(job.programs);
  for (int rank = 0; rank < ranks; rank++) {
    job.programs[rank] = (program_t){
        .rests_until = network_random(job.most_rest), .step = "to meet", .part = malloc(LONG_PART)};
    ck_assert_ptr_nonnull(job.programs[rank].part);
    mfab_group_listen(network.nodes[rank].group, MFAB_MESSAGE_ROUTE, hear_chat, network.nodes[rank].group);
  }
}

static void close_job(void) {
  for (int rank = 0; rank < network.ranks; rank++)
    free(job.programs[rank].part);
  free(job.programs);
  network_close();
}

static mfab_status_t begin_call(int rank) {
  program_t *program = &job.programs[rank];
  mfab_group_t *group = network.nodes[rank].group;
  for (uint32_t i = job.chats ? network_random(4) : 0; i > 0; i--) {
    int peer = (int)network_random((uint32_t)network.ranks);
    assert_ok(mfab_group_send(group, peer, MFAB_MESSAGE_ROUTE, NULL, 0));
    for (int call = program->ended; call < CALLS; call++)
      job.sent[call][rank][peer]++;
  }
  program->in_call = true;
  size_t bytes = write_part(program->part, rank, program->ended);
  return mfab_allgather_begin(group, (mfab_part_t){program->part, bytes}, program->step);
}

static void check_call(int rank, int call) {
  static uint8_t right[LONG_PART];
  for (int peer = 0; peer < network.ranks; peer++) {
    mfab_part_t part = mfab_allgather_part(network.nodes[rank].group, peer);
    size_t bytes = write_part(right, peer, call);
    bool has_begun = job.programs[peer].ended + job.programs[peer].in_call > call;
    if (part.data ? !has_begun || part.bytes != bytes || memcmp(part.data, right, bytes) != 0
                  : !network.nodes[peer].died)
      ck_abort_msg("rank %d has a wrong part of rank %d in call %d", rank, peer, call);
    if (job.chats && !network.nodes[peer].died && job.heard[peer][rank] < job.sent[call][peer][rank])
      ck_abort_msg("rank %d ended call %d before an earlier message of rank %d", rank, call, peer);
  }
}

static bool is_running(int rank) {
  return !network.nodes[rank].died && job.programs[rank].ended < job.calls && job.programs[rank].status >= 0;
}

static void take_turn(int rank) {
  program_t *program = &job.programs[rank];
  mfab_group_t *group = network.nodes[rank].group;
  program->status = program->in_call ? mfab_group_progress(group) : begin_call(rank);
  mfab_allgather_phase_t phase = group->allgather.phase;
  uint64_t sent = network.nodes[rank].sent;
  if (program->status >= 0)
    program->status = mfab_allgather_advance(group);
  if (program->status != MFAB_OK || network.nodes[rank].died)
    return;
  job.by_parts += phase == MFAB_AWAITS_FLAT_PARTS;
  job.by_result +=
      phase < MFAB_AWAITS_FLAT_PARTS && network.nodes[rank].sent > sent + MFAB_ALLGATHER_FAN_OUT + 1;
  check_call(rank, program->ended);
  mfab_allgather_end(group);
  program->ended++;
  program->in_call = false;
  program->rests_until = network.tick + network_random(job.most_rest);
}

/* False once every rank has ended, failed or died. */
static bool tick(void) {
  bool any = false;
  for (int rank = 0; rank < network.ranks; rank++) {
    any |= is_running(rank);
    if (is_running(rank) && network.tick >= job.programs[rank].rests_until)
      take_turn(rank);
  }
  ck_assert_msg(++network.tick < MOST_TICKS, "the job hangs");
  return any;
}

static void finish_job(void) {
  while (tick())
    ;
  for (int rank = 0; rank < network.ranks; rank++)
    if (!network.nodes[rank].died && job.programs[rank].ended != job.calls)
      ck_abort_msg("rank %d failed: %s", rank, mfab_last_error());
}

typedef struct traffic {
  uint64_t messages;
  uint64_t most_sent;
  uint64_t most_received;
  uint64_t hops;
} traffic_t;

static traffic_t measure(int ranks, parts_t parts) {
  open_job(ranks, false, 0, 1, parts);
  finish_job();
  traffic_t traffic = {.hops = network.tick - 3};
  for (const node_t *node = network.nodes; node < network.nodes + ranks; node++) {
    traffic.messages += node->sent;
    traffic.most_sent = node->sent > traffic.most_sent ? node->sent : traffic.most_sent;
    traffic.most_received = node->received > traffic.most_received ? node->received : traffic.most_received;
  }
  close_job();
  return traffic;
}

START_TEST(a_few_ranks_take_one_hop) {
  traffic_t traffic = measure(_i, DISTINCT);
  ck_assert_uint_eq(traffic.messages, (uint64_t)_i * (_i - 1));
  ck_assert_uint_eq(traffic.hops, 1);
}
END_TEST

START_TEST(more_ranks_send_four_messages_each) {
  for (int ranks = MFAB_MOST_FLAT_RANKS + 1; ranks <= MOST_RANKS; ranks++) {
    traffic_t traffic = measure(ranks, (parts_t)_i);
    ck_assert_uint_eq(traffic.messages, 4 * ((uint64_t)ranks - 1));
    ck_assert_uint_le(traffic.most_sent, 2 * (MFAB_ALLGATHER_FAN_OUT + 1));
  }
}
END_TEST

/* tests/scale/measure.py reads these lines. */
START_TEST(a_barrier_costs_no_rank_more_in_a_larger_job) {
  const char *most = getenv("MAILFAB_TEST_RANKS");
  for (int ranks = 4; ranks <= (most ? strtol(most, NULL, 10) : 256); ranks *= 2) {
    traffic_t traffic = measure(ranks, EMPTY);
    printf("simulated barrier: ranks %d messages %d bytes %d hops %d\n", ranks, (int)traffic.messages,
           (int)traffic.most_received, (int)traffic.hops);
    size_t longest = sizeof(mfab_wire_header_t) + sizeof(mfab_wire_gather_t) + sizeof(mfab_wire_run_t);
    ck_assert_uint_le(traffic.most_received, longest * 2 * (MFAB_ALLGATHER_FAN_OUT + 1));
    ck_assert_uint_le(traffic.hops, 16);
  }
}
END_TEST

/* 20 ranks make a root, ranks with children, and leaves under both. */
START_TEST(a_rank_may_die_at_each_of_its_messages) {
  enum { RANKS = 20 };
  int by_result = 0;
  int by_parts = 0;
  for (int victim = 0; victim < RANKS; victim++) {
    bool died = true;
    for (uint64_t at = 1; died; at++) {
      open_job(RANKS, _i, at * RANKS + (uint64_t)victim, 2, DISTINCT);
      job.chats = at % 2;
      network.nodes[victim].dies_at = at;
      finish_job();
      died = network.nodes[victim].died;
      by_result += job.by_result;
      by_parts += job.by_parts;
      close_job();
    }
  }
  ck_assert(by_result > 0 && by_parts > 0);
}
END_TEST

/* Something befalls a rank that is within a call. */
static void strike(bool heals, int *kills, bool *has_guest) {
  int rank = (int)network_random((uint32_t)network.ranks);
  uint32_t kind = network_random(4);
  if (!is_running(rank) || !job.programs[rank].in_call)
    return;
  if (kind == 0 && (*kills)++ < 3) {
    network_kill(rank);
  } else if (kind == 1 && (*kills)++ < 3) {
    network.nodes[rank].dies_at = network.nodes[rank].sent + 1 + network_random((uint32_t)network.ranks);
  } else if (kind == 2 && heals && !*has_guest) {
    *has_guest = true;
    network_let_guest_in(rank);
    assert_ok(mfab_group_progress(network.nodes[rank].group));
  } else if (kind == 3) {
    mfab_allgather_leave_tree(network.nodes[rank].group);
  }
}

START_TEST(survivors_end_with_each_others_parts_whatever_strikes) {
  const char *seeds = getenv("MAILFAB_TEST_SEEDS");
  for (uint64_t seed = 1; seed <= (seeds ? strtoull(seeds, NULL, 10) : 300); seed++) {
    uint64_t state = seed;
    int ranks = 4 + (int)(test_random(&state) % (seed % 16 ? 24 : MOST_RANKS - 4));
    open_job(ranks, _i, seed, CALLS, (parts_t)(test_random(&state) % KINDS_OF_PARTS));
    job.chats = true;
    int kills = 0;
    bool has_guest = false;
    for (uint32_t rarity = 1 + network_random(60); tick();)
      if (network_random(rarity) == 0)
        strike(_i, &kills, &has_guest);
    finish_job();
    close_job();
  }
}
END_TEST

START_TEST(the_tree_serves_again_after_a_death) {
  enum { RANKS = 30 };
  open_job(RANKS, _i, 1, 2, DISTINCT);
  network_kill(0);
  finish_job();
  uint64_t messages[2] = {0, 0};
  for (int i = 0; i < 2; i++) { /* the first may have to fence the news of the death */
    for (int rank = 1; rank < RANKS; rank++)
      job.programs[rank].ended = 1;
    finish_job();
    for (int rank = 0; rank < RANKS; rank++)
      messages[i] += network.nodes[rank].sent;
  }
  ck_assert_uint_eq(messages[1] - messages[0], 4 * (RANKS - 2));
  close_job();
}
END_TEST

START_TEST(once_one_rank_has_waited_long_all_know_who_is_missing) {
  enum { RANKS = 20 };
  open_job(RANKS, false, (uint64_t)_i + 1, 1, SAME);
  job.programs[_i].rests_until = 400;
  while (network.tick < 400) {
    if (network.tick == 200)
      mfab_allgather_leave_tree(network.nodes[(_i + 7) % RANKS].group);
    ck_assert(tick());
  }
  for (int rank = 0; rank < RANKS; rank++)
    ck_assert(rank == _i || mfab_allgather_awaited(network.nodes[rank].group) == _i);
  finish_job();
  close_job();
}
END_TEST

START_TEST(another_call_is_an_error_on_every_rank) {
  enum { RANKS = 20 };
  open_job(RANKS, false, (uint64_t)_i + 1, 1, EMPTY);
  job.programs[_i].step = "to part";
  while (tick())
    ;
  for (int rank = 0; rank < RANKS; rank++)
    assert_error(job.programs[rank].status, MFAB_ERR_PEER, "in another collective call");
  close_job();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("allgather");
  TCase *counts = tcase_create("counts");
  TCase *faults = tcase_create("faults");
  tcase_add_loop_test(counts, a_few_ranks_take_one_hop, 2, MFAB_MOST_FLAT_RANKS + 1);
  tcase_add_loop_test(counts, more_ranks_send_four_messages_each, EMPTY, SOME_LONG);
  tcase_add_test(counts, a_barrier_costs_no_rank_more_in_a_larger_job);
  tcase_add_loop_test(faults, a_rank_may_die_at_each_of_its_messages, 0, 2);
  tcase_add_loop_test(faults, survivors_end_with_each_others_parts_whatever_strikes, 0, 2);
  tcase_add_loop_test(faults, the_tree_serves_again_after_a_death, 0, 2);
  tcase_add_loop_test(faults, once_one_rank_has_waited_long_all_know_who_is_missing, 0, 20);
  tcase_add_loop_test(faults, another_call_is_an_error_on_every_rank, 0, 20);
  suite_add_tcase(suite, counts);
  suite_add_tcase(suite, faults);
  return suite;
}
