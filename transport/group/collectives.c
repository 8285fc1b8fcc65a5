/* Waits on peers, and the collective calls. These are built on the group's own messages rather than MPI's
 * collectives, so that a timeout can name the rank that is missing. */
#include "transport/group/group_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NAMED_RANKS = 8, LONG_WAIT_NS = 1000000 };

/* A ping has a byte of body for the rank that its sender waits for. */
static mfab_status_t hear_ping(void *context, int peer, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  (void)body;
  if (bytes > 0 && group->awaited_ns == 0 && mfab_group_is_member(group, peer)) {
    group->awaited_ns = mfab_clock_ns();
    group->awaited_by = peer;
  }
  group->members[peer].asked = true;
  group->asked = true;
  return MFAB_OK;
}

mfab_status_t mfab_collectives_answer_pings(mfab_group_t *group) {
  mfab_status_t status = MFAB_OK;
  group->asked = false;
  group->awaited_ns = 0;
  for (int peer = 0; status >= 0 && peer < group->size; peer++) {
    if (group->members[peer].asked)
      status = mfab_group_send(group, peer, MFAB_MESSAGE_PONG, NULL, 0);
    group->members[peer].asked = false;
  }
  return status;
}

/* No other message will do for an answer, since a progress thread goes on while its program hangs. */
static mfab_status_t hear_pong(void *context, int peer, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  (void)body;
  (void)bytes;
  group->members[peer].answered = true;
  return MFAB_OK;
}

void mfab_collectives_listen(mfab_group_t *group) {
  mfab_group_listen(group, MFAB_MESSAGE_PING, hear_ping, group);
  mfab_group_listen(group, MFAB_MESSAGE_PONG, hear_pong, group);
  mfab_group_listen(group, MFAB_MESSAGE_GATHER, mfab_allgather_hear, group);
}

void mfab_group_on_wait(mfab_group_t *group, mfab_status_t (*progress)(void *context), void *context) {
  group->on_wait = progress;
  group->wait_context = context;
}

void mfab_group_on_pause(mfab_group_t *group, mfab_status_t (*call)(void *context), void *context) {
  group->on_pause = call;
  group->pause_context = context;
}

mfab_wait_t mfab_wait_begin(const mfab_group_t *group, const char *step) {
  return (mfab_wait_t){.deadline = mfab_deadline_after(group->timeout_s), .step = step};
}

/* The rank that a wait is on may itself be waiting. The ranks that do not answer are the cause. */
static mfab_status_t ping_all(mfab_group_t *group, int suspect) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && peer < group->size; peer++) {
    group->members[peer].answered = peer == group->rank;
    if (peer != group->rank)
      status = mfab_group_send(group, peer, MFAB_MESSAGE_PING, "", peer == suspect);
  }
  return status;
}

static mfab_status_t fail_timeout(mfab_group_t *group, const mfab_wait_t *wait, int suspect) {
  char names[MOST_NAMED_RANKS * 16 + 16] = "";
  int silent = 0;
  for (int peer = 0; peer < group->size; peer++)
    if (!group->members[peer].answered && !group->members[peer].lost && silent++ <= MOST_NAMED_RANKS)
      (void)snprintf(names + strlen(names), sizeof names - strlen(names),
                     silent > MOST_NAMED_RANKS ? " and more"
                     : silent > 1              ? ", rank %d"
                                               : "rank %d",
                     peer);
  if (silent == 0)
    (void)snprintf(names, sizeof names, suspect < 0 ? "any rank" : "rank %d", suspect);
  return mfab_fail(MFAB_ERR_TIMEOUT, "timed out after %g s waiting for %s %s%s", group->timeout_s, names,
                   wait->step, silent > 0 ? " (no answer to a ping)" : "");
}

