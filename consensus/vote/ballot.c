#include "consensus/vote/ballot.h"

#include "local/error.h"

#include <mailfab/detail/atomics.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(mfab_ballot_head_t) == 40 && sizeof(mfab_entry_t) == 16,
               "the wire format has no padding");

_Static_assert(MFAB_ENDINGS + MFAB_MAX_OBSERVERS + 1 + 2 * MFAB_MAX_PRODUCERS +
                       (3 + MFAB_PANEL_SEATS) * MFAB_MAX_RANKS <=
                   UINT16_MAX,
               "a head can count the most entries, but for the marks");

static uint16_t zero_tags[MFAB_MAX_FOCUS]; /* never written; a const array would take room in the file */

uint32_t mfab_ballot_most_entries(const mfab_config_t *config) {
  uint32_t most = MFAB_ENDINGS + MFAB_MAX_OBSERVERS + 1 + 3 * config->producers +
                  (3 + MFAB_PANEL_SEATS) * config->terms.ranks;
  return most < UINT16_MAX ? most : UINT16_MAX;
}

mfab_status_t mfab_ballot_box_init(mfab_ballot_box_t *box, const mfab_config_t *config) {
  box->keys = malloc((config->terms.focus + 1) * sizeof *box->keys);
  box->tags = malloc((config->terms.focus + 1) * sizeof *box->tags);
  box->entries = malloc(mfab_ballot_most_entries(config) * sizeof *box->entries);
  box->labels = malloc((config->terms.focus + 1) * sizeof *box->labels);
  box->proposal = NULL;
  box->ballot =
      (mfab_ballot_t){.keys = box->keys, .tags = box->tags, .entries = box->entries, .labels = box->labels};
  return box->keys && box->tags && box->entries && box->labels ? MFAB_OK : mfab_fail_memory("ballots");
}

void mfab_ballot_box_free(mfab_ballot_box_t *box) {
  free(box->keys);
  free(box->tags);
  free(box->entries);
  free(box->labels);
  free(box->proposal);
}

mfab_status_t mfab_ballot_box_grow(mfab_ballot_box_t *box, const mfab_config_t *config) {
  mfab_entry_t *entries = realloc(box->entries, mfab_ballot_most_entries(config) * sizeof *entries);
  if (!entries)
    return mfab_fail_memory("ballots");
  box->entries = entries;
  box->ballot.entries = entries;
  return MFAB_OK;
}

/* Returns the end of the copy. An empty array may be NULL. */
static void *put(void *to, const void *from, size_t bytes) {
  return bytes ? (char *)memcpy(to, from, bytes) + bytes : to;
}

static size_t label_count(const mfab_ballot_head_t *head) {
  return head->labelled ? head->candidates : 0;
}

static size_t sent_tag_count(const mfab_ballot_head_t *head) {
  return head->untagged ? 0 : head->candidates;
}

static size_t proposal_bytes(const mfab_ballot_t *ballot) {
  return ballot->head.proposes ? mfab_proposal_bytes(ballot->proposal) : 0;
}

static mfab_status_t copy_proposal(mfab_ballot_box_t *box, const mfab_ballot_t *ballot) {
  box->ballot.head.proposes = ballot->head.proposes;
  mfab_status_t status =
      ballot->head.proposes ? mfab_proposal_copy(&box->proposal, ballot->proposal) : MFAB_OK;
  box->ballot.proposal = box->proposal;
  return status;
}

mfab_status_t mfab_ballot_copy(mfab_ballot_box_t *box, const mfab_ballot_t *ballot) {
  box->ballot.head = ballot->head;
  put(box->keys, ballot->keys, ballot->head.candidates * sizeof *box->keys);
  put(box->tags, ballot->tags, ballot->head.candidates * sizeof *box->tags);
  put(box->labels, ballot->labels, label_count(&ballot->head) * sizeof *box->labels);
  put(box->entries, ballot->entries, ballot->head.entries * sizeof *box->entries);
  return copy_proposal(box, ballot);
}

mfab_status_t mfab_ballot_malformed(uint32_t peer, const char *why) {
  mfab_fail(MFAB_ERR_PEER, "rank %u sent a malformed ballot: %s", peer, why);
  return MFAB_ERR_PEER;
}

