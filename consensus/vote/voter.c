#include "consensus/vote/voter.h"

#include "consensus/decide/transfer.h"
#include "local/error.h"

#include <stdlib.h>

enum { NOBODY = -1 };
/* The first has counted a leaver's last tile, and the second shows that every rank holds the first. */
enum { IDLE_TALLIES_TO_GO = 2 };
#define SEATED UINT32_MAX

typedef struct attendance {
  uint32_t unseated_in; /* the first epoch without it, or SEATED */
  uint32_t lost_in;     /* the epoch of its latest loss, with or without a seat */
  bool knocks;
} attendance_t;

struct mfab_voter {
  const mfab_config_t *config; /* the first, for its terms */
  mfab_config_t *restored;     /* that one, if it is the voter's own */
  uint32_t rank;
  mfab_send_t send;
  void *context;
  mfab_decider_t decider;
  mfab_ledger_t *ledger;
  mfab_packed_proposal_t *proposal; /* this rank's, until its verdict */
  uint32_t most_producers;          /* that the ballots have room for */

  uint32_t epoch;
  attendance_t *attendance; /* by rank */
  bool *present;            /* in the tally's epoch */
  int parent;
  uint32_t children[MFAB_TREE_FAN_OUT];
  uint32_t child_count;

  uint64_t step; /* the one being voted: the tallies received so far */
  bool cast;
  mfab_ballot_t own;
  const mfab_note_t *notes;
  mfab_entry_t *own_entries;
  mfab_entry_t *marks; /* for its next ballot */
  uint32_t mark_count;
  uint32_t interval_ms; /* 0 while it is not known */
  bool leaves;
  bool cast_idle; /* it was leaving, and had no tile out */
  uint32_t idle_tallies;
  uint32_t heard; /* a bit for each child that is in `gathered` */
  mfab_ballot_box_t *gathered;
  mfab_ballot_box_t *spare;
  mfab_ballot_box_t *kept; /* holds the last tally */
  const mfab_ballot_t *tally;
  bool tally_waits;
  mfab_ballot_box_t boxes[3];
};

static void swap(mfab_ballot_box_t **a, mfab_ballot_box_t **b) {
  mfab_ballot_box_t *held = *a;
  *a = *b;
  *b = held;
}

static bool votes_in(const mfab_voter_t *voter, uint32_t rank, uint32_t epoch) {
  return voter->attendance[rank].unseated_in > epoch;
}

/* The seated ranks form a heap, the longest seated first. So a newcomer is a leaf, and no other edge changes
 * while some ranks have taken the tally that seats it and others have not. */
static void find_neighbours(mfab_voter_t *voter) {
  const mfab_seats_t *seats = &voter->decider.seats;
  uint32_t own_place = 0;
  for (const uint32_t *rank = seats->order; *rank != voter->rank; rank++)
    own_place += votes_in(voter, *rank, voter->epoch);
  voter->parent = NOBODY;
  voter->child_count = 0;
  uint32_t place = 0;
  for (const uint32_t *rank = seats->order; rank < seats->order + seats->ranks; rank++) {
    if (!votes_in(voter, *rank, voter->epoch))
      continue;
    if (own_place && place == (own_place - 1) / MFAB_TREE_FAN_OUT)
      voter->parent = (int)*rank;
    if (place && own_place == (place - 1) / MFAB_TREE_FAN_OUT)
      voter->children[voter->child_count++] = *rank;
    place++;
  }
}

