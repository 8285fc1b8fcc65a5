/* Ballots that are damaged, or that come from a rank with another history. */
#include "consensus/vote/voter.h"
#include "tests/support/harness.h"

#include <stddef.h>
#include <stdlib.h>

enum { RANKS = 12, FOCUS = 4, TILES = 8, PEER = 1 };

typedef struct wire {
  mfab_ballot_head_t head;
  uint64_t keys[FOCUS];
  mfab_entry_t entries[3];
  uint16_t tags[FOCUS];
} wire_t;

static mfab_config_t *config;
static mfab_voter_t *root;

static uint32_t equal_cost(const void *context, uint32_t from, uint32_t to) {
  (void)context;
  return from != to;
}

static mfab_status_t discard(void *context, uint32_t peer, mfab_post_t post, const mfab_ballot_t *ballot) {
  (void)context;
  (void)peer;
  (void)post;
  (void)ballot;
  return MFAB_OK;
}

static void open_config(uint32_t ranks) {
  mfab_terms_t terms = {
      .ranks = ranks, .slots = 64, .focus = FOCUS, .pin = 1, .floor = 1, .link_cost = equal_cost};
  assert_ok(mfab_terms_weigh(&terms, 2, NULL));
  assert_ok(
      mfab_config_create(&terms, &(mfab_holding_t){.producer = 5, .tiles = TILES, .home = PEER}, 1, &config));
}

static void restart_root(void) {
  mfab_voter_destroy(root);
  assert_ok(mfab_voter_create(config, 0, discard, NULL, &root));
  assert_ok(mfab_voter_cast(root, MFAB_MOTION_ROUND, 0, (mfab_list_t){0}));
}

static void set_up(void) {
  open_config(2);
  restart_root();
}

static void tear_down(void) {
  mfab_voter_destroy(root);
  mfab_config_destroy(config);
  root = NULL;
}

static wire_t sound_ballot(void) {
  return (wire_t){.head = {.candidates = FOCUS, .entries = 3},
                  .keys = {mfab_key(MFAB_CLASS_SCORE, 900, 5, 7), mfab_key(MFAB_CLASS_SCORE, 800, 5, 2),
                           mfab_key(MFAB_CLASS_SCORE, 700, 5, 3), mfab_key(MFAB_CLASS_SCORE, 600, 5, 4)},
                  .tags = {0, 0, 0, 2},
                  .entries = {{mfab_entry_key(MFAB_ACCOUNT_OBSERVER, 1), 255, 510},
                              {mfab_entry_key(MFAB_ACCOUNT_PRODUCER, 5), 1, 255},
                              {mfab_entry_key(MFAB_ACCOUNT_RATING, mfab_rating_id(2, 0, 0, PEER)), 1, 3}}};
}

static mfab_status_t deliver(const wire_t *wire) {
  restart_root();
  return mfab_voter_receive(root, PEER, MFAB_POST_BALLOT, wire, sizeof *wire);
}

#define assert_refused(change, text)                                                                         \
  do {                                                                                                       \
    wire_t wire = sound_ballot();                                                                            \
    wire.change;                                                                                             \
    assert_error(deliver(&wire), MFAB_ERR_PEER, text);                                                       \
    ck_assert_ptr_nonnull(strstr(mfab_last_error(), "rank 1"));                                              \
  } while (0)

START_TEST(a_bad_field_is_an_error_that_names_the_peer) {
  wire_t sound = sound_ballot();
  assert_ok(deliver(&sound));
  assert_ok(mfab_voter_take(root));
  ck_assert_uint_eq(mfab_voter_decider(root)->decision.choices[1].tile, 2);

  assert_refused(head.digest = 1, "a different decision");
  assert_refused(head.step = 1, "out of step");
  assert_refused(head.motion = 2, "head");
  assert_refused(head.labelled = 2, "head");
  assert_refused(head.labelled = 1, "size");
  assert_refused(head.untagged = 2, "head");
  assert_refused(head.untagged = 1, "size");
  assert_refused(head.proposes = 2, "head");
  assert_refused(head.proposes = 1, "size");
  assert_refused(head.candidates = UINT32_MAX, "size");
  assert_refused(head.entries = 4, "size");
  assert_refused(keys[1] = sound.keys[0], "out of order");
  assert_refused(keys[0] = mfab_key(MFAB_CLASS_SCORE, 900, 5, TILES), "unknown tile");
  assert_refused(keys[0] = mfab_key(MFAB_CLASS_SCORE, 900, 4, 0), "unknown tile");
  assert_refused(keys[3] = 0, "unknown tile");
  assert_refused(keys[0] = mfab_key(MFAB_CLASS_SCORE, MFAB_SCORE_LIMIT, 5, 0), "score");
  assert_refused(tags[0] = 3, "unknown rank");
  assert_refused(entries[0].key += 1, "ledger");
  assert_refused(entries[1].count = 0, "ledger");
  assert_refused(entries[1].sum = 256, "ledger");
  assert_refused(entries[2].key += 2 * MFAB_MAX_RANKS, "ledger");
  assert_refused(entries[2].key = UINT32_MAX, "ledger");
  const mfab_entry_t no_time = {mfab_entry_key(MFAB_ACCOUNT_INTERVAL, 0), 2, 1};
  const mfab_entry_t too_long = {no_time.key, 1, MFAB_MOST_INTERVAL_MS + 1};
  assert_refused(entries[2] = no_time, "ledger");
  assert_refused(entries[2] = too_long, "ledger");
}
END_TEST

