#include "transport/group/allgather.h"
#include "transport/group/group_state.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>
#include <string.h>

/* A barrier should allocate nothing, and a long gather should leave nothing behind. */
enum { MOST_KEPT_BYTES = 4096 };

static mfab_status_t reserve(mfab_allgather_buffer_t *buffer, size_t bytes) {
  if (bytes <= buffer->capacity)
    return MFAB_OK;
  size_t capacity = mfab_max(bytes, 2 * buffer->bytes);
  void *memory = realloc(buffer->memory, capacity);
  if (!memory)
    return mfab_fail_memory("a gather");
  buffer->memory = memory;
  buffer->capacity = capacity;
  return MFAB_OK;
}

static void empty(mfab_allgather_buffer_t *buffer) {
  buffer->bytes = 0;
  if (buffer->capacity <= MOST_KEPT_BYTES)
    return;
  free(buffer->memory);
  *buffer = (mfab_allgather_buffer_t){0};
}

static mfab_allgather_peer_t *peer_of(const mfab_group_t *group, int rank) {
  return &group->members[rank].allgather;
}

static mfab_allgather_word_t word_in(const mfab_allgather_buffer_t *heard) {
  return heard->bytes > 0 ? ((const mfab_wire_gather_t *)heard->memory)->word : MFAB_ALLGATHER_NOTHING;
}

static mfab_part_t body_in(const mfab_allgather_buffer_t *heard) {
  return (mfab_part_t){(const mfab_wire_gather_t *)heard->memory + 1,
                       heard->bytes - sizeof(mfab_wire_gather_t)};
}

static const mfab_allgather_buffer_t *heard_from(const mfab_group_t *group, int rank) {
  const mfab_allgather_peer_t *peer = peer_of(group, rank);
  return &peer->heard[peer->calls % 2];
}

static bool is_of_this_tree(const mfab_allgather_state_t *gather, const mfab_wire_gather_t *theirs) {
  return theirs->word != MFAB_ALLGATHER_FLAT && theirs->tree == gather->head.tree &&
         memcmp(theirs->step, gather->head.step, MFAB_STEP_BYTES) == 0;
}

static bool has_said(const mfab_group_t *group, int rank, mfab_allgather_word_t word) {
  const mfab_allgather_buffer_t *heard = heard_from(group, rank);
  return peer_of(group, rank)->takes_part && word_in(heard) == word &&
         is_of_this_tree(&group->allgather, heard->memory);
}

static mfab_status_t say(mfab_group_t *group, int rank, mfab_allgather_word_t word, mfab_part_t body) {
  mfab_wire_gather_t *head = NULL;
  if (!peer_of(group, rank)->takes_part)
    return MFAB_OK;
  size_t bytes = body.bytes < SIZE_MAX / 2 ? sizeof *head + body.bytes : body.bytes;
  mfab_status_t status = mfab_group_draft(group, bytes, (void **)&head);
  if (!head)
    return status;
  *head = group->allgather.head;
  head->call = peer_of(group, rank)->calls;
  head->word = word;
  if (body.bytes > 0)
    memcpy(head + 1, body.data, body.bytes);
  return mfab_group_post(group, rank, MFAB_MESSAGE_GATHER, bytes);
}

static mfab_status_t keep(mfab_group_t *group, int rank, const mfab_wire_gather_t *theirs, size_t bytes) {
  mfab_allgather_peer_t *peer = peer_of(group, rank);
  mfab_allgather_buffer_t *heard = &peer->heard[theirs->call % 2];
  if (theirs->word <= word_in(heard))
    return mfab_fail_malformed(rank, "its messages in a gather are out of order");
  mfab_status_t status = reserve(heard, bytes);
  if (status < 0)
    return status;
  memcpy(heard->memory, theirs, bytes);
  heard->bytes = bytes;
  if (peer->takes_part && theirs->call == peer->calls && !is_of_this_tree(&group->allgather, theirs))
    mfab_allgather_leave_tree(group);
  return MFAB_OK;
}

mfab_status_t mfab_allgather_hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  mfab_allgather_peer_t *peer = peer_of(group, rank);
  const mfab_wire_gather_t *theirs = body;
  if (bytes < sizeof *theirs)
    return mfab_fail_malformed(rank, "its part of a gather is cut short");
  if (theirs->word > MFAB_ALLGATHER_FENCED)
    return mfab_fail_malformed(rank, "its word in a gather is out of range");
  int32_t ahead = (int32_t)(theirs->call - peer->calls);
  if (ahead > 1)
    return mfab_fail_malformed(rank, "it is two collective calls ahead");
  if (ahead < 0) /* this rank had the result, and did not wait for it */
    return MFAB_OK;
  if (theirs->word == MFAB_ALLGATHER_FENCE) {
    mfab_wire_gather_t answer = {.call = theirs->call, .word = MFAB_ALLGATHER_FENCED};
    return mfab_group_send(group, rank, MFAB_MESSAGE_GATHER, &answer, sizeof answer);
  }
  if (theirs->word != MFAB_ALLGATHER_FENCED)
    return keep(group, rank, theirs, bytes);
  group->allgather.fences -= peer->fencing;
  peer->fencing = false;
  return MFAB_OK;
}