/* Once it has its decider. */
static mfab_status_t equip(mfab_voter_t *voter) {
  const mfab_config_t *config = voter->config;
  voter->attendance = calloc(config->terms.ranks, sizeof *voter->attendance);
  voter->present = malloc(config->terms.ranks * sizeof *voter->present);
  voter->own_entries = malloc(mfab_ballot_most_entries(config) * sizeof *voter->own_entries);
  voter->marks = malloc((config->producers + 1) * sizeof *voter->marks);
  if (!voter->attendance || !voter->present || !voter->own_entries || !voter->marks)
    return mfab_fail_memory("the consensus");
  for (uint32_t rank = 0; rank < config->terms.ranks; rank++)
    voter->attendance[rank].unseated_in = mfab_seats_have(&voter->decider.seats, rank) ? SEATED : 0;
  find_neighbours(voter);
  voter->most_producers = config->producers;
  voter->gathered = &voter->boxes[0];
  voter->spare = &voter->boxes[1];
  voter->kept = &voter->boxes[2];
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; status == MFAB_OK && i < sizeof voter->boxes / sizeof voter->boxes[0]; i++)
    status = mfab_ballot_box_init(&voter->boxes[i], config);
  return status == MFAB_OK ? mfab_ledger_create(config, voter->rank, &voter->ledger) : status;
}

static mfab_status_t finish(mfab_voter_t *made, mfab_status_t status, mfab_voter_t **voter) {
  if (status == MFAB_OK)
    status = equip(made);
  if (status == MFAB_OK)
    *voter = made;
  else
    mfab_voter_destroy(made);
  return status;
}

mfab_status_t mfab_voter_create(const mfab_config_t *config, uint32_t rank, mfab_send_t send, void *context,
                                mfab_voter_t **voter) {
  mfab_voter_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the consensus");
  *made = (mfab_voter_t){.config = config, .rank = rank, .send = send, .context = context};
  return finish(made, mfab_decider_init(&made->decider, config), voter);
}

mfab_status_t mfab_voter_restore(const mfab_terms_t *terms, uint32_t rank, mfab_send_t send, void *context,
                                 uint32_t peer, const void *state, size_t bytes, mfab_voter_t **voter) {
  mfab_voter_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the consensus");
  *made = (mfab_voter_t){.rank = rank, .send = send, .context = context};
  mfab_status_t status = mfab_transfer_read(terms, state, bytes, &made->restored, &made->decider);
  if (status == MFAB_OK && made->decider.seats.newcomer != (int32_t)rank)
    status = mfab_fail(MFAB_ERR_PEER, "it seats another rank");
  if (status == MFAB_OK) {
    made->config = made->restored;
    made->step = ((const mfab_transfer_head_t *)state)->step;
    made->epoch = ((const mfab_transfer_head_t *)state)->epoch;
  } else if (status != MFAB_ERR_MEMORY) {
    status =
        mfab_fail(MFAB_ERR_PEER, "rank %u sent a malformed state of the rounds: %s", peer, mfab_last_error());
  }
  return finish(made, status, voter);
}

void mfab_voter_destroy(mfab_voter_t *voter) {
  if (!voter)
    return;
  for (size_t i = 0; i < sizeof voter->boxes / sizeof voter->boxes[0]; i++)
    mfab_ballot_box_free(&voter->boxes[i]);
  mfab_ledger_destroy(voter->ledger);
  mfab_decider_free(&voter->decider);
  mfab_config_destroy(voter->restored);
  free(voter->attendance);
  free(voter->marks);
  free(voter->present);
  free(voter->own_entries);
  free(voter->proposal);
  free(voter);
}

const mfab_decider_t *mfab_voter_decider(const mfab_voter_t *voter) {
  return &voter->decider;
}

void mfab_voter_count(mfab_voter_t *voter) {
  mfab_decider_count(&voter->decider);
}

mfab_ledger_t *mfab_voter_ledger(mfab_voter_t *voter) {
  return voter->ledger;
}

mfab_status_t mfab_voter_propose(mfab_voter_t *voter, const mfab_proposal_t *proposal) {
  if (voter->proposal)
    return MFAB_FULL;
  return mfab_proposal_pack(&voter->config->terms, proposal, voter->rank,
                            mfab_decider_rounds(&voter->decider), &voter->proposal);
}

