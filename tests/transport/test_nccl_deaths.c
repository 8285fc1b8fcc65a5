/* Ranks die while every nccl link is busy, on simulated GPUs and a mock NCCL. Five ranks start, and two kill
 * themselves. */
#include "tests/transport/job.h"
#include "tests/transport/simulated_gpus.h"

#include <signal.h>

enum { RANKS = 5, EACH = 200, BYTES = 20000, IN_FLIGHT = 8 };

/* After how many tensors heard a rank dies; 0 for a survivor. The first is the communicator's root. */
static const uint32_t dies_after[RANKS] = {100, 0, 0, 250, 0};

static bool is_finished(const uint32_t *sent, const uint32_t *heard) {
  for (int peer = 0; peer < RANKS; peer++)
    if (dies_after[peer] ? !mfab_fabric_is_lost(job.fabric, peer)
                         : peer != job.rank && (sent[peer] < EACH || heard[peer] < EACH))
      return false;
  return true;
}

static void send_one_to_each(void *block, uint32_t *sent) {
  for (int peer = 0; peer < RANKS; peer++) {
    if (peer == job.rank || sent[peer] == EACH || mfab_fabric_is_lost(job.fabric, peer))
      continue;
    uint32_t taken = 0;
    mfab_item_t item = job_bytes_item(block, BYTES - sent[peer], (uint64_t)job.rank);
    mfab_status_t status = mfab_fabric_try_send_tensors(job.fabric, peer, &item, 1, NULL, &taken, job.stream);
    ck_assert_msg(status >= 0 || mfab_fabric_is_lost(job.fabric, peer), "%s", mfab_last_error());
    sent[peer] += taken;
  }
}

START_TEST(the_survivors_tensors_arrive_once_in_order_and_whole) {
  uint32_t sent[RANKS] = {0};
  uint32_t heard[RANKS] = {0};
  uint32_t heard_in_all = 0;
  simulated_machine = MACHINE_NO_PEER_ACCESS;
  job_open((mfab_fabric_options_t){.focus_capacity = IN_FLIGHT});
  ck_assert(mfab_fabric_tolerates_loss(job.fabric) && job.ranks == RANKS);
  ck_assert_int_eq(job_link(job.rank, job.next).kind, MFAB_LINK_NCCL);
  void *block = job_alloc(MFAB_MEMORY_DEVICE, BYTES);
  job_fill(block, BYTES, (uint64_t)job.rank);
  for (double moved_s = job_now_s(); !is_finished(sent, heard); job_poll(moved_s)) {
    send_one_to_each(block, sent);
    mfab_lease_t lease;
    if (mfab_ftm_try_pop(job.focus, &lease, job.stream) != MFAB_OK)
      continue;
    job_expect_bytes(&lease.item, BYTES - heard[lease.item.origin]++, (uint64_t)lease.item.origin);
    ck_assert_int_ge(mfab_ftm_release(job.focus, &lease, MFAB_NO_INSIGHT, job.stream), 0);
    moved_s = job_now_s();
    if (++heard_in_all == dies_after[job.rank])
      ck_assert_int_eq(raise(SIGKILL), 0);
  }
  job_flush();
  job_barrier();
  job_free(MFAB_MEMORY_DEVICE, block);
  job_close();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("nccl deaths");
  TCase *deaths = tcase_create("deaths");
  tcase_add_test(deaths, the_survivors_tensors_arrive_once_in_order_and_whole);
  suite_add_tcase(suite, deaths);
  return suite;
}