static size_t run_bytes(size_t part_bytes) {
  return sizeof(mfab_wire_run_t) + (part_bytes + 7) / 8 * 8;
}

/* Equal parts share a run, so a barrier's result does not grow with the members. */
static mfab_status_t add_run(mfab_allgather_state_t *gather, uint32_t ranks, mfab_part_t part) {
  mfab_allgather_buffer_t *runs = &gather->runs;
  mfab_wire_run_t *run = runs->bytes > 0 ? (void *)((char *)runs->memory + gather->last_run) : NULL;
  if (run && run->bytes == part.bytes && (part.bytes == 0 || memcmp(run + 1, part.data, part.bytes) == 0)) {
    run->ranks += ranks;
    return MFAB_OK;
  }
  mfab_status_t status = reserve(runs, runs->bytes + run_bytes(part.bytes));
  if (status < 0)
    return status;
  gather->last_run = runs->bytes;
  runs->bytes += run_bytes(part.bytes);
  run = memset((char *)runs->memory + gather->last_run, 0, run_bytes(part.bytes));
  *run = (mfab_wire_run_t){ranks, (uint32_t)part.bytes};
  if (part.bytes > 0)
    memcpy(run + 1, part.data, part.bytes);
  return MFAB_OK;
}

/* Adds the runs that `rank` sent, which must cover this many members. */
static mfab_status_t add_runs(mfab_group_t *group, int rank, uint32_t members) {
  mfab_part_t rest = body_in(heard_from(group, rank));
  while (rest.bytes >= sizeof(mfab_wire_run_t)) {
    const mfab_wire_run_t *run = rest.data;
    size_t bytes = run_bytes(run->bytes);
    if (run->ranks == 0 || run->ranks > members || bytes > rest.bytes)
      break;
    mfab_status_t status = add_run(&group->allgather, run->ranks, (mfab_part_t){run + 1, run->bytes});
    if (status < 0)
      return status;
    members -= run->ranks;
    rest = (mfab_part_t){(const char *)run + bytes, rest.bytes - bytes};
  }
  return rest.bytes > 0 || members > 0 ? mfab_fail_malformed(rank, "its parts do not match the members")
                                       : MFAB_OK;
}

static mfab_part_t all_runs(const mfab_allgather_state_t *gather) {
  return (mfab_part_t){gather->runs.memory, gather->runs.bytes};
}

static mfab_status_t end_with_result(mfab_group_t *group) {
  const mfab_wire_run_t *run = group->allgather.runs.memory;
  uint32_t taken = 0;
  for (int rank = 0; rank < group->size; rank++) {
    mfab_allgather_peer_t *peer = peer_of(group, rank);
    if (!peer->listed)
      continue;
    if (taken++ == run->ranks) {
      run = (const void *)((const char *)run + run_bytes(run->bytes));
      taken = 1;
    }
    if (peer->takes_part)
      peer->part = (mfab_part_t){run + 1, run->bytes};
  }
  group->allgather.phase = MFAB_AWAITS_NOTHING;
  return MFAB_OK;
}

/* How many of a subtree's members each child of its first has at and below it. The last may have fewer. */
static uint32_t child_span(uint32_t members) {
  return (members - 1 + MFAB_ALLGATHER_FAN_OUT - 1) / MFAB_ALLGATHER_FAN_OUT;
}

/* A subtree is a range of the members in rank order, under its first. So runs join in order, and ranks that
 * share a host mostly share a subtree. */
static void find_neighbours(mfab_group_t *group, uint32_t own_place) {
  mfab_allgather_state_t *gather = &group->allgather;
  uint32_t parent_place = UINT32_MAX;
  uint32_t end = gather->members;
  for (uint32_t first = 0; first != own_place;) {
    uint32_t span = child_span(end - first);
    parent_place = first;
    first += 1 + (own_place - first - 1) / span * span;
    end = (uint32_t)mfab_min(first + span, end);
  }
  uint32_t span = child_span(end - own_place);
  uint32_t place = 0;
  for (int rank = 0; place < end; rank++) {
    if (!peer_of(group, rank)->listed)
      continue;
    if (place == parent_place)
      gather->parent = rank;
    if (place == own_place + 1 + (uint32_t)gather->child_count * span) {
      gather->children[gather->child_count].rank = rank;
      gather->children[gather->child_count++].members = (uint32_t)mfab_min(span, end - place);
    }
    place++;
  }
}