void mfab_voter_set_interval(mfab_voter_t *voter, float interval_s) {
  float ms = interval_s * 1000 + 0.5F;
  voter->interval_ms = ms < 1 ? 1 : ms > MFAB_MOST_INTERVAL_MS ? MFAB_MOST_INTERVAL_MS : (uint32_t)ms;
  mfab_holds_t *holds = mfab_ledger_holds(voter->ledger);
  if (holds)
    mfab_holds_set_interval(holds, voter->interval_ms);
}

void mfab_voter_mark(mfab_voter_t *voter, uint32_t producer, uint64_t mark) {
  voter->marks[voter->mark_count++] = (mfab_entry_t){mfab_entry_key(MFAB_ACCOUNT_MARK, producer), 1, mark};
}

bool mfab_voter_has_cast(const mfab_voter_t *voter) {
  return voter->cast || voter->tally_waits;
}

static mfab_status_t post_to(const mfab_voter_t *voter, uint32_t peer, mfab_post_t post,
                             const mfab_ballot_t *ballot) {
  mfab_ballot_t stamped = *ballot;
  stamped.head.sent_in_epoch = voter->epoch;
  return voter->send(voter->context, peer, post, &stamped);
}

/* After a change of membership a tally may come from below, so it goes to every neighbour but its source. */
static mfab_status_t spread_tally(const mfab_voter_t *voter, int source) {
  mfab_status_t status = MFAB_OK;
  if (voter->parent != NOBODY && voter->parent != source)
    status = post_to(voter, (uint32_t)voter->parent, MFAB_POST_TALLY, voter->tally);
  for (uint32_t i = 0; status == MFAB_OK && i < voter->child_count; i++)
    if ((int)voter->children[i] != source)
      status = post_to(voter, voter->children[i], MFAB_POST_TALLY, voter->tally);
  return status;
}

static mfab_status_t accept_tally(mfab_voter_t *voter, const mfab_ballot_t *tally, int source) {
  voter->tally = tally;
  voter->tally_waits = true;
  voter->cast = false;
  voter->heard = 0;
  voter->step++;
  return spread_tally(voter, source);
}

/* Once its own ballot and all its children's are in, passes their merge on. */
static mfab_status_t pass_on(mfab_voter_t *voter) {
  if (!voter->cast || voter->heard != (1U << voter->child_count) - 1)
    return MFAB_OK;
  const mfab_ballot_t *merged = &voter->own;
  if (voter->child_count) {
    mfab_status_t status = mfab_ballot_merge(voter->config, &voter->own, &voter->gathered->ballot,
                                             voter->children[0], voter->spare);
    if (status != MFAB_OK)
      return status;
    merged = &voter->spare->ballot;
  }
  if (voter->parent != NOBODY)
    return post_to(voter, (uint32_t)voter->parent, MFAB_POST_BALLOT, merged);
  if (voter->child_count)
    swap(&voter->kept, &voter->spare);
  return accept_tally(voter, merged, NOBODY);
}

static int lowest_knocker(const mfab_voter_t *voter) {
  for (uint32_t rank = 0; voter->epoch && rank < voter->config->terms.ranks; rank++)
    if (voter->attendance[rank].knocks)
      return (int)rank;
  return NOBODY;
}

/* Adds to a round's ballot what the ledger does not know. A config that is coming would have to go to a
 * newcomer too, so that waits. */
static void add_motions(mfab_voter_t *voter) {
  mfab_ballot_head_t *head = &voter->own.head;
  bool is_free = !voter->decider.reconfigurer.coming;
  int knocker = is_free ? lowest_knocker(voter) : NOBODY;
  head->proposes = voter->proposal && is_free;
  if (knocker != NOBODY)
    voter->own_entries[head->entries++] =
        (mfab_entry_t){mfab_entry_key(MFAB_ACCOUNT_SEAT, (uint32_t)knocker), 1, 0};
  if (voter->leaves)
    voter->own_entries[head->entries++] =
        (mfab_entry_t){mfab_entry_key(MFAB_ACCOUNT_LEAVING, voter->rank), 1, 0};
  if (voter->interval_ms)
    voter->own_entries[head->entries++] =
        (mfab_entry_t){mfab_entry_key(MFAB_ACCOUNT_INTERVAL, 0), 1, voter->interval_ms};
  for (uint32_t i = 0; i < voter->mark_count; i++)
    voter->own_entries[head->entries++] = voter->marks[i];
  voter->mark_count = 0;
}

