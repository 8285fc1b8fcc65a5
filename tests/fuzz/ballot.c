/* The input is a ballot. One that passes is merged at the root, and taken as a tally by a leaf. */
#include "consensus/vote/voter.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

enum { RANKS = 3, FOCUS = 4, TILES = 8, MOST_TILES = 20, MOST_BYTES = 1024 };

static mfab_config_t *config;

static uint32_t link_cost(const void *context, uint32_t from, uint32_t to) {
  (void)context;
  return from != to;
}

static mfab_status_t discard(void *context, uint32_t peer, mfab_post_t post, const mfab_ballot_t *ballot) {
  (void)context;
  (void)post;
  fuzz_require(peer < RANKS && ballot->head.candidates <= FOCUS &&
               ballot->head.entries <= mfab_ballot_most_entries(config));
  return MFAB_OK;
}

static void check_decision(const mfab_decider_t *decider) {
  const mfab_config_t *coming = decider->reconfigurer.coming;
  for (uint32_t i = 0; coming && i < coming->producers; i++)
    fuzz_require(coming->holdings[i].home < RANKS && coming->holdings[i].tiles <= MOST_TILES);
  fuzz_require(decider->decision.count <= FOCUS);
  for (uint32_t i = 0; i < decider->decision.count; i++) {
    const mfab_choice_t *choice = &decider->choices[i];
    fuzz_require(mfab_config_knows(config, choice->producer) && choice->tile < TILES);
    fuzz_require(choice->home == (int)mfab_config_holding(config, choice->producer)->home);
    fuzz_require(choice->rank >= -1 && choice->rank < RANKS && choice->score >= 0);
  }
}

/* Gives the ballot the history that the voter expects, which no fuzzer could guess. */
static mfab_status_t vote(mfab_voter_t *voter, uint32_t rank, mfab_ballot_t ballot) {
  uint64_t body[MOST_BYTES / sizeof(uint64_t)];
  const mfab_decider_t *decider = mfab_voter_decider(voter);
  mfab_voter_count(voter);
  ballot.head.digest = decider->digest;
  ballot.head.floor_turn = (uint16_t)decider->selector.rules.floor_turn;
  mfab_status_t status = mfab_voter_cast(voter, ballot.head.motion, 0, (mfab_list_t){0});
  /* The root's second child sends the same ledger, and no tiles. */
  for (uint32_t peer = rank == 0; status == MFAB_OK && peer < (rank == 0 ? RANKS : 1); peer++) {
    mfab_ballot_encode(&ballot, body);
    status = mfab_voter_receive(voter, peer, rank == 0 ? MFAB_POST_BALLOT : MFAB_POST_TALLY, body,
                                mfab_ballot_bytes(&ballot));
    ballot.head.candidates = 0;
  }
  if (status == MFAB_OK && (status = mfab_voter_take(voter)) == MFAB_OK)
    check_decision(decider);
  return status;
}

/* The first step has no ledger, so that there are tiles for the second to account for. */
static mfab_status_t vote_twice(uint32_t rank, mfab_ballot_t ballot) {
  mfab_voter_t *voter = NULL;
  mfab_ballot_t first = ballot;
  first.head.entries = 0;
  first.head.proposes = 0;
  ballot.head.step++;
  fuzz_require(mfab_voter_create(config, rank, discard, NULL, &voter) == MFAB_OK);
  mfab_status_t status = vote(voter, rank, first);
  if (status == MFAB_OK)
    status = vote(voter, rank, ballot);
  mfab_voter_destroy(voter);
  return status;
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  uint8_t again[MOST_BYTES];
  void *body = fuzz_copy(data, bytes);
  mfab_ballot_t ballot;
  mfab_status_t status = mfab_ballot_parse(config, 1, body, bytes, &ballot);
  if (status == MFAB_OK && bytes > MOST_BYTES) { /* only a proposal can be so long */
    fuzz_require(ballot.head.proposes);
    status = MFAB_ERR_LIMIT;
  }
  if (status == MFAB_OK) {
    mfab_ballot_encode(&ballot, again);
    fuzz_require(memcmp(again, data, bytes) == 0);
    status = vote_twice(1, ballot);
  }
  if (status == MFAB_OK)
    status = vote_twice(0, ballot);
  free(body);
  return status;
}