static mfab_status_t go_flat(mfab_group_t *group) {
  mfab_allgather_state_t *gather = &group->allgather;
  bool holds_result = gather->phase >= MFAB_AWAITS_READY;
  mfab_status_t status = MFAB_OK;
  gather->phase = MFAB_AWAITS_FLAT_PARTS;
  for (int rank = 0; status >= 0 && rank < group->size; rank++)
    status = say(group, rank, MFAB_ALLGATHER_FLAT, gather->own);
  return status >= 0 && holds_result ? end_with_result(group) : status;
}

/* Returns this rank's place among them. */
static uint32_t list_members(mfab_group_t *group) {
  mfab_allgather_state_t *gather = &group->allgather;
  uint32_t own_place = 0;
  for (int rank = 0; rank < group->size; rank++) {
    mfab_allgather_peer_t *peer = peer_of(group, rank);
    peer->takes_part = group->members[rank].enrolled;
    peer->listed = mfab_group_is_member(group, rank);
    if (!peer->listed)
      continue;
    own_place += rank < group->rank;
    gather->members++;
    gather->head.tree = (gather->head.tree + (uint64_t)rank + 1) * 0x9e3779b97f4a7c15U;
  }
  return own_place;
}

mfab_status_t mfab_allgather_begin(mfab_group_t *group, mfab_part_t own, const char *step) {
  mfab_allgather_state_t *gather = &group->allgather;
  *gather = (mfab_allgather_state_t){.step = step,
                                     .head.tree = (uint64_t)group->epoch << 32,
                                     .own = own,
                                     .epoch = group->epoch,
                                     .parent = -1,
                                     .runs = gather->runs};
  memcpy(gather->head.step, step, strnlen(step, MFAB_STEP_BYTES));
  uint32_t own_place = list_members(group);
  bool is_flat = gather->members <= MFAB_MOST_FLAT_RANKS || own.bytes > MFAB_MOST_TREE_PART_BYTES;
  mfab_status_t status = mfab_group_health(group);
  for (int rank = 0; status >= 0 && rank < group->size; rank++) {
    mfab_allgather_peer_t *peer = peer_of(group, rank);
    const mfab_allgather_buffer_t *heard = heard_from(group, rank);
    if (!peer->listed)
      continue;
    is_flat |= heard->bytes > 0 && !is_of_this_tree(gather, heard->memory);
    peer->fencing = peer->unfenced && !is_flat;
    peer->unfenced = false;
    gather->fences += peer->fencing;
    if (peer->fencing)
      status = say(group, rank, MFAB_ALLGATHER_FENCE, (mfab_part_t){0});
  }
  if (status < 0 || is_flat)
    return status < 0 ? status : go_flat(group);
  find_neighbours(group, own_place);
  return MFAB_OK;
}

static bool children_have_said(const mfab_group_t *group, mfab_allgather_word_t word) {
  for (int i = 0; i < group->allgather.child_count; i++)
    if (!has_said(group, group->allgather.children[i].rank, word))
      return false;
  return true;
}

static mfab_status_t tell_children(mfab_group_t *group, mfab_allgather_word_t word, mfab_part_t body) {
  mfab_status_t status = MFAB_OK;
  for (int i = 0; status >= 0 && i < group->allgather.child_count; i++)
    status = say(group, group->allgather.children[i].rank, word, body);
  return status;
}

static mfab_status_t pass_parts_up(mfab_group_t *group) {
  mfab_allgather_state_t *gather = &group->allgather;
  mfab_status_t status = add_run(gather, 1, gather->own);
  for (int i = 0; status >= 0 && i < gather->child_count; i++)
    status = add_runs(group, gather->children[i].rank, gather->children[i].members);
  return status < 0 || gather->parent < 0 ? status
                                          : say(group, gather->parent, MFAB_ALLGATHER_UP, all_runs(gather));
}

static mfab_status_t pass_result_down(mfab_group_t *group) {
  mfab_allgather_state_t *gather = &group->allgather;
  mfab_status_t status = MFAB_OK;
  if (gather->parent >= 0) {
    gather->runs.bytes = 0;
    status = add_runs(group, gather->parent, gather->members);
  }
  return status < 0 ? status : tell_children(group, MFAB_ALLGATHER_RESULT, all_runs(gather));
}

