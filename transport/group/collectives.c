/* Waits on peers, and the collective calls. These are built on the group's own messages rather than MPI's
 * collectives, so that a timeout can name the rank that is missing. */
#include "transport/group/group_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NAMED_RANKS = 8, LONG_WAIT_NS = 1000000, MOST_KEPT_BYTES = 4096 };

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

static mfab_status_t hear_gather(void *context, int peer, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  mfab_member_t *member = &group->members[peer];
  mfab_contribution_t *contribution = &member->contributions[member->gathers % 2];
  if (member->gathers > member->gathers_taken + 1)
    return mfab_fail_malformed(peer, "it is two collective calls ahead");
  if (bytes < sizeof *contribution->gather)
    return mfab_fail_malformed(peer, "its part of a gather is cut short");
  if (contribution->capacity < bytes) {
    free(contribution->gather);
    *contribution = (mfab_contribution_t){.gather = malloc(bytes)};
    if (!contribution->gather)
      return mfab_fail_memory("a gather");
    contribution->capacity = bytes;
  }
  memcpy(contribution->gather, body, bytes);
  contribution->bytes = bytes - sizeof *contribution->gather;
  member->gathers++;
  return MFAB_OK;
}

void mfab_collectives_listen(mfab_group_t *group) {
  mfab_group_listen(group, MFAB_MESSAGE_PING, hear_ping, group);
  mfab_group_listen(group, MFAB_MESSAGE_PONG, hear_pong, group);
  mfab_group_listen(group, MFAB_MESSAGE_GATHER, hear_gather, group);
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

static bool is_awaited(const mfab_group_t *group, int peer) {
  const mfab_member_t *member = &group->members[peer];
  return member->gathering && member->gathers <= member->gathers_taken && !member->lost;
}

static mfab_status_t await_member(mfab_group_t *group, mfab_wait_t *wait, int peer) {
  mfab_status_t status = MFAB_OK;
  while (status >= 0 && is_awaited(group, peer)) {
    status = group->on_wait ? group->on_wait(group->wait_context) : mfab_group_progress(group);
    if (status >= 0 && is_awaited(group, peer))
      status = mfab_wait_pause(group, wait, peer);
  }
  return status;
}

/* The peer's part of the gather that is under way. NULL if the peer died without giving one. */
static const mfab_contribution_t *contribution_of(const mfab_group_t *group, int peer) {
  const mfab_member_t *member = &group->members[peer];
  bool has_given = member->gathering && member->gathers > member->gathers_taken;
  return has_given ? &member->contributions[member->gathers_taken % 2] : NULL;
}

static mfab_status_t contribute(mfab_group_t *group, int peer, const mfab_wire_gather_t *head,
                                const void *mine, size_t bytes) {
  mfab_wire_gather_t *gather = NULL;
  mfab_status_t status =
      mfab_group_draft(group, bytes < SIZE_MAX / 2 ? sizeof *gather + bytes : bytes, (void **)&gather);
  if (!gather)
    return status;
  *gather = *head;
  if (bytes > 0)
    memcpy(gather->bytes, mine, bytes);
  return mfab_group_post(group, peer, MFAB_MESSAGE_GATHER, sizeof *gather + bytes);
}

/* A death can part the survivors, since its last message may have reached only some. */
static mfab_status_t fail_other_call(const mfab_group_t *group, int peer, const char *step) {
  const mfab_wire_gather_t *theirs = contribution_of(group, peer)->gather;
  mfab_fail(MFAB_ERR_PEER, "rank %d is in another collective call (%.*s), and was expected %s", peer,
            (int)sizeof theirs->step, theirs->step, step);
  for (int rank = 0; rank < group->size; rank++)
    if (group->members[rank].lost && group->members[rank].losses > 0)
      return mfab_fail(MFAB_ERR_PEER, "rank %d died; %s", rank, mfab_last_error());
  return MFAB_ERR_PEER;
}

static mfab_status_t refuse_guest(const mfab_group_t *group) {
  if (group->members[group->rank].enrolled)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_STATE,
                   "this rank joined a running job, and makes no collective call until it is admitted");
}

