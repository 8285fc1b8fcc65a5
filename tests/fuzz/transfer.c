/* The input is the decider's state, as a newcomer gets it. */
#include "consensus/decide/transfer.h"
#include "consensus/vote/voter.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

enum { RANKS = 3, NEWCOMER = 2 };

static uint32_t no_cost(const void *context, uint32_t from, uint32_t to) {
  (void)context, (void)from, (void)to;
  return 0;
}

static mfab_terms_t terms = {.ranks = RANKS, .slots = 16, .focus = 4, .max_tiles = 64, .link_cost = no_cost};

static mfab_status_t discard(void *context, uint32_t peer, mfab_post_t post, const mfab_ballot_t *ballot) {
  (void)context, (void)post, (void)ballot;
  fuzz_require(peer < RANKS);
  return MFAB_OK;
}

/* No mutation keeps the checksum, so each input gets a new one. A voter that is made of it then decides
 * alone. */
mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  void *state = fuzz_copy(data, bytes);
  if (bytes >= sizeof(mfab_transfer_head_t))
    mfab_transfer_seal(state, bytes);
  mfab_voter_t *voter = NULL;
  mfab_status_t status = mfab_voter_restore(&terms, NEWCOMER, discard, NULL, 0, state, bytes, &voter);
  free(state);
  if (status != MFAB_OK)
    return status;
  for (uint32_t rank = 0; rank < NEWCOMER; rank++)
    mfab_voter_lose(voter, rank, 1);
  fuzz_require(mfab_voter_regroup(voter, 1) == MFAB_OK);
  fuzz_require(mfab_voter_cast(voter, MFAB_MOTION_ROUND, 0, (mfab_list_t){0}) == MFAB_OK);
  fuzz_require(mfab_voter_take(voter) != MFAB_EMPTY);
  mfab_voter_destroy(voter);
  return MFAB_OK;
}

void fuzz_start(void) {
  const mfab_holding_t holdings[] = {{.producer = 1, .tiles = 9},
                                     {.producer = 7, .tiles = 3, .home = NEWCOMER}};
  mfab_config_t *config = NULL;
  mfab_decider_t decider;
  void *state = NULL;
  size_t bytes = 0;
  fuzz_require(mfab_terms_weigh(&terms, 2, NULL) == MFAB_OK);
  fuzz_require(mfab_config_create(&terms, holdings, 2, &config) == MFAB_OK);
  fuzz_require(mfab_decider_init(&decider, config) == MFAB_OK);
  decider.seats.newcomer = NEWCOMER;
  fuzz_require(mfab_transfer_write(&decider, 1, 1, &state, &bytes) == MFAB_OK);
  fuzz_seed(state, bytes);
  free(state);
  mfab_decider_free(&decider);
  mfab_config_destroy(config);
}