mfab_status_t mfab_wait_check(mfab_group_t *group, mfab_wait_t *wait, int suspect) {
  uint64_t waited_ns = mfab_clock_ns() - wait->deadline.start_ns;
  mfab_status_t status = MFAB_OK;
  if (!wait->pinged && waited_ns > wait->deadline.span_ns / 2) {
    /* If this rank was itself away, the peers still get half the deadline to answer. */
    wait->deadline.start_ns += waited_ns - wait->deadline.span_ns / 2;
    wait->pinged = true;
    status = ping_all(group, suspect);
  } else if (waited_ns >= wait->deadline.span_ns) {
    status = fail_timeout(group, wait, suspect);
  } else if (mfab_interrupted(waited_ns)) {
    status = mfab_fail(MFAB_ERR_INTERRUPTED, "interrupted while waiting for a rank %s", wait->step);
  }
  return status < 0 ? mfab_group_abort(group, status) : MFAB_OK;
}

mfab_status_t mfab_wait_pause(mfab_group_t *group, mfab_wait_t *wait, int suspect) {
  mfab_status_t status = mfab_wait_check(group, wait, suspect);
  uint64_t now_ns = mfab_clock_ns();
  if (status >= 0 && group->on_pause && now_ns - wait->deadline.start_ns >= LONG_WAIT_NS)
    status = group->on_pause(group->pause_context);
  if (wait->movements != group->movements || wait->moved_ns == 0) {
    wait->movements = group->movements;
    wait->moved_ns = now_ns;
  }
  if (status >= 0)
    mfab_pause(now_ns - wait->moved_ns);
  return status;
}

static mfab_status_t refuse_guest(const mfab_group_t *group) {
  if (group->members[group->rank].enrolled)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_STATE,
                   "this rank joined a running job, and makes no collective call until it is admitted");
}

/* Gives every rank `mine`, and waits for theirs. End it with end_gather, whatever the status. The tree is
 * left well before the pings, which must go to the rank whose part is missing. */
static mfab_status_t begin_gather(mfab_group_t *group, const void *mine, size_t bytes, const char *step) {
  mfab_status_t status = mfab_allgather_begin(group, (mfab_part_t){mine, bytes}, step);
  mfab_wait_t wait = mfab_wait_begin(group, step);
  if (status >= 0)
    status = mfab_allgather_advance(group);
  while (status == MFAB_EMPTY) {
    status = group->on_wait ? group->on_wait(group->wait_context) : mfab_group_progress(group);
    if (mfab_clock_ns() - wait.deadline.start_ns > wait.deadline.span_ns / 4)
      mfab_allgather_leave_tree(group);
    if (status >= 0)
      status = mfab_allgather_advance(group);
    if (status == MFAB_EMPTY)
      status = mfab_first_error(MFAB_EMPTY, mfab_wait_pause(group, &wait, mfab_allgather_awaited(group)));
  }
  return status;
}

static mfab_status_t end_gather(mfab_group_t *group, mfab_status_t status) {
  mfab_allgather_end(group);
  return status < 0 ? mfab_group_abort(group, status) : MFAB_OK;
}

mfab_status_t mfab_group_allgatherv(mfab_group_t *group, const void *mine, const uint32_t *counts,
                                    size_t element_bytes, void *all, const char *step) {
  if (refuse_guest(group) < 0)
    return MFAB_ERR_STATE;
  mfab_status_t status = begin_gather(group, mine, (counts ? counts[group->rank] : 1) * element_bytes, step);
  char *place = all;
  for (int peer = 0; status >= 0 && peer < group->size; peer++) {
    mfab_part_t theirs = mfab_allgather_part(group, peer);
    size_t bytes = (counts ? counts[peer] : 1) * element_bytes;
    if (!theirs.data)
      memset(place, 0, bytes);
    else if (theirs.bytes != bytes)
      status = mfab_allgather_fail_other_call(group, peer, step);
    else if (bytes > 0)
      memcpy(place, theirs.data, bytes);
    place += bytes;
  }
  return end_gather(group, status);
}

mfab_status_t mfab_group_allgather(mfab_group_t *group, const void *mine, size_t bytes, void *all,
                                   const char *step) {
  return mfab_group_allgatherv(group, mine, NULL, bytes, all, step);
}

/* What a rank brings to an agreement, as far as the text goes. Without an error it brings nothing. */
typedef struct verdict {
  int32_t status;
  char text[MFAB_ERROR_TEXT_BYTES - 32];
} verdict_t;

