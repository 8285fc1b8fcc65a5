/* Four ranks pose as two hosts, and rank 1 kills itself. So it has lent to, and borrowed from, one rank
 * directly and two through their hosts. */
#include "tests/fabric/tiles/rig.h"

#include <mailfab/detail/tile_loans.h>

#include <signal.h>
#include <stdlib.h>

enum { RANKS = 4, VICTIM = 1 };

static void die_with_loans_and_leases(void) {
  for (int rank = 0; rank < RANKS; rank++)
    for (uint32_t i = 0; rank != VICTIM && i < 2; i++)
      lend(rank, 2 * (uint32_t)rank + i, i);
  for (int i = 0; i < 2 * (RANKS - 1); i++) {
    mfab_lease_t lease = await_lease();
    if (lease.item.tag == 0)
      assert_ok(release(lease.id, 1));
  }
  job_barrier();
  job_barrier();
  mfab_add(&region_view.peers[0].tickets, MFAB_TICKET); /* as if within a lend, which leaves a gap */
  lend(0, SLOTS - 1, 0);
  job_progress_for(0.2); /* for the barrier's messages to leave */
  ck_assert_int_eq(raise(SIGKILL), 0);
}

static void survive(void) {
  mfab_lease_t none;
  lend(VICTIM, 0, 0); /* is released */
  lend(VICTIM, 1, 1); /* is held */
  mfab_lease_t lease = await_lease();
  job_barrier();
  await_ending(0, MFAB_OUTCOME_RELEASED, 1);
  lend(VICTIM, 2, 2); /* is never popped */
  job_barrier();
  job_flush();
  ck_assert(mfab_fabric_is_lost(job.fabric, VICTIM));
  await_ending(1, MFAB_OUTCOME_LOST, MFAB_NO_INSIGHT);
  await_ending(2, MFAB_OUTCOME_LOST, MFAB_NO_INSIGHT);
  assert_error(try_lend(&region_view, VICTIM, 0, job_bytes_item(region, 1, 0)), MFAB_ERR_PEER, "lost");
  assert_status(try_pop(&none), MFAB_EMPTY);
  job_expect_bytes(&lease.item, TILE_BYTES, 0);
  assert_status(release(lease.id, 0), MFAB_LOST);
  job_barrier();
}

START_TEST(a_death_ends_its_loans_once_and_the_survivors_go_on) {
  ck_assert_int_eq(setenv("MAILFAB_HOST_ID", mfab_launcher_rank() < 2 ? "left" : "right", 1), 0);
  rig_open((mfab_fabric_options_t){0});
  ck_assert(mfab_fabric_tolerates_loss(job.fabric) && job.ranks == RANKS);
  if (job.rank == VICTIM)
    die_with_loans_and_leases();
  survive();
  lend(job.next == VICTIM ? VICTIM + 1 : job.next, 1, 9);
  mfab_lease_t lease = await_lease();
  job_expect_bytes(&lease.item, TILE_BYTES, 9);
  assert_ok(release(lease.id, 0));
  await_ending(1, MFAB_OUTCOME_RELEASED, 0);
  rig_close();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("tile deaths");
  TCase *deaths = tcase_create("deaths");
  tcase_add_test(deaths, a_death_ends_its_loans_once_and_the_survivors_go_on);
  suite_add_tcase(suite, deaths);
  return suite;
}
