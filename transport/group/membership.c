/* Where each rank stands, and the news of it. In a group that does not heal, ranks only die. One that learns
 * of a death tells every peer before it sends anything else. So whoever hears from it knows of those deaths
 * too, and two ranks in the same epoch have the same members. view.h does the same for a group that heals. */
#include "transport/group/group_state.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_CHANGES = 4096 };

/* MFAB_MESSAGE_STANDING. */
typedef struct standing {
  uint32_t state;
  uint32_t leaving;
} standing_t;

/* A program that never asks must not grow, so the oldest change makes room. */
void mfab_group_note_change(mfab_group_t *group, int rank, mfab_member_change_kind_t kind) {
  mfab_member_change_t change = {sizeof change, kind, rank, group->epoch};
  if (group->changes.count == MOST_CHANGES)
    mfab_fifo_drop(&group->changes, 1);
  (void)mfab_fifo_push(&group->changes, &change); /* without memory the news is lost, and the state stands */
}

bool mfab_group_next_change(mfab_group_t *group, mfab_member_change_t *change) {
  if (group->changes.count == 0)
    return false;
  *change = *(const mfab_member_change_t *)mfab_fifo_front(&group->changes);
  mfab_fifo_drop(&group->changes, 1);
  return true;
}

mfab_status_t mfab_member_lose(mfab_group_t *group, int rank, mfab_member_change_kind_t loss) {
  mfab_member_t *member = &group->members[rank];
  if (!member->entering) {
    member->losses++;
    member->last_loss = loss;
    mfab_group_note_change(group, rank, loss);
  }
  group->member_losses += member->enrolled;
  group->leavers -= member->leaving;
  if (group->awaited_by == rank)
    group->awaited_ns = 0;
  member->lost = member->unreachable = true;
  member->entering = member->leaving = false;
  mfab_group_drop_arrivals(group, rank);
  return group->carrier->expel ? group->carrier->expel(group, rank) : MFAB_OK;
}

mfab_status_t mfab_member_arrive(mfab_group_t *group, int rank) {
  mfab_member_t *member = &group->members[rank];
  member->entering = mfab_view_stage(group->view, rank) == MFAB_STAGE_ENTERING;
  member->state = MFAB_MEMBER_GUEST;
  member->enrolled = false;
  mfab_allgather_renew(&member->allgather);
  if (rank == group->rank)
    return MFAB_OK;
  member->lost = member->unreachable = member->asked = false;
  member->linking = member->answered = true;
  group->carrier->welcome(group, rank);
  return mfab_neighbour_renew(group, rank);
}

static mfab_status_t lose(mfab_group_t *group, int rank) {
  if (group->members[rank].lost)
    return MFAB_OK;
  if (!group->on_loss)
    return mfab_fail(MFAB_ERR_PEER, "rank %d died while the fabric was opening", rank);
  group->epoch++;
  mfab_status_t status = mfab_member_lose(group, rank, MFAB_RANK_DIED);
  for (int peer = 0; status >= 0 && peer < group->size; peer++)
    if (peer != group->rank)
      status = mfab_group_send(group, peer, MFAB_MESSAGE_DEATH, &(int32_t){rank}, sizeof(int32_t));
  return status < 0 ? status : group->on_loss(group->loss_context, rank);
}

mfab_status_t mfab_membership_hear(mfab_group_t *group, int peer, const void *body, size_t bytes) {
  int32_t rank = -1;
  if (bytes == sizeof rank)
    memcpy(&rank, body, sizeof rank);
  if (!group->tolerates_loss || group->view || rank < 0 || rank >= group->size || rank == group->rank ||
      rank == peer)
    return mfab_fail_malformed(peer, "it tells of a death that cannot be");
  return lose(group, rank);
}

mfab_status_t mfab_membership_progress(mfab_group_t *group) {
  if (group->view)
    return group->carrier->tend(group);
  mfab_status_t status = group->carrier->find_deaths(group);
  if (status != MFAB_OK)
    return status;
  for (int rank = 0; status >= 0 && rank < group->size; rank++)
    if (group->members[rank].unreachable)
      status = lose(group, rank);
  return status;
}

mfab_status_t mfab_member_tell_standing(mfab_group_t *group, int peer) {
  const mfab_member_t *own = &group->members[group->rank];
  standing_t standing = {own->state, own->leaving};
  return mfab_group_send(group, peer, MFAB_MESSAGE_STANDING, &standing, sizeof standing);
}

static void set_standing(mfab_group_t *group, int rank, standing_t standing) {
  mfab_member_t *member = &group->members[rank];
  if (standing.state > member->state) {
    member->state = (mfab_member_state_t)standing.state;
    mfab_group_note_change(group, rank,
                           standing.state == MFAB_MEMBER_WAITING ? MFAB_RANK_WAITING : MFAB_RANK_ADMITTED);
  }
  if (standing.leaving && !member->leaving) {
    member->leaving = true;
    group->leavers++;
    mfab_group_note_change(group, rank, MFAB_RANK_LEAVING);
  }
}

