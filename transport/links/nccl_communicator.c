/* The nccl link's communicator: made at set-up, and made again among the survivors after a death.
 *
 * An abort lets a rank's kernels run on without waiting, which could spoil what a peer is receiving. So each
 * rank first stops trusting the old communicator and says so, and aborts only once all the others have. */
#include "transport/links/nccl_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == MFAB_NCCL_ID_BYTES, "the id is gathered as bytes");

/* NCCL takes these only from the environment. What the user has set stands. */
static mfab_status_t prepare_environment(const mfab_mesh_t *mesh) {
  const mfab_topology_t *topology = mesh->topology;
  const mfab_rank_facts_t *own = &topology->ranks[mesh->rank];
  bool gpu_is_shared = false;
  bool one_machine = true;
  bool mapping_failed = false;
  for (int rank = 0; rank < mesh->size; rank++) {
    gpu_is_shared |= rank != mesh->rank && mfab_share_a_gpu(own, &topology->ranks[rank]);
    one_machine &= strcmp(own->machine, topology->ranks[rank].machine) == 0;
  }
  for (size_t i = 0; i < (size_t)mesh->size * mfab_topology_row_bytes(topology); i++)
    mapping_failed |= topology->unproven[i] != 0;
  /* NCCL refuses two ranks on one GPU, unless it takes them for different hosts. */
  char host_id[96];
  (void)snprintf(host_id, sizeof host_id, "%s-mailfab-%d", own->machine, mesh->rank);
  if ((gpu_is_shared && setenv("NCCL_HOSTID", host_id, 0) != 0) ||
      (gpu_is_shared && one_machine && setenv("NCCL_SOCKET_IFNAME", "lo", 0) != 0) ||
      (mapping_failed && setenv("NCCL_P2P_DISABLE", "1", 0) != 0))
    return mfab_fail_system("setenv");
  return MFAB_OK;
}

mfab_status_t mfab_nccl_query(const mfab_nccl_state_t *state) {
  ncclResult_t result = ncclSuccess;
  mfab_status_t status = MFAB_NCCL(ncclCommGetAsyncError, state->comm, &result);
  return status < 0 ? status : mfab_nccl_check(result, "an NCCL operation");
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
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0; /* so that every wait has a deadline, and an abort is safe */
  int root = 0;
  int members = number_members(mesh, &root);
  state->phase = MFAB_NCCL_STARTING;
  return MFAB_NCCL(ncclCommInitRankConfig, &state->comm, members, state->id,
                   state->peers[mesh->rank].nccl_rank, &config);
}

mfab_status_t mfab_nccl_connect(mfab_mesh_t *mesh, mfab_status_t status) {
  ncclUniqueId id = {0};
  int root = 0;
  if (status >= 0 && mesh->nccl && (status = prepare_environment(mesh)) >= 0 &&
      number_members(mesh, &root) > 0 && root == mesh->rank)
    status = MFAB_NCCL(ncclGetUniqueId, &id);
  if ((status = mfab_nccl_share_id(mesh, status, root, id.internal)) < 0 || !mesh->nccl)
    return status;
  mesh->nccl->id = id;
  mfab_wait_t wait = mfab_wait_begin(mesh->group, "to start NCCL");
  for (status = start(mesh); status >= 0 && (status = mfab_nccl_query(mesh->nccl)) == MFAB_QUEUED;)
    if ((status = mfab_group_progress(mesh->group)) >= 0)
      status = mfab_wait_pause(mesh->group, &wait, MFAB_NOBODY);
  mesh->nccl->phase = MFAB_NCCL_RUNNING;
  /* The peers would wait within NCCL for a rank that has failed. */
  return status < 0 ? mfab_group_abort(mesh->group, status) : MFAB_OK;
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
  for (int rank = 0; rank < mesh->size; rank++)
    if (state->peers[rank].takes_part && !state->peers[rank].halted)
      return MFAB_OK;
  ncclComm_t old = state->comm;
  state->comm = NULL;
  mfab_status_t status = old ? MFAB_NCCL(ncclCommAbort, old) : MFAB_OK;
  if (status < 0 || (status = mfab_stream_drain(mesh->device, state->stream)) < 0)
    return status;
  int root = 0;
  mesh->recovering = false;
  state->phase = number_members(mesh, &root) > 1 ? MFAB_NCCL_AWAITING_ID : MFAB_NCCL_RUNNING;
  if (state->phase == MFAB_NCCL_RUNNING || root != mesh->rank ||
      (status = MFAB_NCCL(ncclGetUniqueId, &state->id)) < 0)
    return status;
  state->has_id = true;
  return tell_members(mesh, MFAB_NCCL_ID);
}

mfab_status_t mfab_nccl_reconnect(mfab_mesh_t *mesh) {
  mfab_nccl_state_t *state = mesh->nccl;
  if (state->phase == MFAB_NCCL_HALTING)
    return leave_old(mesh);
  if (state->phase == MFAB_NCCL_AWAITING_ID)
    return state->has_id ? start(mesh) : MFAB_OK;
  mfab_status_t status = mfab_nccl_query(state);
  if (status == MFAB_OK)
    state->phase = MFAB_NCCL_RUNNING;
  return status;
}
