/* The nccl link's communicator: made at set-up, and made again among the survivors after a death.
 *
 * An abort lets a rank's kernels run on without waiting, which could spoil what a peer is receiving. So each
 * rank first stops trusting the old communicator and says so, and aborts only once all the others have. */
#include "transport/links/nccl_state.h"

#include <stdio.h>
#include <stdlib.h>

_Static_assert(sizeof(ncclUniqueId) == MFAB_NCCL_ID_BYTES, "the id is gathered as bytes");

/* NCCL takes these only from the environment. What the user has set stands. */
static mfab_status_t prepare_environment(const mfab_mesh_t *mesh) {
  mfab_nccl_needs_t needs = mfab_nccl_needs(mesh->topology, mesh->rank);
  char host_id[96];
  (void)snprintf(host_id, sizeof host_id, "%s-mailfab-%d", mesh->topology->ranks[mesh->rank].machine,
                 mesh->rank);
  if ((needs.own_host_id && setenv("NCCL_HOSTID", host_id, 0) != 0) ||
      (needs.loopback && setenv("NCCL_SOCKET_IFNAME", "lo", 0) != 0) ||
      (needs.no_p2p && setenv("NCCL_P2P_DISABLE", "1", 0) != 0))
    return mfab_fail_system("setenv");
  return MFAB_OK;
}

/* Numbers the ranks that take part, and returns how many they are. The first is the root. */
static int number_members(mfab_mesh_t *mesh, int *root) {
  int members = 0;
  for (int rank = 0; rank < mesh->size; rank++) {
    if (!mesh->nccl->peers[rank].takes_part)
      continue;
    *root = members == 0 ? rank : *root;
    mesh->nccl->peers[rank].nccl_rank = members++;
  }
  return members;
}

static mfab_status_t start(mfab_mesh_t *mesh) {
  mfab_nccl_state_t *state = mesh->nccl;
  int root = 0;
  mfab_nccl_plan_t plan = {.device = mesh->device, .stream = state->stream, .id = state->id};
  plan.members = number_members(mesh, &root);
  plan.rank = state->peers[mesh->rank].nccl_rank;
  state->phase = MFAB_NCCL_STARTING;
  return mfab_nccl_thread_start(&plan, &state->thread);
}

mfab_status_t mfab_nccl_connect(mfab_mesh_t *mesh, mfab_status_t status) {
  ncclUniqueId id = {0};
  int root = 0;
  int members = 0;
  if (status >= 0 && mesh->nccl) {
    members = number_members(mesh, &root);
    status = prepare_environment(mesh);
    if (status >= 0 && root == mesh->rank && members > 1)
      status = MFAB_NCCL(ncclGetUniqueId, &id);
  }
  status = mfab_nccl_share_id(mesh, status, root, id.internal);
  if (status < 0 || members < 2)
    return status;
  mesh->nccl->id = id;
  return start(mesh);
}

static mfab_status_t tell_members(mfab_mesh_t *mesh, mfab_nccl_word_t word) {
  mfab_nccl_message_t message = {.word = word, .id = mesh->nccl->id};
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < mesh->size; rank++)
    if (rank != mesh->rank && mesh->nccl->peers[rank].takes_part)
      status = mfab_group_send(mesh->group, rank, MFAB_MESSAGE_NCCL, &message, sizeof message);
  return status;
}

mfab_status_t mfab_nccl_halt(mfab_mesh_t *mesh) {
  mfab_nccl_state_t *state = mesh->nccl;
  for (int rank = 0; rank < mesh->size; rank++)
    state->peers[rank].halted = rank == mesh->rank;
  state->has_id = false;
  state->phase = MFAB_NCCL_HALTING;
  mesh->recovering = true;
  return tell_members(mesh, MFAB_NCCL_HALTED);
}

static mfab_status_t leave_old(mfab_mesh_t *mesh) {
  mfab_nccl_state_t *state = mesh->nccl;
  for (int rank = 0; rank < mesh->size; rank++) {
    mfab_nccl_peer_t *peer = &state->peers[rank];
    if (mesh->links[rank].undescribed)
      return MFAB_OK;
    peer->takes_part = peer->takes_part && mfab_nccl_takes_part(mesh, rank);
    if (peer->takes_part && !peer->halted)
      return MFAB_OK;
  }
  mfab_status_t status = mfab_nccl_thread_stop(state->thread);
  state->thread = NULL;
  if (status >= 0)
    status = mfab_stream_drain(mesh->device, state->stream);
  if (status < 0)
    return status;
  int root = 0;
  mesh->recovering = false;
  state->phase = number_members(mesh, &root) > 1 ? MFAB_NCCL_AWAITING_ID : MFAB_NCCL_RUNNING;
  if (state->phase == MFAB_NCCL_RUNNING || root != mesh->rank)
    return MFAB_OK;
  status = MFAB_NCCL(ncclGetUniqueId, &state->id);
  if (status < 0)
    return status;
  state->has_id = true;
  return tell_members(mesh, MFAB_NCCL_ID);
}

mfab_status_t mfab_nccl_advance(mfab_mesh_t *mesh) {
  mfab_nccl_state_t *state = mesh->nccl;
  if (state->phase == MFAB_NCCL_HALTING)
    return leave_old(mesh);
  if (state->phase == MFAB_NCCL_AWAITING_ID)
    return state->has_id ? start(mesh) : MFAB_OK;
  mfab_status_t status = mfab_nccl_thread_query(state->thread);
  if (status == MFAB_OK)
    state->phase = MFAB_NCCL_RUNNING;
  return status;
}