mfab_status_t mfab_membership_hear_standing(void *context, int peer, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  const standing_t *standing = body;
  if (!group->view || bytes != sizeof *standing || standing->state > MFAB_MEMBER_ADMITTED)
    return mfab_fail_malformed(peer, "its standing is out of range");
  set_standing(group, peer, *standing);
  return MFAB_OK;
}

mfab_status_t mfab_group_declare(mfab_group_t *group, mfab_member_state_t state, bool leaving) {
  set_standing(group, group->rank, (standing_t){state, leaving});
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && peer < group->size; peer++)
    if (peer != group->rank)
      status = mfab_member_tell_standing(group, peer);
  return status;
}

mfab_status_t mfab_group_enrol(mfab_group_t *group, int rank) {
  if (!mfab_group_is_present(group, rank) || group->members[rank].enrolled)
    return MFAB_OK;
  group->members[rank].enrolled = true;
  if (rank == group->rank)
    return mfab_group_declare(group, MFAB_MEMBER_ADMITTED, false);
  set_standing(group, rank, (standing_t){MFAB_MEMBER_ADMITTED, false});
  return MFAB_OK;
}

void mfab_group_stand_alone(mfab_group_t *group) {
  for (int rank = 0; rank < group->size; rank++)
    group->members[rank].enrolled = rank == group->rank;
}

void mfab_group_on_loss(mfab_group_t *group, mfab_status_t (*forget)(void *context, int rank),
                        void *context) {
  group->on_loss = forget;
  group->loss_context = context;
}

void mfab_group_on_arrival(mfab_group_t *group, mfab_status_t (*meet)(void *context, int rank)) {
  group->on_arrival = meet;
}

void mfab_group_on_exit(mfab_group_t *group, void (*disown)(void *context)) {
  group->on_exit = group->view ? disown : NULL;
}

bool mfab_group_is_entering(const mfab_group_t *group, int rank) {
  return !group->members[rank].lost && !mfab_group_is_present(group, rank);
}

void mfab_group_finish_linking(mfab_group_t *group, int rank) {
  group->members[rank].linking = false;
}

bool mfab_group_tolerates_loss(const mfab_group_t *group) {
  return group->tolerates_loss;
}

bool mfab_group_heals(const mfab_group_t *group) {
  return group->view != NULL;
}

bool mfab_group_is_in_doubt(const mfab_group_t *group) {
  return group->view && group->carrier->is_in_doubt(group, mfab_clock_ns());
}

bool mfab_group_is_evicted(const mfab_group_t *group) {
  return group->failure == MFAB_ERR_EVICTED;
}

bool mfab_group_is_outside(const mfab_group_t *group) {
  return group->view && group->view->job == 0;
}

void mfab_group_note_nccl(mfab_group_t *group) {
  group->has_nccl = true;
}

bool mfab_group_has_nccl(const mfab_group_t *group) {
  return group->has_nccl;
}

uint32_t mfab_group_epoch(const mfab_group_t *group) {
  return group->epoch;
}

uint32_t mfab_group_member_losses(const mfab_group_t *group) {
  return group->member_losses;
}

uint32_t mfab_group_generation(const mfab_group_t *group, int rank) {
  return group->view ? group->view->ranks[rank].generation : 0;
}

bool mfab_group_is_present(const mfab_group_t *group, int rank) {
  if (rank < 0 || rank >= group->size)
    return false;
  const mfab_member_t *member = &group->members[rank];
  return !member->lost && !member->entering && !member->linking;
}

bool mfab_group_is_member(const mfab_group_t *group, int rank) {
  return rank >= 0 && rank < group->size && !group->members[rank].lost && group->members[rank].enrolled;
}

bool mfab_group_has_leavers(const mfab_group_t *group) {
  return group->leavers > 0;
}

bool mfab_group_is_leaving(const mfab_group_t *group, int rank) {
  return group->members[rank].leaving;
}

mfab_member_info_t mfab_group_describe(const mfab_group_t *group, int rank) {
  const mfab_member_t *member = &group->members[rank];
  mfab_member_info_t info = {.size = sizeof info, .losses = member->losses, .last_loss = member->last_loss};
  if (!mfab_group_is_present(group, rank))
    return info;
  info.state = member->state;
  info.leaving = member->leaving;
  if (member->heard_ns > 0)
    info.silent_s = (double)(mfab_clock_ns() - member->heard_ns) / 1e9;
  return info;
}

int mfab_group_presumed_neighbour(const mfab_group_t *group, int rank) {
  for (int other = 0; other < group->size; other++)
    if (mfab_group_is_member(group, other) && group->carrier->share_a_host(group, rank, other))
      return other;
  return -1;
}
