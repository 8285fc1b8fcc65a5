/* The nccl link.
 *
 * NCCL runs a communicator's calls in order, and each waits for its match, so two ranks that both sent
 * first would deadlock. Instead a pair agrees on an exchange: the lower rank proposes, the higher accepts,
 * each says how many parcels it has shipped, and both then queue one group of sends and receives. A rank
 * queues nothing else while its proposal is open, so all ranks see exchanges in one order. Proposals only
 * go upwards, so they cannot wait on each other in a circle. */
#include "local/error.h"
#include "transport/fifo.h"
#include "transport/mesh.h"
#include "transport/nccl_library.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == MFAB_NCCL_ID_BYTES, "the id is gathered as bytes");

enum { EXCHANGES = 16, NOBODY = -1 };

typedef struct transfer {
  void *memory;
  uint64_t bytes;
} transfer_t;

typedef struct peer {
  int nccl_rank;
  mfab_fifo_t sends;
  mfab_fifo_t receives;
  uint64_t received; /* parcels whose receive is queued */
  bool has_spoken;   /* its proposal or acceptance awaits our group */
  uint64_t its_parcels;
} peer_t;

typedef struct exchange {
  mfab_event_t done;
  int peer;
  uint64_t received;
} exchange_t;

typedef struct mfab_nccl_state {
  ncclComm_t comm;
  mfab_stream_t stream;
  unsigned char *memory;
  peer_t *peers;
  int proposed_to;
  uint64_t proposed_parcels;
  int next_peer;  /* so that the peers take turns */
  bool launching; /* NCCL has yet to queue the newest exchange */
  exchange_t exchanges[EXCHANGES];
  uint64_t started;
  uint64_t finished;
} state_t;

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_mesh_t *mesh = context;
  peer_t *peer = &mesh->nccl->peers[rank];
  if (bytes != sizeof peer->its_parcels || mesh->links[rank].kind != MFAB_LINK_NCCL || peer->has_spoken ||
      (rank > mesh->rank && rank != mesh->nccl->proposed_to))
    return mfab_fail_malformed(rank, "an NCCL exchange is out of turn");
  memcpy(&peer->its_parcels, body, bytes);
  if (peer->its_parcels > peer->receives.count)
    return mfab_fail_malformed(rank, "an NCCL exchange has parcels that were not announced");
  peer->has_spoken = true;
  return MFAB_OK;
}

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

static mfab_status_t allocate(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl = calloc(1, sizeof *state);
  if (!state || !(state->peers = calloc((size_t)mesh->size, sizeof *state->peers)))
    return mfab_fail_memory("the nccl links");
  state->proposed_to = NOBODY;
  for (int peer = 0; peer < mesh->size; peer++) {
    state->peers[peer].sends = state->peers[peer].receives = MFAB_FIFO_OF(transfer_t);
    mesh->links[peer].ships_in_place |= mesh->links[peer].kind == MFAB_LINK_NCCL;
  }
  mfab_status_t status = mfab_stream_create(mesh->device, MFAB_STREAM_FOCUS, &state->stream);
  for (int i = 0; status >= 0 && i < EXCHANGES; i++)
    status = mfab_event_create(mesh->device, &state->exchanges[i].done);
  if (status < 0 || (status = prepare_environment(mesh)) < 0)
    return status;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_NCCL, hear, mesh);
  return mfab_mesh_give_outgoing(mesh, MFAB_LINK_NCCL, MFAB_MEMORY_DEVICE, 0, &state->memory);
}

static mfab_status_t query(const state_t *state) {
  ncclResult_t result = ncclSuccess;
  mfab_status_t status = MFAB_NCCL(ncclCommGetAsyncError, state->comm, &result);
  return status < 0 ? status : mfab_nccl_check(result, "an NCCL operation");
}

static mfab_status_t start_communicator(mfab_mesh_t *mesh, ncclUniqueId id, int members) {
  state_t *state = mesh->nccl;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0; /* so that every wait has a deadline, and an abort is safe */
  mfab_status_t status = MFAB_NCCL(ncclCommInitRankConfig, &state->comm, members, id,
                                   state->peers[mesh->rank].nccl_rank, &config);
  mfab_wait_t wait = mfab_wait_begin(mesh->group, "to start NCCL");
  while (status >= 0 && (status = query(state)) == MFAB_QUEUED)
    if ((status = mfab_group_progress(mesh->group)) >= 0)
      status = mfab_wait_pause(mesh->group, &wait, NOBODY);
  /* The peers would wait within NCCL for a rank that has failed. */
  return status < 0 ? mfab_group_abort(mesh->group, status) : MFAB_OK;
}

static mfab_status_t open_links(mfab_mesh_t *mesh) {
  bool takes_part = mfab_has_link(mesh->topology, mesh->rank, MFAB_LINK_NCCL);
  mfab_status_t status = takes_part ? allocate(mesh) : MFAB_OK;
  ncclUniqueId id = {0};
  int members = 0;
  int root = 0;
  for (int rank = 0; status >= 0 && takes_part && rank < mesh->size; rank++) {
    if (!mfab_has_link(mesh->topology, rank, MFAB_LINK_NCCL))
      continue;
    root = members == 0 ? rank : root;
    mesh->nccl->peers[rank].nccl_rank = members++;
  }
  if (members > 0 && root == mesh->rank)
    status = MFAB_NCCL(ncclGetUniqueId, &id);
  status = mfab_nccl_share_id(mesh, status, root, id.internal);
  return status >= 0 && members > 0 ? start_communicator(mesh, id, members) : status;
}