START_TEST(a_ballot_without_tags_reads_as_one_whose_tags_are_zero) {
  wire_t wire = sound_ballot();
  mfab_ballot_t ballot;
  wire.head.untagged = 1;
  assert_ok(mfab_ballot_parse(config, PEER, &wire, offsetof(wire_t, tags), &ballot));
  ck_assert_mem_eq(ballot.keys, wire.keys, sizeof wire.keys);
  ck_assert_mem_eq(ballot.tags, (uint16_t[FOCUS]){0}, sizeof wire.tags);
  ck_assert_uint_eq(mfab_ballot_bytes(&ballot), offsetof(wire_t, tags));
}
END_TEST

typedef struct proposing {
  mfab_ballot_head_t head;
  mfab_packed_proposal_t proposal;
  mfab_change_t change;
} proposing_t;

static mfab_status_t deliver_proposal(proposing_t wire, size_t bytes) {
  restart_root();
  return mfab_voter_receive(root, PEER, MFAB_POST_BALLOT, &wire, bytes);
}

START_TEST(a_proposal_is_checked_and_may_not_overtake_the_last) {
  const proposing_t sound = {{.proposes = 1}, {.proposer = PEER, .change_count = 1}, {.id = 6}};
  proposing_t wires[] = {sound, sound, sound, sound, sound};
  wires[0].head.motion = MFAB_MOTION_SETTLE;
  wires[1].proposal.change_count = UINT32_MAX;
  wires[2].proposal.note_bytes = UINT32_MAX;
  wires[3].proposal.proposer = 2;
  wires[4].change.home = 2;
  const char *faults[] = {"head", "size", "size", "proposal", "proposal"};
  for (size_t i = 0; i < sizeof wires / sizeof *wires; i++)
    assert_error(deliver_proposal(wires[i], sizeof sound), MFAB_ERR_PEER, faults[i]);
  assert_error(deliver_proposal(sound, sizeof sound.head + 8), MFAB_ERR_PEER, "too short");
  assert_ok(deliver_proposal(sound, sizeof sound));
  assert_ok(mfab_voter_take(root));
  assert_ok(mfab_voter_decider(root)->verdict->status);
  assert_ok(mfab_voter_cast(root, MFAB_MOTION_ROUND, 0, (mfab_list_t){0}));
  proposing_t hasty = sound;
  hasty.head.step = 1;
  hasty.head.digest = mfab_voter_decider(root)->digest;
  assert_ok(mfab_voter_receive(root, PEER, MFAB_POST_BALLOT, &hasty, sizeof hasty));
  assert_error(mfab_voter_take(root), MFAB_ERR_PEER, "before the last one was in force");
}
END_TEST

START_TEST(messages_out_of_turn_are_errors) {
  wire_t wire = sound_ballot();
  assert_error(mfab_voter_receive(root, PEER, MFAB_POST_TALLY, &wire, sizeof wire), MFAB_ERR_PEER,
               "no part in");
  assert_ok(deliver(&wire));
  assert_error(mfab_voter_receive(root, PEER, MFAB_POST_BALLOT, &wire, sizeof wire), MFAB_ERR_PEER,
               "out of step");
  restart_root();
  mfab_ballot_head_t settling = {.motion = MFAB_MOTION_SETTLE};
  assert_error(mfab_voter_receive(root, PEER, MFAB_POST_BALLOT, &settling, sizeof settling), MFAB_ERR_PEER,
               "same number of rounds");
  wire.entries[0] = (mfab_entry_t){mfab_entry_key(MFAB_ACCOUNT_ENDED, MFAB_ANALYSED), 1, 0};
  assert_ok(deliver(&wire));
  assert_error(mfab_voter_take(root), MFAB_ERR_PEER, "only 0 were chosen");
}
END_TEST

