/* Waits on peers, and the collective calls. These are built on the group's own messages rather than MPI's
 * collectives, so that a timeout can name the rank that is missing. */
#include "transport/group/group_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NAMED_RANKS = 8 };

static mfab_status_t hear_ping(void *context, int peer, const void *body, size_t bytes) {
  (void)body;
  (void)bytes;
  return mfab_group_send(context, peer, MFAB_MESSAGE_PONG, NULL, 0);
}

static mfab_status_t hear_gather(void *context, int peer, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  mfab_member_t *member = &group->members[peer];
  size_t parity = member->gathers % 2;
  if (member->gathers > group->gathers + 1)
    return mfab_fail_malformed(peer, "it is two collective calls ahead");
  free(member->gathered[parity]);
  if (!(member->gathered[parity] = malloc(bytes + 1)))
    return mfab_fail_memory("a gather");
  memcpy(member->gathered[parity], body, bytes);
  member->gathered_bytes[parity] = bytes;
  member->gathers++;
  return MFAB_OK;
}

void mfab_collectives_listen(mfab_group_t *group) {
  mfab_group_listen(group, MFAB_MESSAGE_PING, hear_ping, group);
  mfab_group_listen(group, MFAB_MESSAGE_GATHER, hear_gather, group);
}

void mfab_group_on_wait(mfab_group_t *group, mfab_status_t (*progress)(void *context), void *context) {
  group->on_wait = progress;
  group->wait_context = context;
}

mfab_wait_t mfab_wait_begin(const mfab_group_t *group, const char *step) {
  return (mfab_wait_t){.deadline = mfab_deadline_after(group->timeout_s), .step = step};
}

/* The rank that a wait is on may itself be waiting. The ranks that do not answer are the cause. */
static mfab_status_t ping_all(mfab_group_t *group) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && peer < group->size; peer++) {
    group->members[peer].answered = peer == group->rank;
    if (peer != group->rank)
      status = mfab_group_send(group, peer, MFAB_MESSAGE_PING, NULL, 0);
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
    status = ping_all(group);
  } else if (waited_ns >= wait->deadline.span_ns) {
    status = fail_timeout(group, wait, suspect);
  } else if (mfab_interrupted(waited_ns)) {
    status = mfab_fail(MFAB_ERR_INTERRUPTED, "interrupted while waiting for a rank %s", wait->step);
  }
  return status < 0 ? mfab_group_abort(group, status) : MFAB_OK;
}

mfab_status_t mfab_wait_pause(mfab_group_t *group, mfab_wait_t *wait, int suspect) {
  mfab_status_t status = mfab_wait_check(group, wait, suspect);
  if (wait->movements != group->movements || wait->moved_ns == 0) {
    wait->movements = group->movements;
    wait->moved_ns = mfab_clock_ns();
  }
  if (status >= 0)
    mfab_pause(mfab_clock_ns() - wait->moved_ns);
  return status;
}

static bool is_awaited(const mfab_group_t *group, int peer) {
  return group->members[peer].gathers <= group->gathers && !group->members[peer].lost;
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

mfab_status_t mfab_group_allgather(mfab_group_t *group, const void *mine, size_t bytes, void *all,
                                   const char *step) {
  mfab_status_t status = mfab_group_health(group);
  for (int peer = 0; status >= 0 && peer < group->size; peer++)
    status = mfab_group_send(group, peer, MFAB_MESSAGE_GATHER, mine, bytes);
  mfab_wait_t wait = mfab_wait_begin(group, step);
  size_t parity = group->gathers % 2;
  for (int peer = 0; status >= 0 && peer < group->size; peer++) {
    const mfab_member_t *member = &group->members[peer];
    status = await_member(group, &wait, peer);
    if (status < 0)
      break;
    if (member->gathers <= group->gathers)
      memset((char *)all + (size_t)peer * bytes, 0, bytes);
    else if (member->gathered_bytes[parity] != bytes)
      status =
          mfab_fail(MFAB_ERR_PEER, "rank %d is in another collective call, and was expected %s", peer, step);
    else if (bytes > 0)
      memcpy((char *)all + (size_t)peer * bytes, member->gathered[parity], bytes);
  }
  group->gathers++;
  return status < 0 ? mfab_group_abort(group, status) : MFAB_OK;
}

typedef struct verdict {
  int32_t status;
  char text[MFAB_ERROR_TEXT_BYTES - 32];
} verdict_t;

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

mfab_status_t mfab_group_agree(mfab_group_t *group, mfab_status_t status, const char *step) {
  verdict_t mine = {.status = status < 0 ? status : MFAB_OK};
  if (status < 0)
    (void)snprintf(mine.text, sizeof mine.text, "%s", mfab_last_error());
  verdict_t *all = gather_new(group, &mine, sizeof mine, step);
  if (!all)
    return status < 0 ? mfab_fail(status, "%s", mine.text) : mfab_group_health(group);
  int first = -1;
  bool unanimous = true;
  for (int rank = group->size - 1; rank >= 0; rank--) {
    first = all[rank].status < 0 ? rank : first;
    unanimous &= strncmp(all[rank].text, all[0].text, sizeof mine.text) == 0;
  }
  int length = (int)sizeof mine.text;
  status = first < 0   ? MFAB_OK
           : unanimous ? mfab_fail(all[first].status, "%.*s", length, all[first].text)
                       : mfab_fail(all[first].status, "rank %d: %.*s", first, length, all[first].text);
  free(all);
  return status;
}

mfab_status_t mfab_group_require_same(mfab_group_t *group, const mfab_shared_value_t *values, size_t count) {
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