/* When all is well nothing is in flight, and an abort frees the communicator without waiting for a peer. */
static mfab_status_t close_links(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  if (!state)
    return MFAB_OK;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_NCCL, NULL, NULL);
  mfab_status_t status = state->comm ? MFAB_NCCL(ncclCommAbort, state->comm) : MFAB_OK;
  for (int i = 0; i < EXCHANGES; i++)
    status = mfab_first_error(status, mfab_event_destroy(mesh->device, state->exchanges[i].done));
  status = mfab_first_error(status, mfab_stream_destroy(mesh->device, state->stream));
  status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_DEVICE, state->memory));
  for (int peer = 0; state->peers && peer < mesh->size; peer++) {
    mfab_fifo_free(&state->peers[peer].sends);
    mfab_fifo_free(&state->peers[peer].receives);
  }
  free(state->peers);
  free(state);
  mesh->nccl = NULL;
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t ship(mfab_mesh_t *mesh, mfab_link_t *link, const void *from, uint64_t bytes) {
  return mfab_fifo_push(&mesh->nccl->peers[link->peer].sends, &(transfer_t){(void *)from, bytes});
}

static mfab_status_t expect(mfab_mesh_t *mesh, mfab_link_t *link, mfab_range_t parcel) {
  return mfab_fifo_push(&mesh->nccl->peers[link->peer].receives,
                        &(transfer_t){link->incoming + parcel.offset, parcel.bytes});
}

static mfab_status_t start_exchange(state_t *state, int rank, uint64_t sends) {
  peer_t *peer = &state->peers[rank];
  mfab_status_t status = mfab_nccl_check(mfab_nccl.ncclGroupStart(), "ncclGroupStart");
  if (status < 0)
    return status;
  for (size_t i = 0; status >= 0 && i < sends; i++) {
    const transfer_t *send = mfab_fifo_at(&peer->sends, i);
    status = MFAB_NCCL(ncclSend, send->memory, send->bytes, ncclUint8, peer->nccl_rank, state->comm,
                       state->stream);
  }
  for (size_t i = 0; status >= 0 && i < peer->its_parcels; i++) {
    const transfer_t *receive = mfab_fifo_at(&peer->receives, i);
    status = MFAB_NCCL(ncclRecv, receive->memory, receive->bytes, ncclUint8, peer->nccl_rank, state->comm,
                       state->stream);
  }
  status = mfab_first_error(status, mfab_nccl_check(mfab_nccl.ncclGroupEnd(), "ncclGroupEnd"));
  mfab_fifo_drop(&peer->sends, sends);
  mfab_fifo_drop(&peer->receives, peer->its_parcels);
  peer->received += peer->its_parcels;
  peer->has_spoken = false;
  state->exchanges[state->started % EXCHANGES].peer = rank;
  state->exchanges[state->started % EXCHANGES].received = peer->received;
  state->launching = true;
  return status;
}

static mfab_status_t speak(mfab_mesh_t *mesh, int rank, uint64_t *parcels) {
  *parcels = mesh->nccl->peers[rank].sends.count;
  return mfab_group_send(mesh->group, rank, MFAB_MESSAGE_NCCL, parcels, sizeof *parcels);
}

static mfab_status_t negotiate(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  int rank = state->proposed_to;
  if (rank != NOBODY) {
    if (!state->peers[rank].has_spoken)
      return MFAB_OK;
    state->proposed_to = NOBODY;
    return start_exchange(state, rank, state->proposed_parcels);
  }
  for (int tried = 0; tried < mesh->size; tried++) {
    rank = state->next_peer = (state->next_peer + 1) % mesh->size;
    const peer_t *peer = &state->peers[rank];
    if (peer->has_spoken) {
      uint64_t parcels = 0;
      mfab_status_t status = speak(mesh, rank, &parcels);
      return status < 0 ? status : start_exchange(state, rank, parcels);
    }
    if (rank > mesh->rank && peer->sends.count + peer->receives.count > 0) {
      state->proposed_to = rank;
      return speak(mesh, rank, &state->proposed_parcels);
    }
  }
  return MFAB_OK;
}

static mfab_status_t progress(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  const mfab_backend_ops_t *ops = &mesh->device->ops;
  mfab_status_t status = MFAB_OK;
  if (!state->launching && state->started - state->finished < EXCHANGES)
    status = negotiate(mesh);
  if (status >= 0 && (state->launching || state->finished < state->started))
    status = query(state);
  if (status == MFAB_OK && state->launching) {
    state->launching = false;
    status = ops->event_record(state->exchanges[state->started++ % EXCHANGES].done, state->stream);
  }
  while (status >= 0 && state->finished < state->started) {
    const exchange_t *exchange = &state->exchanges[state->finished % EXCHANGES];
    if ((status = ops->event_query(exchange->done)) != MFAB_OK)
      break;
    mesh->links[exchange->peer].landed = exchange->received;
    state->finished++;
  }
  return status < 0 ? status : MFAB_OK;
}

const mfab_link_ops_t mfab_link_nccl = {open_links, close_links, ship, expect, progress};
