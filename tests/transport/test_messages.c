/* The group's messages, by MPI and through rings. Ranks 0 and 1 are neighbours, and rank 2 is far from both.
 */
#include "tests/transport/job.h"
#include "transport/group/group_state.h"

#include <stdlib.h>

enum { RANKS = 3, LONGEST = (1 << 20) + 5 };

static mfab_group_t *group;
static int rank;
static uint64_t heard[RANKS];
static uint8_t pattern[LONGEST + 256];

/* Around the limits of a piece and of a ring, and then at random. */
static size_t length_of(uint64_t number) {
  static const size_t edges[] = {0,
                                 1,
                                 MFAB_EAGER_BYTES,
                                 MFAB_EAGER_BYTES + 1,
                                 2 * MFAB_EAGER_BYTES - 24,
                                 MFAB_MOST_CUT_BYTES,
                                 MFAB_MOST_CUT_BYTES + 1,
                                 (512 << 10) - 16,
                                 512 << 10,
                                 LONGEST};
  return number < sizeof edges / sizeof *edges ? edges[number] : test_random(&number) % 3000;
}

static mfab_status_t hear(void *context, int peer, const void *body, size_t bytes) {
  (void)context;
  uint64_t number = heard[peer]++;
  if (bytes != length_of(number) || memcmp(body, pattern + number % 256, bytes) != 0)
    return mfab_fail(MFAB_ERR_STATE, "message %llu from rank %d is wrong", (unsigned long long)number, peer);
  return MFAB_OK;
}

static void open_group(void) {
  for (size_t i = 0; i < sizeof pattern; i++)
    pattern[i] = job_byte(1, i);
  memset(heard, 0, sizeof heard);
  assert_ok(mfab_group_open(NULL, NULL, 20, &group));
  rank = mfab_group_rank(group);
  mfab_group_listen(group, MFAB_MESSAGE_BALLOT, hear, NULL);
}

static void meet_neighbours(void) {
  assert_ok(mfab_group_meet_neighbours(group, (bool[RANKS]){rank == 1, rank == 0, false}));
  for (int peer = 0; peer < RANKS; peer++) {
    const mfab_member_t *member = &group->members[peer];
    ck_assert(!member->writer.ring == (rank + peer != 1) && !member->reader.ring == !member->writer.ring);
  }
}

static void send_all(uint64_t first, uint64_t end) {
  for (uint64_t number = first; number < end; number++)
    for (int peer = 0; peer < RANKS; peer++)
      if (mfab_group_send(group, peer, MFAB_MESSAGE_BALLOT, pattern + number % 256, length_of(number)) < 0)
        ck_abort_msg("%s", mfab_last_error());
}

START_TEST(messages_of_every_length_keep_their_order_across_the_change) {
  enum { MESSAGES = 2000 };
  uint64_t by_mpi = _i ? 100 : 0;
  send_all(0, by_mpi);
  meet_neighbours();
  send_all(by_mpi, MESSAGES);
  assert_ok(mfab_group_agree(group, MFAB_OK, "to end"));
  for (int peer = 0; peer < RANKS; peer++)
    ck_assert_uint_eq(heard[peer], MESSAGES);
  assert_ok(mfab_group_close(group));
}
END_TEST

START_TEST(an_abort_passes_a_full_ring) {
  meet_neighbours();
  ck_assert_int_eq(MPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
  if (rank == 0) {
    assert_ok(mfab_group_send(group, 1, MFAB_MESSAGE_BALLOT, pattern, LONGEST));
    mfab_group_abort(group, mfab_fail(MFAB_ERR_STATE, "rank 0 gives up"));
    assert_ok(mfab_group_close(group));
  }
  ck_assert_int_eq(MPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
  if (rank > 0) {
    assert_error(mfab_group_agree(group, MFAB_OK, "to end"), MFAB_ERR_PEER, "rank 0 gives up");
    assert_ok(mfab_group_close(group));
  }
}
END_TEST

START_TEST(an_agreement_gives_the_lowest_ranks_error) {
  meet_neighbours();
  mfab_status_t own = rank == 0 ? MFAB_FULL : mfab_fail(-rank, "cause %d", rank);
  assert_error(mfab_group_agree(group, own, "to differ"), -1, "rank 1: cause 1");
  assert_status(mfab_group_agree(group, mfab_fail(MFAB_ERR_LIMIT, "one cause"), "to concur"), MFAB_ERR_LIMIT);
  ck_assert_str_eq(mfab_last_error(), "one cause");
  assert_ok(mfab_group_close(group));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("messages");
  TCase *tests = tcase_create("messages");
  job_start_mpi();
  tcase_add_checked_fixture(tests, open_group, NULL);
  tcase_add_loop_test(tests, messages_of_every_length_keep_their_order_across_the_change, 0, 2);
  tcase_add_test(tests, an_agreement_gives_the_lowest_ranks_error);
  tcase_add_test(tests, an_abort_passes_a_full_ring);
  suite_add_tcase(suite, tests);
  return suite;
}