static mfab_status_t first_verdict(const mfab_group_t *group) {
  mfab_part_t first = {0};
  int first_rank = 0;
  bool unanimous = true;
  for (int rank = 0; rank < group->size; rank++) {
    mfab_part_t theirs = mfab_allgather_part(group, rank);
    bool failed = theirs.data && theirs.bytes >= offsetof(verdict_t, text);
    if (failed && !first.data) {
      first = theirs;
      first_rank = rank;
    }
    if (!theirs.data && group->view)
      continue;
    unanimous &= failed && theirs.bytes == first.bytes && memcmp(theirs.data, first.data, first.bytes) == 0;
  }
  if (!first.data)
    return MFAB_OK;
  verdict_t verdict = {0};
  memcpy(&verdict, first.data, first.bytes < sizeof verdict ? first.bytes : sizeof verdict - 1);
  mfab_status_t status = verdict.status < 0 ? verdict.status : MFAB_ERR_PEER;
  return unanimous ? mfab_fail(status, "%s", verdict.text)
                   : mfab_fail(status, "rank %d: %s", first_rank, verdict.text);
}

mfab_status_t mfab_group_agree(mfab_group_t *group, mfab_status_t status, const char *step) {
  if (refuse_guest(group) < 0)
    return MFAB_ERR_STATE;
  verdict_t mine;
  size_t bytes = 0;
  mine.status = status;
  if (status < 0) {
    (void)snprintf(mine.text, sizeof mine.text, "%s", mfab_last_error());
    bytes = offsetof(verdict_t, text) + strlen(mine.text);
  }
  mfab_status_t gathered = begin_gather(group, &mine, bytes, step);
  mfab_status_t verdict = gathered < 0 ? gathered : first_verdict(group);
  gathered = end_gather(group, gathered);
  if (gathered >= 0)
    return verdict;
  return status < 0 ? mfab_fail(status, "%s", mine.text) : gathered;
}

/* Gathers into new memory, which the caller frees. NULL once the group has failed. */
static void *gather_new(mfab_group_t *group, const void *mine, size_t bytes, const char *step) {
  void *all = calloc((size_t)group->size, bytes);
  if (!all)
    mfab_group_abort(group, mfab_fail_memory("a gather"));
  else if (mfab_group_allgather(group, mine, bytes, all, step) >= 0)
    return all;
  free(all);
  return NULL;
}

static mfab_status_t require_equal(const char *name, int rank, int64_t value, int other,
                                   int64_t other_value) {
  if (value == other_value)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_ARGUMENT, "the ranks differ in %s: rank %d has %lld, and rank %d has %lld", name,
                   rank, (long long)value, other, (long long)other_value);
}

mfab_status_t mfab_group_compare(const mfab_group_t *group, const mfab_shared_value_t *values, size_t count,
                                 int peer, const int64_t *theirs) {
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; status >= 0 && i < count; i++)
    status = require_equal(values[i].name, peer, theirs[i], group->rank, values[i].value);
  return status;
}

mfab_status_t mfab_group_require_same(mfab_group_t *group, const mfab_shared_value_t *values, size_t count) {
  if (refuse_guest(group) < 0)
    return MFAB_ERR_STATE;
  int64_t *mine = calloc(count + 1, sizeof *mine);
  if (!mine)
    return mfab_group_abort(group, mfab_fail_memory("a gather"));
  for (size_t i = 0; i < count; i++)
    mine[i] = values[i].value;
  int64_t *all = gather_new(group, mine, (count + 1) * sizeof *mine, "to compare settings");
  free(mine);
  if (!all)
    return mfab_group_health(group);
  mfab_status_t status = MFAB_OK;

  int first = 0;
  while (!mfab_group_is_member(group, first))
    first++;
  const int64_t *theirs = all + (size_t)first * (count + 1);
  for (int rank = first + 1; status >= 0 && rank < group->size; rank++)
    for (size_t i = 0; status >= 0 && mfab_group_is_member(group, rank) && i < count; i++)
      status = require_equal(values[i].name, first, theirs[i], rank, all[(size_t)rank * (count + 1) + i]);
  free(all);
  return status;
}
