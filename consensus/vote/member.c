#include "consensus/vote/member.h"

#include "local/error.h"

#include <stdlib.h>

enum { NOBODY = -1 };

struct mfab_member {
  const mfab_charter_t *charter;
  uint32_t rank;
  mfab_send_t send;
  void *context;
  mfab_decider_t decider;
  mfab_books_t *books;

  uint32_t epoch;
  uint32_t *last_epoch; /* by rank: the last in which it was present */
  bool *present;        /* in the tally's epoch */
  int parent;
  uint32_t children[MFAB_TREE_FAN_OUT];
  uint32_t child_count;

  uint64_t step; /* the one being voted: the tallies received so far */
  bool cast;
  mfab_ballot_t own;
  const mfab_note_t *notes;
  mfab_entry_t *own_entries;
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

/* The present ranks, in order, form a heap. */
static void find_neighbours(mfab_member_t *member) {
  uint32_t own_place = 0;
  for (uint32_t rank = 0; rank < member->rank; rank++)
    own_place += member->last_epoch[rank] >= member->epoch;
  member->parent = NOBODY;
  member->child_count = 0;
  uint32_t place = 0;
  for (uint32_t rank = 0; rank < member->charter->terms.ranks; rank++) {
    if (member->last_epoch[rank] < member->epoch)
      continue;
    if (own_place && place == (own_place - 1) / MFAB_TREE_FAN_OUT)
      member->parent = (int)rank;
    if (place && own_place == (place - 1) / MFAB_TREE_FAN_OUT)
      member->children[member->child_count++] = rank;
    place++;
  }
}

static mfab_status_t equip(mfab_member_t *member) {
  const mfab_charter_t *charter = member->charter;
  member->last_epoch = malloc(charter->terms.ranks * sizeof *member->last_epoch);
  member->present = malloc(charter->terms.ranks * sizeof *member->present);
  member->own_entries = malloc(mfab_ballot_most_entries(charter) * sizeof *member->own_entries);
  if (!member->last_epoch || !member->present || !member->own_entries)
    return mfab_fail_memory("the consensus");
  for (uint32_t rank = 0; rank < charter->terms.ranks; rank++)
    member->last_epoch[rank] = UINT32_MAX;
  find_neighbours(member);
  member->gathered = &member->boxes[0];
  member->spare = &member->boxes[1];
  member->kept = &member->boxes[2];
  mfab_status_t status = mfab_decider_init(&member->decider, charter);
  for (size_t i = 0; status == MFAB_OK && i < sizeof member->boxes / sizeof member->boxes[0]; i++)
    status = mfab_ballot_box_init(&member->boxes[i], charter);
  return status == MFAB_OK ? mfab_books_create(charter, member->rank, &member->books) : status;
}

mfab_status_t mfab_member_create(const mfab_charter_t *charter, uint32_t rank, mfab_send_t send,
                                 void *context, mfab_member_t **member) {
  mfab_member_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the consensus");
  *made = (mfab_member_t){.charter = charter, .rank = rank, .send = send, .context = context};
  mfab_status_t status = equip(made);
  if (status == MFAB_OK)
    *member = made;
  else
    mfab_member_destroy(made);
  return status;
}

void mfab_member_destroy(mfab_member_t *member) {
  if (!member)
    return;
  for (size_t i = 0; i < sizeof member->boxes / sizeof member->boxes[0]; i++)
    mfab_ballot_box_free(&member->boxes[i]);
  mfab_books_destroy(member->books);
  mfab_decider_free(&member->decider);
  free(member->last_epoch);
  free(member->present);
  free(member->own_entries);
  free(member);
}

const mfab_decider_t *mfab_member_decider(const mfab_member_t *member) {
  return &member->decider;
}

void mfab_member_count(mfab_member_t *member) {
  mfab_decider_count(&member->decider);
}

mfab_books_t *mfab_member_books(mfab_member_t *member) {
  return member->books;
}

bool mfab_member_has_cast(const mfab_member_t *member) {
  return member->cast || member->tally_waits;
}

static mfab_status_t post_to(const mfab_member_t *member, uint32_t peer, mfab_post_t post,
                             const mfab_ballot_t *ballot) {
  mfab_ballot_t stamped = *ballot;
  stamped.head.sent_in_epoch = member->epoch;
  return member->send(member->context, peer, post, &stamped);
}

/* After a change of membership a tally may come from below, so it goes to every neighbour but its source. */
static mfab_status_t spread_tally(const mfab_member_t *member, int source) {
  mfab_status_t status = MFAB_OK;
  if (member->parent != NOBODY && member->parent != source)
    status = post_to(member, (uint32_t)member->parent, MFAB_POST_TALLY, member->tally);
  for (uint32_t i = 0; status == MFAB_OK && i < member->child_count; i++)
    if ((int)member->children[i] != source)
      status = post_to(member, member->children[i], MFAB_POST_TALLY, member->tally);
  return status;
}

static mfab_status_t accept_tally(mfab_member_t *member, const mfab_ballot_t *tally, int source) {
  member->tally = tally;
  member->tally_waits = true;
  member->cast = false;
  member->heard = 0;
  member->step++;
  return spread_tally(member, source);
}

/* Once its own ballot and all its children's are in, passes their merge on. */
static mfab_status_t pass_on(mfab_member_t *member) {
  if (!member->cast || member->heard != (1U << member->child_count) - 1)
    return MFAB_OK;
  const mfab_ballot_t *merged = &member->own;
  if (member->child_count) {
    mfab_status_t status = mfab_ballot_merge(member->charter, &member->own, &member->gathered->ballot,
                                             member->children[0], member->spare);
    if (status != MFAB_OK)
      return status;
    merged = &member->spare->ballot;
  }
  if (member->parent != NOBODY)
    return post_to(member, (uint32_t)member->parent, MFAB_POST_BALLOT, merged);
  if (member->child_count)
    swap(&member->kept, &member->spare);
  return accept_tally(member, merged, NOBODY);
}

mfab_status_t mfab_member_cast(mfab_member_t *member, mfab_motion_t motion, uint32_t flags,
                               mfab_list_t shortlist) {
  mfab_ballot_t *own = &member->own;
  own->head = (mfab_ballot_head_t){.step = member->step,
                                   .digest = member->decider.digest,
                                   .epoch = member->epoch,
                                   .motion = (uint8_t)motion,
                                   .labelled = shortlist.labels != NULL,
                                   .floor_turn = (uint16_t)member->decider.selector.rules.floor_turn,
                                   .flags = flags,
                                   .candidates = shortlist.count};
  own->head.entries = mfab_books_report(member->books, &own->head, mfab_decider_rounds(&member->decider),
                                        member->own_entries);
  own->keys = shortlist.keys;
  own->labels = shortlist.labels;
  own->tags = shortlist.tags;
  member->notes = shortlist.notes;
  own->entries = member->own_entries;
  member->cast = true;
  return pass_on(member);
}

static mfab_status_t receive_ballot(mfab_member_t *member, uint32_t peer, const mfab_ballot_t *ballot) {
  uint32_t child = 0;
  while (child < member->child_count && member->children[child] != peer)
    child++;
  if (child == member->child_count || member->heard >> child & 1 || ballot->head.epoch != member->epoch)
    return mfab_ballot_malformed(peer, "it was not asked for");
  if (member->heard) {
    mfab_status_t status =
        mfab_ballot_merge(member->charter, &member->gathered->ballot, ballot, peer, member->spare);
    if (status != MFAB_OK)
      return status;
    swap(&member->gathered, &member->spare);
  } else {
    mfab_ballot_copy(member->gathered, ballot);
  }
  member->heard |= 1U << child;
  return pass_on(member);
}

static mfab_status_t receive_tally(mfab_member_t *member, uint32_t peer, const mfab_ballot_t *tally) {
  if (!member->cast || ((int)peer != member->parent && tally->head.epoch == member->epoch))
    return mfab_ballot_malformed(peer, "it is a tally that this rank had no part in");
  mfab_status_t status = mfab_ballot_require_same_history(&member->own.head, &tally->head, peer);
  if (status != MFAB_OK)
    return status;
  mfab_ballot_copy(member->kept, tally);
  return accept_tally(member, &member->kept->ballot, (int)peer);
}

mfab_status_t mfab_member_receive(mfab_member_t *member, uint32_t peer, mfab_post_t post, const void *body,
                                  size_t bytes) {
  mfab_ballot_t ballot;
  mfab_status_t status = mfab_ballot_parse(member->charter, peer, body, bytes, &ballot);
  if (status != MFAB_OK || ballot.head.sent_in_epoch < member->epoch)
    return status;
  /* A change of membership repeats the last step's messages. */
  if (member->epoch && ballot.head.step < member->step)
    return MFAB_OK;
  if (ballot.head.sent_in_epoch != member->epoch || ballot.head.step != member->step)
    return mfab_ballot_malformed(peer, "it is out of step");
  return post == MFAB_POST_BALLOT ? receive_ballot(member, peer, &ballot)
                                  : receive_tally(member, peer, &ballot);
}

bool mfab_member_has_tally(const mfab_member_t *member) {
  return member->tally_waits;
}

mfab_status_t mfab_member_take(mfab_member_t *member) {
  if (!member->tally_waits)
    return MFAB_EMPTY;
  member->tally_waits = false;
  for (uint32_t rank = 0; rank < member->charter->terms.ranks; rank++)
    member->present[rank] = member->last_epoch[rank] >= member->tally->head.epoch;
  return mfab_decide(&member->decider, member->tally, member->present);
}

mfab_status_t mfab_member_regroup(mfab_member_t *member, uint32_t epoch, const bool *present) {
  for (uint32_t rank = 0; rank < member->charter->terms.ranks; rank++)
    if (!present[rank] && member->last_epoch[rank] == UINT32_MAX)
      member->last_epoch[rank] = epoch - 1;
  member->epoch = epoch;
  member->heard = 0;
  find_neighbours(member);
  mfab_status_t status = member->tally ? spread_tally(member, NOBODY) : MFAB_OK;
  if (status != MFAB_OK || !member->cast)
    return status;
  member->own.head.epoch = epoch;
  return pass_on(member);
}

int mfab_member_awaited(const mfab_member_t *member, mfab_post_t *post) {
  *post = MFAB_POST_BALLOT;
  if (!member->cast)
    return NOBODY;
  for (uint32_t child = 0; child < member->child_count; child++)
    if (!(member->heard >> child & 1))
      return (int)member->children[child];
  *post = MFAB_POST_TALLY;
  return member->parent;
}

mfab_errand_t mfab_member_errand(const mfab_member_t *member, uint32_t choice) {
  const mfab_decider_t *decider = &member->decider;
  uint64_t key = decider->chosen.keys[choice];
  uint16_t tag = decider->chosen.tags[choice];
  uint32_t listed = member->own.head.candidates;
  uint32_t place = 0;
  for (uint32_t end = listed; place < end;) {
    uint32_t middle = (place + end) / 2;
    if (member->own.keys[middle] > key)
      place = middle + 1;
    else
      end = middle;
  }
  /* Only a faulty peer could have put a tile of this home in the tally that is not on its list. */
  return (mfab_errand_t){.round = decider->decision.round,
                         .note = place < listed ? member->notes[place] : (mfab_note_t){0},
                         .tile = decider->choices[choice].tile,
                         .merit = mfab_key_merit(key, tag),
                         .held = tag & MFAB_TAG_HELD,
                         .producer = (uint16_t)decider->choices[choice].producer,
                         .worker = (uint16_t)decider->choices[choice].rank};
}