mfab_status_t mfab_voter_cast(mfab_voter_t *voter, mfab_motion_t motion, uint32_t flags,
                              mfab_list_t shortlist) {
  mfab_ballot_t *own = &voter->own;
  mfab_decider_count(&voter->decider);
  if (voter->tally == own) /* it voted alone, so no other rank lacks that tally */
    voter->tally = NULL;
  own->head = (mfab_ballot_head_t){.step = voter->step,
                                   .digest = voter->decider.digest,
                                   .epoch = voter->epoch,
                                   .motion = (uint8_t)motion,
                                   .labelled = shortlist.labels != NULL,
                                   .floor_turn = (uint16_t)voter->decider.selector.rules.floor_turn,
                                   .flags = flags,
                                   .candidates = shortlist.count};
  own->head.entries = (uint16_t)mfab_ledger_report(voter->ledger, &own->head,
                                                   mfab_decider_rounds(&voter->decider), voter->own_entries);
  own->keys = shortlist.keys;
  own->labels = shortlist.labels;
  own->tags = shortlist.tags;
  own->head.untagged = !mfab_ballot_has_tags(own);
  own->proposal = voter->proposal;
  if (motion == MFAB_MOTION_ROUND)
    add_motions(voter);
  voter->cast_idle = motion == MFAB_MOTION_ROUND && voter->leaves && !mfab_ledger_open(voter->ledger);
  voter->notes = shortlist.notes;
  own->entries = voter->own_entries;
  voter->cast = true;
  return pass_on(voter);
}

static mfab_status_t receive_ballot(mfab_voter_t *voter, uint32_t peer, const mfab_ballot_t *ballot) {
  uint32_t child = 0;
  while (child < voter->child_count && voter->children[child] != peer)
    child++;
  if (child == voter->child_count || voter->heard >> child & 1 || ballot->head.epoch != voter->epoch)
    return mfab_ballot_malformed(peer, "it was not asked for");
  if (voter->heard) {
    mfab_status_t status =
        mfab_ballot_merge(voter->config, &voter->gathered->ballot, ballot, peer, voter->spare);
    if (status != MFAB_OK)
      return status;
    swap(&voter->gathered, &voter->spare);
  } else {
    mfab_status_t status = mfab_ballot_copy(voter->gathered, ballot);
    if (status != MFAB_OK)
      return status;
  }
  voter->heard |= 1U << child;
  return pass_on(voter);
}

static mfab_status_t receive_tally(mfab_voter_t *voter, uint32_t peer, const mfab_ballot_t *tally) {
  if (!voter->cast || ((int)peer != voter->parent && tally->head.epoch == voter->epoch))
    return mfab_ballot_malformed(peer, "it is a tally that this rank had no part in");
  mfab_status_t status = mfab_ballot_require_same_history(&voter->own.head, &tally->head, peer);
  if (status == MFAB_OK)
    status = mfab_ballot_copy(voter->kept, tally);
  return status == MFAB_OK ? accept_tally(voter, &voter->kept->ballot, (int)peer) : status;
}

/* A change of membership repeats the last step's messages, which may be of the config before. */
static bool is_stale(const mfab_voter_t *voter, const void *body, size_t bytes) {
  const mfab_ballot_head_t *head = body;
  return voter->epoch && bytes >= sizeof *head &&
         (head->sent_in_epoch < voter->epoch || head->step < voter->step);
}

/* A child may cast its next ballot before this rank has taken the last tally. */
static const mfab_config_t *config_of_step(const mfab_voter_t *voter) {
  bool behind = voter->tally_waits && voter->tally->head.motion == MFAB_MOTION_ROUND;
  return mfab_decider_config(&voter->decider, mfab_decider_rounds(&voter->decider) + behind);
}