START_TEST(a_cut_or_damaged_ballot_is_refused_or_harmless) {
  uint64_t random = 1;
  uint32_t accepted = 0;
  for (size_t bytes = 1; bytes < sizeof(wire_t); bytes++) {
    wire_t wire = sound_ballot();
    void *cut = malloc(bytes);
    ck_assert_ptr_nonnull(cut);
    assert_status(mfab_voter_receive(root, PEER, MFAB_POST_BALLOT, memcpy(cut, &wire, bytes), bytes),
                  MFAB_ERR_PEER);
    free(cut);
  }
  for (int trial = 0; trial < 20000; trial++) {
    wire_t wire = sound_ballot();
    for (int flips = 1 + trial % 3; flips > 0; flips--)
      ((unsigned char *)&wire)[test_random(&random) % sizeof wire] ^= 1U << test_random(&random) % 8;
    if (deliver(&wire) != MFAB_OK || mfab_voter_take(root) != MFAB_OK)
      continue;
    accepted++;
    const mfab_decision_t *decision = &mfab_voter_decider(root)->decision;
    for (const mfab_choice_t *choice = decision->choices; choice < decision->choices + decision->count;
         choice++)
      if (choice->producer != 5 || choice->tile >= TILES || choice->rank < 0 || choice->rank > 1 ||
          !(choice->score >= 0))
        ck_abort_msg("trial %d gave a bad choice", trial);
  }
  ck_assert_uint_gt(accepted, 100);
}
END_TEST

/* More ranks rate one worker than its panel has seats for. */
START_TEST(merging_gives_the_same_bytes_in_any_order) {
  tear_down();
  open_config(RANKS);
  mfab_ballot_box_t boxes[2];
  assert_ok(mfab_ballot_box_init(&boxes[0], config));
  assert_ok(mfab_ballot_box_init(&boxes[1], config));
  uint64_t first[64];
  for (uint32_t stride = 1; stride < RANKS; stride += stride == 5 ? 2 : 4) {
    boxes[0].ballot.head = (mfab_ballot_head_t){0};
    for (uint32_t i = 0; i < RANKS; i++) {
      uint32_t rank = (i + 1) * stride % RANKS;
      uint64_t key = mfab_key(MFAB_CLASS_SCORE, rank % 3, 5, rank);
      uint16_t tag = (uint16_t)rank;
      uint64_t label = ~(uint64_t)rank;
      mfab_entry_t entries[] = {
          {mfab_entry_key(MFAB_ACCOUNT_LOAD, rank % 2), rank + 1, 0},
          {mfab_entry_key(MFAB_ACCOUNT_RATING, mfab_rating_id(RANKS, 0, 3, rank)), 1, rank}};
      mfab_ballot_t ballot = {{.labelled = rank != 5, .flags = 1U << rank, .candidates = 1, .entries = 2},
                              &key,
                              &tag,
                              entries,
                              &label,
                              NULL};
      assert_ok(mfab_ballot_merge(config, &boxes[i % 2].ballot, &ballot, rank, &boxes[~i % 2]));
    }
    const mfab_ballot_t *tally = &boxes[RANKS % 2].ballot;
    ck_assert_uint_eq(tally->head.flags, (1U << RANKS) - 1);
    ck_assert_uint_eq(tally->head.candidates, FOCUS);
    ck_assert_uint_eq(tally->head.entries, 2 + MFAB_PANEL_SEATS);
    for (uint32_t i = 0; i < FOCUS; i++)
      ck_assert_uint_eq(tally->labels[i], tally->tags[i] == 5 ? 0 : ~(uint64_t)tally->tags[i]);
    uint64_t bytes[64];
    mfab_ballot_encode(tally, stride == 1 ? first : bytes);
    if (stride > 1)
      ck_assert_mem_eq(first, bytes, mfab_ballot_bytes(tally));
  }
  mfab_ballot_box_free(&boxes[0]);
  mfab_ballot_box_free(&boxes[1]);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("ballot");
  TCase *tests = tcase_create("ballot");
  tcase_add_checked_fixture(tests, set_up, tear_down);
  tcase_add_test(tests, a_bad_field_is_an_error_that_names_the_peer);
  tcase_add_test(tests, a_ballot_without_tags_reads_as_one_whose_tags_are_zero);
  tcase_add_test(tests, a_proposal_is_checked_and_may_not_overtake_the_last);
  tcase_add_test(tests, messages_out_of_turn_are_errors);
  tcase_add_test(tests, a_cut_or_damaged_ballot_is_refused_or_harmless);
  tcase_add_test(tests, merging_gives_the_same_bytes_in_any_order);
  suite_add_tcase(suite, tests);
  return suite;
}
