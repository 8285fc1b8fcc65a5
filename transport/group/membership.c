/* Ranks that die. A rank that learns of a death tells every peer before it sends anything else. So whoever
 * hears from it knows of those deaths too, and two ranks in the same epoch have the same members. */
#include "transport/group/group_state.h"

#include <string.h>

static mfab_status_t lose(mfab_group_t *group, int rank) {
  if (group->members[rank].lost)
    return MFAB_OK;
  if (!group->on_loss)
    return mfab_fail(MFAB_ERR_PEER, "rank %d died while the fabric was opening", rank);
  group->members[rank].lost = group->members[rank].unreachable = true;
  group->epoch++;
  mfab_status_t status = group->carrier->expel ? group->carrier->expel(group, rank) : MFAB_OK;
  for (int peer = 0; status >= 0 && peer < group->size; peer++)
    if (peer != group->rank)
      status = mfab_group_send(group, peer, MFAB_MESSAGE_DEATH, &(int32_t){rank}, sizeof(int32_t));
  return status < 0 ? status : group->on_loss(group->loss_context, rank);
}

mfab_status_t mfab_membership_hear(mfab_group_t *group, int peer, const void *body, size_t bytes) {
  int32_t rank = -1;
  if (bytes == sizeof rank)
    memcpy(&rank, body, sizeof rank);
  if (!group->tolerates_loss || rank < 0 || rank >= group->size || rank == group->rank || rank == peer)
    return mfab_fail_malformed(peer, "it tells of a death that cannot be");
  return lose(group, rank);
}

mfab_status_t mfab_membership_progress(mfab_group_t *group) {
  mfab_status_t status = group->carrier->find_deaths(group);
  if (status != MFAB_OK)
    return status;
  for (int rank = 0; status >= 0 && rank < group->size; rank++)
    if (group->members[rank].unreachable)
      status = lose(group, rank);
  return status;
}

void mfab_group_on_loss(mfab_group_t *group, mfab_status_t (*forget)(void *context, int rank),
                        void *context) {
  group->on_loss = forget;
  group->loss_context = context;
}

bool mfab_group_tolerates_loss(const mfab_group_t *group) {
  return group->tolerates_loss;
}

uint32_t mfab_group_epoch(const mfab_group_t *group) {
  return group->epoch;
}

bool mfab_group_is_member(const mfab_group_t *group, int rank) {
  return rank >= 0 && rank < group->size && !group->members[rank].lost;
}