mfab_status_t mfab_voter_receive(mfab_voter_t *voter, uint32_t peer, mfab_post_t post, const void *body,
                                 size_t bytes) {
  if (is_stale(voter, body, bytes))
    return MFAB_OK;
  mfab_ballot_t ballot;
  mfab_status_t status = mfab_ballot_parse(config_of_step(voter), peer, body, bytes, &ballot);
  if (status != MFAB_OK)
    return status;
  if (ballot.head.sent_in_epoch != voter->epoch || ballot.head.step != voter->step)
    return mfab_ballot_malformed(peer, "it is out of step");
  return post == MFAB_POST_BALLOT ? receive_ballot(voter, peer, &ballot)
                                  : receive_tally(voter, peer, &ballot);
}

bool mfab_voter_has_tally(const mfab_voter_t *voter) {
  return voter->tally_waits;
}

static mfab_status_t make_room(mfab_voter_t *voter, const mfab_config_t *config) {
  if (config->producers <= voter->most_producers)
    return MFAB_OK;
  voter->most_producers = config->producers;
  mfab_entry_t *entries = realloc(voter->own_entries, mfab_ballot_most_entries(config) * sizeof *entries);
  if (!entries)
    return mfab_fail_memory("ballots");
  voter->own_entries = entries;
  voter->own.entries = entries;
  mfab_entry_t *marks = realloc(voter->marks, config->producers * sizeof *marks);
  if (!marks)
    return mfab_fail_memory("ballots");
  voter->marks = marks;
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; status == MFAB_OK && i < sizeof voter->boxes / sizeof voter->boxes[0]; i++)
    status = mfab_ballot_box_grow(&voter->boxes[i], config);
  return status;
}

static mfab_status_t follow_verdict(mfab_voter_t *voter) {
  const mfab_reconfigurer_t *reconfigurer = &voter->decider.reconfigurer;
  /* Only a faulty peer could name this rank as the proposer of what its ballot did not carry. */
  if (voter->own.head.proposes && reconfigurer->verdict.proposer == (int)voter->rank) {
    free(voter->proposal);
    voter->proposal = NULL;
  }
  return reconfigurer->coming ? make_room(voter, reconfigurer->coming) : MFAB_OK;
}

/* A newcomer that was lost after the tally was cast has its seat for no epoch. */
static void follow_seats(mfab_voter_t *voter) {
  int newcomer = voter->decider.seats.newcomer;
  if (newcomer == NOBODY || voter->attendance[newcomer].lost_in > voter->tally->head.epoch)
    return;
  voter->attendance[newcomer].unseated_in = SEATED;
  voter->attendance[newcomer].knocks = false;
  find_neighbours(voter);
}

static bool is_idle(const mfab_voter_t *voter) {
  const mfab_decider_t *decider = &voter->decider;
  bool idle =
      voter->cast_idle && decider->placer.workers[voter->rank].free_slots == voter->config->terms.slots;
  for (uint32_t i = 0; idle && i < decider->decision.count; i++)
    idle = decider->choices[i].home != (int)voter->rank && decider->choices[i].rank != (int)voter->rank;
  return idle;
}

mfab_status_t mfab_voter_take(mfab_voter_t *voter) {
  if (!voter->tally_waits)
    return MFAB_EMPTY;
  voter->tally_waits = false;
  for (uint32_t rank = 0; rank < voter->config->terms.ranks; rank++)
    voter->present[rank] = votes_in(voter, rank, voter->tally->head.epoch);
  const mfab_config_t *before = voter->decider.config;
  mfab_status_t status = mfab_decide(&voter->decider, voter->tally, voter->present);
  follow_seats(voter);
  voter->idle_tallies = status == MFAB_OK && is_idle(voter) ? voter->idle_tallies + 1 : 0;
  if (status == MFAB_OK && voter->tally->head.proposes && voter->decider.verdict)
    status = follow_verdict(voter);
  if (status == MFAB_OK && voter->decider.config != before)
    status = mfab_ledger_reconfigure(voter->ledger, voter->decider.config);
  return status;
}

