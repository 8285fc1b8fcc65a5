/* The input is a view of the job from rank 1, as rank 0 of four hears it. Rank 3 is absent. */
#include "tests/fuzz/fuzz.h"
#include "transport/group/group_state.h"

#include <stdlib.h>
#include <string.h>

enum { RANKS = 4, JOB = 7 };

static bool is_known[RANKS]; /* to the layers above */

static mfab_status_t send_nowhere(mfab_group_t *group, int peer, mfab_load_t load, const void *from,
                                  size_t bytes, mfab_transfer_t *transfer) {
  fuzz_require(!group->members[peer].lost && load == MFAB_LOAD_MESSAGE && from && bytes > 0);
  *transfer = (mfab_transfer_t){0};
  return MFAB_OK;
}

static void welcome(mfab_group_t *group, int rank) {
  fuzz_require(rank != group->rank);
}

static mfab_status_t close_nothing(mfab_group_t *group) {
  (void)group;
  return MFAB_OK;
}

static mfab_status_t forget(void *context, int rank) {
  (void)context;
  fuzz_require(is_known[rank]);
  is_known[rank] = false;
  return MFAB_OK;
}

static mfab_status_t meet(void *context, int rank) {
  (void)context;
  fuzz_require(!is_known[rank]);
  is_known[rank] = true;
  return MFAB_OK;
}

static mfab_group_t *found_job(void) {
  static const mfab_carrier_t carrier = {.send = send_nowhere, .close = close_nothing, .welcome = welcome};
  mfab_group_t *group = NULL;
  fuzz_require(mfab_group_open(NULL, NULL, 1, &group) == MFAB_OK);
  free(group->members);
  group->size = RANKS;
  group->carrier = &carrier;
  fuzz_require(mfab_group_make_members(group) == MFAB_OK && mfab_view_open(group, 1) == MFAB_OK);
  for (int rank = 0; rank < RANKS; rank++) {
    is_known[rank] = rank < RANKS - 1;
    if (is_known[rank])
      mfab_view_list_founder(group, rank, (uint64_t)rank + 1);
  }
  mfab_view_found(group, JOB);
  mfab_group_on_loss(group, forget, NULL);
  mfab_group_on_arrival(group, meet);
  return group;
}

/* The layers above hear of each loss and each arrival once, and in turn. */
mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  mfab_group_t *group = found_job();
  void *body = fuzz_copy(data, bytes);
  mfab_status_t status = mfab_view_hear(group, 1, body, bytes);
  for (int rank = 0; rank < RANKS; rank++)
    fuzz_require(is_known[rank] == !group->members[rank].lost);
  fuzz_require(mfab_group_is_member(group, 0));
  free(body);
  fuzz_require(mfab_group_close(group) == MFAB_OK);
  return status;
}

void fuzz_start(void) {
  const struct {
    uint64_t job;
    mfab_view_entry_t ranks[RANKS];
  } seed = {JOB,
            {{1, MFAB_STAGE_PRESENT, 0},
             {2, MFAB_STAGE_PRESENT, 0},
             {3, MFAB_STAGES, MFAB_RANK_EVICTED},
             {9, MFAB_STAGE_ENTERING, 0}}};
  fuzz_seed(&seed, sizeof seed);
}