/* Passes the next wave on, or gives MFAB_EMPTY if it has yet to come. */
static mfab_status_t pass_wave(mfab_group_t *group) {
  const mfab_allgather_state_t *gather = &group->allgather;
  bool is_root = gather->parent < 0;
  switch (gather->phase) {
  case MFAB_AWAITS_PARTS:
    return gather->fences == 0 && children_have_said(group, MFAB_ALLGATHER_UP) ? pass_parts_up(group)
                                                                               : MFAB_EMPTY;
  case MFAB_AWAITS_RESULT:
    return is_root || has_said(group, gather->parent, MFAB_ALLGATHER_RESULT) ? pass_result_down(group)
                                                                             : MFAB_EMPTY;
  case MFAB_AWAITS_READY:
    if (!children_have_said(group, MFAB_ALLGATHER_READY))
      return MFAB_EMPTY;
    return is_root ? MFAB_OK : say(group, gather->parent, MFAB_ALLGATHER_READY, (mfab_part_t){0});
  default:
    return is_root || has_said(group, gather->parent, MFAB_ALLGATHER_DONE)
               ? tell_children(group, MFAB_ALLGATHER_DONE, (mfab_part_t){0})
               : MFAB_EMPTY;
  }
}

static mfab_status_t advance_in_tree(mfab_group_t *group) {
  mfab_allgather_state_t *gather = &group->allgather;
  mfab_status_t status = pass_wave(group);
  for (; status == MFAB_OK && gather->phase < MFAB_AWAITS_DONE; status = pass_wave(group))
    gather->phase++;
  if (status == MFAB_OK)
    return end_with_result(group);
  return status == MFAB_EMPTY && (gather->leaves_tree || group->epoch != gather->epoch) ? go_flat(group)
                                                                                        : status;
}

/* A death can part the survivors, since its last message may have reached only some. */
mfab_status_t mfab_allgather_fail_other_call(const mfab_group_t *group, int peer, const char *theirs) {
  mfab_fail(MFAB_ERR_PEER, "rank %d is in another collective call (%.*s), and was expected %s", peer,
            MFAB_STEP_BYTES, theirs, group->allgather.step);
  for (int rank = 0; rank < group->size; rank++)
    if (group->members[rank].lost && group->members[rank].losses > 0)
      return mfab_fail(MFAB_ERR_PEER, "rank %d died; %s", rank, mfab_last_error());
  return MFAB_ERR_PEER;
}

static bool has_given_flat(const mfab_group_t *group, int rank) {
  return peer_of(group, rank)->takes_part && word_in(heard_from(group, rank)) == MFAB_ALLGATHER_FLAT;
}

static mfab_status_t advance_flat(mfab_group_t *group) {
  mfab_allgather_state_t *gather = &group->allgather;
  for (; gather->next_flat < group->size; gather->next_flat++) {
    int rank = gather->next_flat;
    const mfab_wire_gather_t *theirs = heard_from(group, rank)->memory;
    if (has_given_flat(group, rank) && memcmp(theirs->step, gather->head.step, MFAB_STEP_BYTES) != 0)
      return mfab_allgather_fail_other_call(group, rank, theirs->step);
    if (!has_given_flat(group, rank) && peer_of(group, rank)->takes_part && !group->members[rank].lost)
      return MFAB_EMPTY;
  }
  for (int rank = 0; rank < group->size; rank++)
    if (has_given_flat(group, rank))
      peer_of(group, rank)->part = body_in(heard_from(group, rank));
  gather->phase = MFAB_AWAITS_NOTHING;
  return MFAB_OK;
}

mfab_status_t mfab_allgather_advance(mfab_group_t *group) {
  const mfab_allgather_state_t *gather = &group->allgather;
  mfab_status_t status = gather->phase < MFAB_AWAITS_FLAT_PARTS ? advance_in_tree(group) : MFAB_OK;
  return status >= 0 && gather->phase == MFAB_AWAITS_FLAT_PARTS ? advance_flat(group) : status;
}

void mfab_allgather_leave_tree(mfab_group_t *group) {
  group->allgather.leaves_tree = true;
}

int mfab_allgather_awaited(const mfab_group_t *group) {
  return group->allgather.phase == MFAB_AWAITS_FLAT_PARTS ? group->allgather.next_flat : -1;
}

mfab_part_t mfab_allgather_part(const mfab_group_t *group, int rank) {
  return peer_of(group, rank)->part;
}

void mfab_allgather_end(mfab_group_t *group) {
  for (int rank = 0; rank < group->size; rank++) {
    mfab_allgather_peer_t *peer = peer_of(group, rank);
    if (peer->takes_part)
      empty(&peer->heard[peer->calls++ % 2]);
    peer->takes_part = peer->fencing = false;
    peer->part = (mfab_part_t){0};
  }
  empty(&group->allgather.runs);
}

void mfab_allgather_renew(mfab_allgather_peer_t *peer) {
  peer->calls = 0;
  peer->takes_part = false;
  empty(&peer->heard[0]);
  empty(&peer->heard[1]);
}

void mfab_allgather_free(mfab_group_t *group) {
  for (int rank = 0; group->members && rank < group->size; rank++) {
    free(peer_of(group, rank)->heard[0].memory);
    free(peer_of(group, rank)->heard[1].memory);
  }
  free(group->allgather.runs.memory);
}
