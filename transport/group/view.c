#include "transport/group/view.h"
#include "transport/group/group_state.h"

#include <stdlib.h>
#include <string.h>

static size_t view_bytes(const mfab_group_t *group) {
  return sizeof(mfab_view_t) + (size_t)group->size * sizeof(mfab_view_entry_t);
}

/* The step from entering to present changes nobody's links, and so is no new epoch. */
static uint32_t epoch_of(const mfab_group_t *group) {
  uint32_t epoch = 0;
  for (int rank = 0; rank < group->size; rank++)
    epoch += group->view->ranks[rank].generation / MFAB_STAGES * 2 +
             (mfab_view_stage(group->view, rank) != MFAB_STAGE_ABSENT);
  return epoch;
}

mfab_status_t mfab_view_open(mfab_group_t *group, uint64_t incarnation) {
  group->view = calloc(1, view_bytes(group));
  group->next_view = calloc(1, view_bytes(group));
  group->last_view = calloc(1, view_bytes(group));
  if (!group->view || !group->next_view || !group->last_view)
    return mfab_fail_memory("a group");
  group->view->ranks[group->rank].incarnation = incarnation;
  memcpy(group->next_view, group->view, view_bytes(group));
  for (int rank = 0; rank < group->size; rank++)
    group->members[rank].lost = group->members[rank].unreachable = rank != group->rank;
  return MFAB_OK;
}

void mfab_view_list_founder(mfab_group_t *group, int rank, uint64_t incarnation) {
  group->view->ranks[rank] = (mfab_view_entry_t){incarnation, MFAB_STAGE_PRESENT, 0};
  group->members[rank].lost = group->members[rank].unreachable = false;
}

void mfab_view_found(mfab_group_t *group, uint64_t job) {
  group->view->job = job;
  group->epoch = epoch_of(group);
  memcpy(group->next_view, group->view, view_bytes(group));
}

void mfab_view_remove(mfab_group_t *group, int rank, mfab_member_change_kind_t loss) {
  mfab_view_entry_t *entry = &group->next_view->ranks[rank];
  if (mfab_view_stage(group->next_view, rank) == MFAB_STAGE_ABSENT)
    return;
  entry->generation += MFAB_STAGES - entry->generation % MFAB_STAGES;
  entry->loss = loss;
}

void mfab_view_add(mfab_group_t *group, int rank, uint64_t incarnation) {
  group->next_view->ranks[rank].incarnation = incarnation;
  group->next_view->ranks[rank].generation++;
}

/* These three compare the view with the one before it. */
static bool is_another_life(const mfab_group_t *group, int rank) {
  return group->view->ranks[rank].generation / MFAB_STAGES !=
         group->last_view->ranks[rank].generation / MFAB_STAGES;
}

static bool has_gone(const mfab_group_t *group, int rank) {
  return mfab_view_stage(group->last_view, rank) != MFAB_STAGE_ABSENT && is_another_life(group, rank);
}

static bool has_come(const mfab_group_t *group, int rank) {
  return mfab_view_stage(group->view, rank) != MFAB_STAGE_ABSENT &&
         (mfab_view_stage(group->last_view, rank) == MFAB_STAGE_ABSENT || is_another_life(group, rank));
}

static mfab_status_t change_member(mfab_group_t *group, int rank) {
  mfab_status_t status = MFAB_OK;
  if (has_gone(group, rank))
    status = mfab_member_lose(group, rank, (mfab_member_change_kind_t)group->view->ranks[rank].loss);
  if (status >= 0 && has_come(group, rank))
    status = mfab_member_arrive(group, rank);
  if (mfab_view_stage(group->view, rank) == MFAB_STAGE_PRESENT && group->members[rank].entering) {
    group->members[rank].entering = false;
    mfab_group_note_change(group, rank, MFAB_RANK_JOINED);
  }
  return status;
}

static mfab_status_t tell_layers(mfab_group_t *group, int rank) {
  mfab_status_t status = has_gone(group, rank) ? group->on_loss(group->loss_context, rank) : MFAB_OK;
  if (status < 0 || !has_come(group, rank))
    return status;
  status = mfab_member_tell_standing(group, rank);
  return status < 0 ? status : group->on_arrival(group->loss_context, rank);
}