/* Its ballot may be sent again in a later epoch, in which that rank is another process. */
static void withdraw_seat(mfab_voter_t *voter, uint32_t rank) {
  uint32_t kept = 0;
  for (uint32_t i = 0; i < voter->own.head.entries; i++)
    if (voter->own_entries[i].key != mfab_entry_key(MFAB_ACCOUNT_SEAT, rank))
      voter->own_entries[kept++] = voter->own_entries[i];
  voter->own.head.entries = (uint16_t)kept;
}

void mfab_voter_lose(mfab_voter_t *voter, uint32_t rank, uint32_t epoch) {
  attendance_t *attendance = &voter->attendance[rank];
  attendance->lost_in = epoch;
  attendance->knocks = false;
  if (attendance->unseated_in == SEATED)
    attendance->unseated_in = epoch;
  if (voter->cast)
    withdraw_seat(voter, rank);
}

bool mfab_voter_is_seated(const mfab_voter_t *voter, uint32_t rank) {
  return voter->attendance[rank].unseated_in == SEATED;
}

void mfab_voter_hear_knock(mfab_voter_t *voter, uint32_t rank) {
  voter->attendance[rank].knocks = !mfab_voter_is_seated(voter, rank);
}

int mfab_voter_newcomer(const mfab_voter_t *voter) {
  int newcomer = voter->decider.seats.newcomer;
  return newcomer != NOBODY && mfab_voter_is_seated(voter, (uint32_t)newcomer) ? newcomer : NOBODY;
}

mfab_status_t mfab_voter_describe(mfab_voter_t *voter, void **state, size_t *bytes) {
  mfab_decider_count(&voter->decider);
  return mfab_transfer_write(&voter->decider, voter->step, voter->tally->head.epoch, state, bytes);
}

void mfab_voter_leave(mfab_voter_t *voter) {
  voter->leaves = true;
}

bool mfab_voter_may_go(const mfab_voter_t *voter) {
  return voter->idle_tallies >= IDLE_TALLIES_TO_GO;
}

mfab_status_t mfab_voter_regroup(mfab_voter_t *voter, uint32_t epoch) {
  voter->epoch = epoch;
  voter->heard = 0;
  find_neighbours(voter);
  mfab_status_t status = voter->tally ? spread_tally(voter, NOBODY) : MFAB_OK;
  if (status != MFAB_OK || !voter->cast)
    return status;
  voter->own.head.epoch = epoch;
  return pass_on(voter);
}

int mfab_voter_awaited(const mfab_voter_t *voter, mfab_post_t *post) {
  *post = MFAB_POST_BALLOT;
  if (!voter->cast)
    return NOBODY;
  for (uint32_t child = 0; child < voter->child_count; child++)
    if (!(voter->heard >> child & 1))
      return (int)voter->children[child];
  *post = MFAB_POST_TALLY;
  return voter->parent;
}

mfab_assignment_t mfab_voter_assignment(const mfab_voter_t *voter, uint32_t choice) {
  const mfab_decider_t *decider = &voter->decider;
  uint64_t key = decider->chosen.keys[choice];
  uint16_t tag = decider->chosen.tags[choice];
  uint32_t listed = voter->own.head.candidates;
  uint32_t place = 0;
  for (uint32_t end = listed; place < end;) {
    uint32_t middle = (place + end) / 2;
    if (voter->own.keys[middle] > key)
      place = middle + 1;
    else
      end = middle;
  }
  /* Only a faulty peer could have put a tile of this home in the tally that is not on its list. */
  return (mfab_assignment_t){.round = decider->decision.round,
                             .note = place < listed ? voter->notes[place] : (mfab_note_t){0},
                             .tile = decider->choices[choice].tile,
                             .merit = mfab_key_merit(key, tag),
                             .held = tag & MFAB_TAG_HELD,
                             .producer = (uint16_t)decider->choices[choice].producer,
                             .worker = (uint16_t)decider->choices[choice].rank};
}