mfab_status_t mfab_ballot_require_same_history(const mfab_ballot_head_t *ours,
                                               const mfab_ballot_head_t *theirs, uint32_t peer) {
  if (theirs->digest != ours->digest || theirs->floor_turn != ours->floor_turn)
    return mfab_fail(MFAB_ERR_PEER,
                     "rank %u took a different decision before ballot %" PRIu64
                     "; check that all ranks run the same build",
                     peer, ours->step);
  if (theirs->motion != ours->motion)
    return mfab_fail(MFAB_ERR_PEER, "rank %u is %s; all ranks must close the same number of rounds", peer,
                     theirs->motion == MFAB_MOTION_SETTLE ? "settling while others decide a round"
                                                          : "deciding a round while others settle");
  return MFAB_OK;
}

/* Each step of a merge waits for the one before. So the result is cut into parts, which are merged in turn.
 */
enum { MERGE_PARTS = 4 };

/* How many of the best `count` keys of both ballots are `a`'s. */
static uint32_t share_of_best(const mfab_ballot_t *a, const mfab_ballot_t *b, uint32_t count) {
  uint32_t low = count > b->head.candidates ? count - b->head.candidates : 0;
  uint32_t high = count < a->head.candidates ? count : a->head.candidates;
  while (low < high) {
    uint32_t middle = (low + high) / 2;
    if (a->keys[middle] >= b->keys[count - middle - 1])
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/* Fills `place`, for which both lists have a key left. Which wins cannot be predicted, so there is no branch
 * on it. False when a tile is in both. */
static inline bool merge_one(const uint64_t *restrict a, const uint64_t *restrict b, uint64_t *restrict keys,
                             size_t place, size_t *in_a) {
  uint64_t key_a = a[*in_a];
  uint64_t key_b = b[place - *in_a];
  keys[place] = key_a > key_b ? key_a : key_b;
  *in_a += key_a > key_b;
  return key_a != key_b;
}

/* Fills the places up to `end`, within which either ballot may run out. */
static bool merge_rest(const mfab_ballot_t *a, const mfab_ballot_t *b, uint64_t *keys, size_t place,
                       size_t end, size_t in_a) {
  for (; place < end && in_a < a->head.candidates && place - in_a < b->head.candidates; place++)
    if (!merge_one(a->keys, b->keys, keys, place, &in_a))
      return false;
  if (place < end)
    put(keys + place, in_a < a->head.candidates ? a->keys + in_a : b->keys + (place - in_a),
        (end - place) * sizeof *keys);
  return true;
}

/* False when a tile is in both. */
static bool merge_keys(uint32_t most, const mfab_ballot_t *a, const mfab_ballot_t *b,
                       mfab_ballot_box_t *box) {
  const uint64_t *keys_a = a->keys;
  const uint64_t *keys_b = b->keys;
  uint64_t *keys = box->keys;
  size_t count = mfab_min(most, a->head.candidates + b->head.candidates);
  size_t part_count = count / MERGE_PARTS;
  size_t in_a[MERGE_PARTS];
  size_t steps = part_count; /* that every part can take before a ballot might run out */
  for (size_t part = 0; part < MERGE_PARTS; part++) {
    in_a[part] = share_of_best(a, b, (uint32_t)(part * part_count));
    size_t in_b = part * part_count - in_a[part];
    steps = mfab_min(steps, mfab_min(a->head.candidates - in_a[part], b->head.candidates - in_b));
  }
  for (size_t step = 0; step < steps; step++)
    for (size_t part = 0; part < MERGE_PARTS; part++)
      if (!merge_one(keys_a, keys_b, keys, part * part_count + step, &in_a[part]))
        return false;
  for (size_t part = 0; part < MERGE_PARTS; part++) {
    size_t end = part + 1 < MERGE_PARTS ? (part + 1) * part_count : count;
    if (!merge_rest(a, b, keys, part * part_count + steps, end, in_a[part]))
      return false;
  }
  box->ballot.head.candidates = (uint32_t)count;
  return true;
}

/* Follows the keys that were merged, so that ballots with neither tags nor labels pay nothing. */
static void merge_tags_and_labels(const mfab_ballot_t *a, const mfab_ballot_t *b, mfab_ballot_box_t *box) {
  const mfab_ballot_t *sources[] = {b, a};
  uint32_t count = box->ballot.head.candidates;
  if (!box->ballot.head.labelled && !mfab_ballot_has_tags(a) && !mfab_ballot_has_tags(b)) {
    memset(box->tags, 0, count * sizeof *box->tags);
    return;
  }
  uint32_t taken[] = {0, 0};
  for (uint32_t i = 0; i < count; i++) {
    bool from_a = taken[1] < a->head.candidates && a->keys[taken[1]] == box->keys[i];
    const mfab_ballot_t *source = sources[from_a];
    uint32_t place = taken[from_a]++;
    box->tags[i] = source->tags[place];
    box->labels[i] = source->head.labelled ? source->labels[place] : 0;
  }
}

/* Whether `entry`, put after `count` others, would be a rating too many for its worker. */
static bool overfills_panel(const mfab_entry_t *entries, uint32_t count, const mfab_entry_t *entry) {
  return mfab_entry_account(entry) == MFAB_ACCOUNT_RATING && count >= MFAB_PANEL_SEATS &&
         entries[count - MFAB_PANEL_SEATS].key / MFAB_MAX_RANKS == entry->key / MFAB_MAX_RANKS;
}

/* False when a count overflows. */
static bool merge_entries(const mfab_ballot_t *a, const mfab_ballot_t *b, mfab_ballot_box_t *box) {
  uint32_t in_a = 0;
  uint32_t in_b = 0;
  uint32_t count = 0;
  while (in_a < a->head.entries || in_b < b->head.entries) {
    uint32_t key_a = in_a < a->head.entries ? a->entries[in_a].key : UINT32_MAX;
    uint32_t key_b = in_b < b->head.entries ? b->entries[in_b].key : UINT32_MAX;
    mfab_entry_t entry = key_a <= key_b ? a->entries[in_a++] : b->entries[in_b++];
    if (key_a == key_b) {
      const mfab_entry_t *other = &b->entries[in_b++];
      entry.sum += other->sum;
      if (__builtin_add_overflow(entry.count, other->count, &entry.count))
        return false;
    }
    if (!overfills_panel(box->entries, count, &entry) && count < UINT16_MAX)
      box->entries[count++] = entry;
  }
  box->ballot.head.entries = (uint16_t)count;
  return true;
}

mfab_status_t mfab_ballot_merge(const mfab_config_t *config, const mfab_ballot_t *ours,
                                const mfab_ballot_t *theirs, uint32_t peer, mfab_ballot_box_t *box) {
  mfab_status_t status = mfab_ballot_require_same_history(&ours->head, &theirs->head, peer);
  if (status != MFAB_OK)
    return status;
  box->ballot.head = ours->head;
  box->ballot.head.flags |= theirs->head.flags;
  box->ballot.head.labelled |= theirs->head.labelled;
  box->ballot.head.untagged &= theirs->head.untagged;
  if (!merge_keys(config->terms.focus, ours, theirs, box))
    return mfab_ballot_malformed(peer, "it repeats a tile of another rank");
  merge_tags_and_labels(ours, theirs, box);
  if (!merge_entries(ours, theirs, box))
    return mfab_ballot_malformed(peer, "a count overflows");
  bool theirs_first = theirs->head.proposes &&
                      (!ours->head.proposes || mfab_proposal_precedes(theirs->proposal, ours->proposal));
  return copy_proposal(box, theirs_first ? theirs : ours);
}

size_t mfab_ballot_bytes(const mfab_ballot_t *ballot) {
  return sizeof ballot->head + proposal_bytes(ballot) + ballot->head.candidates * sizeof *ballot->keys +
         sent_tag_count(&ballot->head) * sizeof *ballot->tags +
         label_count(&ballot->head) * sizeof *ballot->labels + ballot->head.entries * sizeof *ballot->entries;
}

void mfab_ballot_encode(const mfab_ballot_t *ballot, void *body) {
  body = put(body, &ballot->head, sizeof ballot->head);
  body = put(body, ballot->proposal, proposal_bytes(ballot));
  body = put(body, ballot->keys, ballot->head.candidates * sizeof *ballot->keys);
  body = put(body, ballot->labels, label_count(&ballot->head) * sizeof *ballot->labels);
  body = put(body, ballot->entries, ballot->head.entries * sizeof *ballot->entries);
  put(body, ballot->tags, sent_tag_count(&ballot->head) * sizeof *ballot->tags);
}

/* The quick check of the usual ballot. */
static bool is_plain_and_sound(const mfab_config_t *config, const mfab_ballot_t *ballot) {
  const uint64_t *keys = ballot->keys;
  uint32_t count = ballot->head.candidates;
  if (!mfab_ballot_is_plain(ballot))
    return false;
  uint64_t previous = UINT64_MAX;
  for (const uint64_t *key = keys; key < keys + count; previous = *key++)
    if (*key >= previous || mfab_key_tile(*key) >= config->tiles_of[mfab_plain_producer(*key)])
      return false;
  return true;
}

static const char *fault_in_candidates(const mfab_config_t *config, const mfab_ballot_t *ballot) {
  uint64_t previous = UINT64_MAX;
  for (uint32_t i = 0; i < ballot->head.candidates; i++) {
    uint64_t key = ballot->keys[i];
    if (key >= previous)
      return "its tiles are out of order";
    if (mfab_key_tile(key) >= config->tiles_of[mfab_key_producer(key, ballot->head.floor_turn)])
      return "it names an unknown tile";
    if (mfab_key_merit(key, ballot->tags[i]) >= MFAB_SCORE_LIMIT)
      return "a score is out of range";
    if (mfab_tag_rank(ballot->tags[i]) >= (int)config->terms.ranks)
      return "a tile is pinned to an unknown rank";
    previous = key;
  }
  return NULL;
}

static bool entry_is_sound(const mfab_config_t *config, const mfab_entry_t *entry) {
  uint32_t id = mfab_entry_id(entry);
  uint32_t ranks = config->terms.ranks;
  uint64_t count = entry->count;
  switch (mfab_entry_account(entry)) {
  case MFAB_ACCOUNT_ENDED:
    return id < MFAB_ENDINGS && entry->sum == 0;
  case MFAB_ACCOUNT_OBSERVER:
    return id < config->terms.observers && entry->sum <= 2 * count;
  case MFAB_ACCOUNT_DULL:
    return mfab_config_knows(config, id) && entry->sum < count * MFAB_SCORE_LIMIT;
  case MFAB_ACCOUNT_PRODUCER:
    return mfab_config_knows(config, id) && entry->sum <= count * MFAB_INSIGHT_ONE;
  case MFAB_ACCOUNT_LOAD:
    return id < ranks && entry->sum <= count;
  case MFAB_ACCOUNT_RATING:
    return mfab_rating_worker(id) < ranks && id % MFAB_MAX_RANKS < ranks &&
           entry->sum <= count * MFAB_AGE_LOST;
  case MFAB_ACCOUNT_SEAT:
  case MFAB_ACCOUNT_LEAVING:
    return id < ranks && entry->sum == 0;
  case MFAB_ACCOUNT_INTERVAL:
    return id == 0 && entry->sum >= count && entry->sum <= count * MFAB_MOST_INTERVAL_MS;
  case MFAB_ACCOUNT_MARK:
    return mfab_config_knows(config, id);
  default:
    return false;
  }
}

static const char *fault_in_entries(const mfab_config_t *config, const mfab_ballot_t *ballot) {
  for (uint32_t i = 0; i < ballot->head.entries; i++) {
    const mfab_entry_t *entry = &ballot->entries[i];
    if (i && entry->key <= ballot->entries[i - 1].key)
      return "its ledger is out of order";
    if (!entry->count || !entry_is_sound(config, entry) || overfills_panel(ballot->entries, i, entry))
      return "an entry of its ledger is out of range";
  }
  return NULL;
}

mfab_status_t mfab_ballot_parse(const mfab_config_t *config, uint32_t peer, const void *body, size_t bytes,
                                mfab_ballot_t *ballot) {
  mfab_ballot_head_t *head = &ballot->head;
  if (bytes < sizeof *head)
    return mfab_ballot_malformed(peer, "it is too short");
  memcpy(head, body, sizeof *head);
  ballot->proposal = (const mfab_packed_proposal_t *)((const mfab_ballot_head_t *)body + 1);
  if (head->motion > MFAB_MOTION_SETTLE || head->labelled > 1 || head->untagged > 1 ||
      head->proposes > (head->motion == MFAB_MOTION_ROUND) || head->epoch > head->sent_in_epoch)
    return mfab_ballot_malformed(peer, "its head is out of range");
  if (head->proposes && bytes < sizeof *head + sizeof *ballot->proposal)
    return mfab_ballot_malformed(peer, "it is too short");
  if (head->candidates > (head->motion == MFAB_MOTION_ROUND ? config->terms.focus : 0) ||
      head->entries > mfab_ballot_most_entries(config) || bytes != mfab_ballot_bytes(ballot))
    return mfab_ballot_malformed(peer, "its size is wrong");
  if (head->proposes && mfab_proposal_check(&config->terms, ballot->proposal) != MFAB_OK)
    return mfab_ballot_malformed(peer, "its proposal is out of range");
  ballot->keys = (const uint64_t *)ballot->proposal + proposal_bytes(ballot) / sizeof(uint64_t);
  ballot->labels = ballot->keys + head->candidates;
  ballot->entries = (const mfab_entry_t *)(ballot->labels + label_count(head));
  ballot->tags = head->untagged ? zero_tags : (const uint16_t *)(ballot->entries + head->entries);
  const char *fault = is_plain_and_sound(config, ballot) ? NULL : fault_in_candidates(config, ballot);
  if (!fault)
    fault = fault_in_entries(config, ballot);
  return fault ? mfab_ballot_malformed(peer, fault) : MFAB_OK;
}