static void seed(mfab_motion_t motion, uint32_t candidates, uint32_t first_entry, uint32_t entries,
                 const mfab_packed_proposal_t *proposal) {
  uint64_t keys[FOCUS];
  for (uint32_t i = 0; i < FOCUS; i++)
    keys[i] = mfab_key(i ? MFAB_CLASS_SCORE : MFAB_CLASS_REVISIT, MFAB_SCORE_ONE / 2 - i, i % 2, i);
  const mfab_entry_t ledger[] = {{mfab_entry_key(MFAB_ACCOUNT_ENDED, MFAB_ANALYSED), 1, 0},
                                 {mfab_entry_key(MFAB_ACCOUNT_OBSERVER, 1), 200, 300},
                                 {mfab_entry_key(MFAB_ACCOUNT_DULL, 0), 1, 1000},
                                 {mfab_entry_key(MFAB_ACCOUNT_PRODUCER, 1), 1, 200},
                                 {mfab_entry_key(MFAB_ACCOUNT_LOAD, 2), 1, 0},
                                 {mfab_entry_key(MFAB_ACCOUNT_RATING, mfab_rating_id(RANKS, 1, 2, 1)), 1, 3}};
  mfab_ballot_t ballot = {{.motion = (uint8_t)motion,
                           .labelled = candidates == 1,
                           .candidates = candidates,
                           .entries = entries,
                           .proposes = proposal != NULL},
                          keys,
                          (uint16_t[FOCUS]){0, 2},
                          ledger + first_entry,
                          keys,
                          proposal};
  uint8_t body[MOST_BYTES];
  mfab_ballot_encode(&ballot, body);
  fuzz_seed(body, mfab_ballot_bytes(&ballot));
}

void fuzz_start(void) {
  mfab_terms_t terms = {.ranks = RANKS,
                        .slots = 2,
                        .focus = FOCUS,
                        .pin = 2,
                        .revisit = 9,
                        .max_tiles = MOST_TILES,
                        .live = true,
                        .link_cost = link_cost};
  const mfab_holding_t holdings[] = {{.producer = 0, .tiles = TILES, .home = 1},
                                     {.producer = 1, .tiles = TILES, .home = 2},
                                     {.producer = 5, .tiles = TILES, .home = 0}};
  fuzz_require(mfab_terms_weigh(&terms, 2, NULL) == MFAB_OK &&
               mfab_config_create(&terms, holdings, sizeof holdings / sizeof *holdings, &config) == MFAB_OK);
  seed(MFAB_MOTION_ROUND, FOCUS, 0, 6, NULL);
  seed(MFAB_MOTION_ROUND, 1, 1, 3, NULL);
  seed(MFAB_MOTION_SETTLE, 0, 5, 1, NULL);
  const mfab_change_t changes[] = {{MFAB_CHANGE_REMOVE, 1, 0, 0, {0}},
                                   {MFAB_CHANGE_ADD, 2, 5, 1, {.cap = 2, .trust = 0.5F}},
                                   {MFAB_CHANGE_UPDATE, 5, TILES, 2, {.floor = 1}}};
  mfab_proposal_t proposal = {.changes = changes, .change_count = 3, .note = "note", .note_bytes = 4};
  mfab_packed_proposal_t *packed = NULL;
  fuzz_require(mfab_proposal_pack(&terms, &proposal, 1, 0, &packed) == MFAB_OK);
  seed(MFAB_MOTION_ROUND, 1, 1, 3, packed);
  free(packed);
}