/* Gives every rank `mine`, and waits for theirs. End it with end_gather, whatever the status. */
static mfab_status_t begin_gather(mfab_group_t *group, const void *mine, size_t bytes, const char *step) {
  mfab_wire_gather_t head = {0};
  memcpy(head.step, step, strnlen(step, sizeof head.step));
  mfab_status_t status = mfab_group_health(group);
  for (int peer = 0; peer < group->size; peer++)
    group->members[peer].gathering = group->members[peer].enrolled;
  for (int peer = 0; status >= 0 && peer < group->size; peer++)
    if (group->members[peer].gathering)
      status = contribute(group, peer, &head, mine, bytes);
  mfab_wait_t wait = mfab_wait_begin(group, step);
  for (int peer = 0; status >= 0 && peer < group->size; peer++) {
    status = await_member(group, &wait, peer);
    const mfab_contribution_t *theirs = contribution_of(group, peer);
    if (status >= 0 && theirs && memcmp(theirs->gather->step, head.step, sizeof head.step) != 0)
      status = fail_other_call(group, peer, step);
  }
  return status;
}

/* A barrier should allocate nothing, and a long gather should leave nothing behind. */
static mfab_status_t end_gather(mfab_group_t *group, mfab_status_t status) {
  for (int peer = 0; peer < group->size; peer++) {
    mfab_member_t *member = &group->members[peer];
    if (!member->gathering)
      continue;
    member->gathering = false;
    mfab_contribution_t *contribution = &member->contributions[member->gathers_taken++ % 2];
    if (contribution->capacity > MOST_KEPT_BYTES) {
      free(contribution->gather);
      *contribution = (mfab_contribution_t){0};
    }
  }
  return status < 0 ? mfab_group_abort(group, status) : MFAB_OK;
}

mfab_status_t mfab_group_allgather(mfab_group_t *group, const void *mine, size_t bytes, void *all,
                                   const char *step) {
  if (refuse_guest(group) < 0)
    return MFAB_ERR_STATE;
  mfab_status_t status = begin_gather(group, mine, bytes, step);
  for (int peer = 0; status >= 0 && peer < group->size; peer++) {
    const mfab_contribution_t *theirs = contribution_of(group, peer);
    if (!theirs)
      memset((char *)all + (size_t)peer * bytes, 0, bytes);
    else if (theirs->bytes != bytes)
      status = fail_other_call(group, peer, step);
    else if (bytes > 0)
      memcpy((char *)all + (size_t)peer * bytes, theirs->gather->bytes, bytes);
  }
  return end_gather(group, status);
}

/* What a rank brings to an agreement, as far as the text goes. Without an error it brings nothing. */
typedef struct verdict {
  int32_t status;
  char text[MFAB_ERROR_TEXT_BYTES - 32];
} verdict_t;

static mfab_status_t first_verdict(const mfab_group_t *group) {
  const mfab_contribution_t *first = NULL;
  int first_rank = 0;
  bool unanimous = true;
  for (int rank = 0; rank < group->size; rank++) {
    const mfab_contribution_t *theirs = contribution_of(group, rank);
    bool failed = theirs && theirs->bytes >= offsetof(verdict_t, text);
    if (failed && !first) {
      first = theirs;
      first_rank = rank;
    }
    if (!theirs && group->view)
      continue;
    unanimous &= failed && theirs->bytes == first->bytes &&
                 memcmp(theirs->gather->bytes, first->gather->bytes, first->bytes) == 0;
  }
  if (!first)
    return MFAB_OK;
  verdict_t verdict = {0};
  memcpy(&verdict, first->gather->bytes, first->bytes < sizeof verdict ? first->bytes : sizeof verdict - 1);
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
      if (all[(size_t)rank * (count + 1) + i] != theirs[i])
        status = mfab_fail(MFAB_ERR_ARGUMENT,
                           "the ranks differ in %s: rank %d has %lld, and rank %d has %lld", values[i].name,
                           first, (long long)theirs[i], rank, (long long)all[(size_t)rank * (count + 1) + i]);
  free(all);
  return status;
}