/* Two ranks that entered at once would each need the other's rings before it had made its own. */
static mfab_status_t check_own_place(const mfab_group_t *group) {
  const mfab_view_t *next = group->next_view;
  mfab_stage_t own = mfab_view_stage(next, group->rank);
  bool is_later_life = group->view->job != 0 && next->ranks[group->rank].generation / MFAB_STAGES !=
                                                    group->view->ranks[group->rank].generation / MFAB_STAGES;
  if (own == MFAB_STAGE_ABSENT || is_later_life ||
      next->ranks[group->rank].incarnation != group->view->ranks[group->rank].incarnation)
    return mfab_fail(MFAB_ERR_EVICTED, "the other ranks have evicted this one");
  if (!group->on_loss)
    return mfab_fail(MFAB_ERR_EVICTED, "the ranks changed while the fabric was opening");
  for (int rank = 0; own == MFAB_STAGE_ENTERING && rank < group->size; rank++)
    if (rank != group->rank && mfab_view_stage(next, rank) == MFAB_STAGE_ENTERING)
      return mfab_fail(MFAB_ERR_EVICTED, "rank %d began to join at the same time as this one", rank);
  return MFAB_OK;
}

mfab_status_t mfab_view_commit(mfab_group_t *group) {
  size_t bytes = view_bytes(group);
  if (memcmp(group->next_view, group->view, bytes) == 0)
    return MFAB_OK;
  mfab_status_t status = check_own_place(group);
  if (status < 0)
    return status;
  memcpy(group->last_view, group->view, bytes);
  memcpy(group->view, group->next_view, bytes);
  group->epoch = epoch_of(group);
  for (int rank = 0; status >= 0 && rank < group->size; rank++)
    status = change_member(group, rank);
  for (int rank = 0; status >= 0 && rank < group->size; rank++)
    if (rank != group->rank)
      status = mfab_group_send(group, rank, MFAB_MESSAGE_VIEW, group->view, bytes);
  for (int rank = 0; status >= 0 && rank < group->size; rank++)
    if (rank != group->rank)
      status = tell_layers(group, rank);
  return status;
}

mfab_status_t mfab_group_finish_entering(mfab_group_t *group) {
  group->next_view->ranks[group->rank].generation++;
  return mfab_view_commit(group);
}

/* A rank outside takes the view that lets it in. A member hears an absent rank only if that has been let in
 * since, so an evicted rank that wakes is not heard. */
static bool is_credible(const mfab_group_t *group, int peer, const mfab_view_t *theirs) {
  const mfab_view_t *ours = group->view;
  if (ours->job == 0)
    return mfab_view_stage(theirs, group->rank) != MFAB_STAGE_ABSENT &&
           theirs->ranks[group->rank].incarnation == ours->ranks[group->rank].incarnation;
  if (theirs->job != ours->job)
    return false;
  return group->members[peer].lost ? theirs->ranks[peer].generation > ours->ranks[peer].generation
                                   : !group->members[peer].unreachable;
}

mfab_status_t mfab_view_hear(mfab_group_t *group, int peer, const void *body, size_t bytes) {
  const mfab_view_t *theirs = body;
  if (!group->view || bytes != view_bytes(group) || theirs->job == 0)
    return mfab_fail_malformed(peer, "its view of the job has the wrong length");
  for (int rank = 0; rank < group->size; rank++)
    if (theirs->ranks[rank].loss > MFAB_RANK_LEFT)
      return mfab_fail_malformed(peer, "its view of the job has a loss of no known kind");
  if (!is_credible(group, peer, theirs))
    return MFAB_OK;
  group->next_view->job = theirs->job;
  for (int rank = 0; rank < group->size; rank++) {
    mfab_view_entry_t *ours = &group->next_view->ranks[rank];
    if (theirs->ranks[rank].generation > ours->generation)
      *ours = theirs->ranks[rank];
    else if (theirs->ranks[rank].generation == ours->generation &&
             theirs->ranks[rank].incarnation != ours->incarnation)
      mfab_view_remove(group, rank, MFAB_RANK_EVICTED); /* two sponsors let in two lives of one rank */
  }
  return mfab_view_commit(group);
}
