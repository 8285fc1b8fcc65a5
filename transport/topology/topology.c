#include "transport/topology/topology.h"
#include "transport/group/group.h"

#include <string.h>

enum { COST_SAME_MEMORY = 1, COST_NCCL_IN_HOST = 24, COST_NETWORK = 64, COST_THROUGH_HOST = 96 };

const char *mfab_link_name(mfab_link_kind_t kind) {
  static const char *const names[] = {"auto", "p2p", "nccl", "shm", "mpi", "self"};
  return (unsigned)kind <= MFAB_LINK_SELF ? names[kind] : "unknown";
}

mfab_status_t mfab_topology_check(mfab_topology_t *topology) {
  for (int rank = 0; rank < topology->size; rank++) {
    mfab_rank_facts_t *facts = &topology->ranks[rank];
    facts->host[sizeof facts->host - 1] = facts->machine[sizeof facts->machine - 1] = '\0';
    facts->device[sizeof facts->device - 1] = facts->cores[sizeof facts->cores - 1] = '\0';
    if (facts->gpu_count < 0 || facts->gpu_count > MFAB_MAX_VISIBLE_GPUS || facts->ordinal < -1 ||
        facts->ordinal >= facts->gpu_count || (facts->backend == MFAB_BACKEND_CUDA && facts->ordinal < 0))
      return mfab_fail_malformed(rank, "its description names GPUs that it lacks");
  }
  return MFAB_OK;
}

static const mfab_gpu_sight_t *sight_of(const mfab_rank_facts_t *viewer, const uint8_t *uuid) {
  for (int gpu = 0; gpu < viewer->gpu_count; gpu++)
    if (memcmp(viewer->gpus[gpu].uuid, uuid, sizeof viewer->gpus->uuid) == 0)
      return &viewer->gpus[gpu];
  return NULL;
}

static int least_used(const mfab_rank_facts_t *facts, const uint8_t *const *taken, int taken_count) {
  int rank_of_use[MFAB_MAX_VISIBLE_GPUS] = {0};
  int best = -1;
  for (int i = 0; i < taken_count; i++) {
    const mfab_gpu_sight_t *sight = sight_of(facts, taken[i]);
    if (sight)
      rank_of_use[sight - facts->gpus] += 2;
  }
  for (int gpu = 0; gpu < facts->gpu_count; gpu++) {
    rank_of_use[gpu] += !facts->gpus[gpu].near_cores;
    best = best < 0 || rank_of_use[gpu] < rank_of_use[best] ? gpu : best;
  }
  return best;
}

/* A rank that sees one GPU has no choice, so the others leave it that one. */
static int settled_gpu(const mfab_rank_facts_t *facts) {
  return facts->gpu_count == 1 ? 0 : facts->ordinal;
}

int mfab_choose_gpu(const mfab_topology_t *topology, int rank) {
  const mfab_rank_facts_t *ranks = topology->ranks;
  const uint8_t *taken[MFAB_MAX_RANKS];
  int taken_count = 0;
  if (settled_gpu(&ranks[rank]) >= 0)
    return settled_gpu(&ranks[rank]);
  for (int other = 0; other < topology->size; other++)
    if (settled_gpu(&ranks[other]) >= 0)
      taken[taken_count++] = ranks[other].gpus[settled_gpu(&ranks[other])].uuid;
  for (int other = 0; other < rank; other++) {
    if (settled_gpu(&ranks[other]) >= 0 || strcmp(ranks[other].machine, ranks[rank].machine) != 0)
      continue;
    int gpu = least_used(&ranks[other], taken, taken_count);
    if (gpu >= 0)
      taken[taken_count++] = ranks[other].gpus[gpu].uuid;
  }
  return least_used(&ranks[rank], taken, taken_count);
}

bool mfab_share_a_gpu(const mfab_rank_facts_t *a, const mfab_rank_facts_t *b) {
  return a->ordinal >= 0 && b->ordinal >= 0 &&
         memcmp(a->gpus[a->ordinal].uuid, b->gpus[b->ordinal].uuid, sizeof a->gpus->uuid) == 0;
}

static mfab_link_info_t link_of(mfab_link_kind_t kind, uint32_t cost, const char *reason) {
  return (mfab_link_info_t){sizeof(mfab_link_info_t), kind, cost, reason};
}

static mfab_link_info_t no_link(const char *reason) {
  return link_of(MFAB_LINK_AUTO, 0, reason);
}

static mfab_link_info_t between_gpus(const mfab_rank_facts_t *a, const mfab_rank_facts_t *b) {
  static const struct {
    uint32_t cost;
    const char *reasons[2];
  } paths[] = {
      {2, {"peer access over NVLink", "peer access over NVLink, with native atomics"}},
      {8, {"peer access through a PCIe switch", "peer access through a PCIe switch, with native atomics"}},
      {12, {"peer access through the PCIe host", "peer access through the PCIe host, with native atomics"}},
      {16, {"peer access across sockets", "peer access across sockets, with native atomics"}},
      {12, {"peer access, by an unknown path", "peer access by an unknown path, with native atomics"}}};
  if (mfab_share_a_gpu(a, b))
    return link_of(MFAB_LINK_P2P, COST_SAME_MEMORY, "the same GPU, by CUDA IPC");
  const mfab_gpu_sight_t *forth = sight_of(a, b->gpus[b->ordinal].uuid);
  const mfab_gpu_sight_t *back = sight_of(b, a->gpus[a->ordinal].uuid);
  if (!forth || !back)
    return no_link("one rank cannot see the other's GPU");
  if (!forth->peer_access || !back->peer_access)
    return no_link("the GPUs have no peer access");
  unsigned path = forth->path < back->path ? forth->path : back->path;
  path = path < MFAB_PATH_UNKNOWN ? path : MFAB_PATH_UNKNOWN;
  return link_of(MFAB_LINK_P2P, paths[path].cost,
                 paths[path].reasons[forth->native_atomics && back->native_atomics]);
}

static bool is_unproven(const mfab_topology_t *topology, int rank, int peer) {
  return topology->unproven &&
         topology->unproven[(size_t)rank * mfab_topology_row_bytes(topology) + peer / 8] >> peer % 8 & 1;
}

static mfab_link_info_t mapped_link(const mfab_topology_t *topology, int from, int to) {
  const mfab_rank_facts_t *a = &topology->ranks[from];
  const mfab_rank_facts_t *b = &topology->ranks[to];
  if (strcmp(a->host, b->host) != 0)
    return no_link("different hosts");
  if (a->backend != b->backend)
    return no_link("one rank has a GPU and the other has none");
  if (!a->shares_memory || !b->shares_memory)
    return no_link("memory cannot be shared between processes here");
  if (is_unproven(topology, from, to) || is_unproven(topology, to, from))
    return no_link("mapped memory failed its test");
  return a->backend == MFAB_BACKEND_CUDA ? between_gpus(a, b)
                                         : link_of(MFAB_LINK_SHM, COST_SAME_MEMORY, "the same host");
}

/* Why a rank can have no link of this kind, or NULL. */
static const char *rank_lacks(const mfab_rank_facts_t *facts, mfab_link_kind_t kind) {
  bool on_gpu = facts->backend == MFAB_BACKEND_CUDA;
  if ((kind == MFAB_LINK_P2P || kind == MFAB_LINK_NCCL) && !on_gpu)
    return "it needs the cuda backend, and the CPU backend is in use";
  if (kind == MFAB_LINK_SHM && on_gpu)
    return "it needs the cpu backend, and the CUDA backend is in use";
  return kind == MFAB_LINK_NCCL && facts->lacks_nccl ? "NCCL cannot be loaded" : NULL;
}

mfab_link_info_t mfab_choose_link(const mfab_topology_t *topology, int from, int to) {
  const mfab_rank_facts_t *a = &topology->ranks[from];
  const mfab_rank_facts_t *b = &topology->ranks[to];
  mfab_link_kind_t wanted = topology->wanted;
  if (from == to)
    return link_of(MFAB_LINK_SELF, 0, "the same rank");
  if (rank_lacks(a, wanted) || rank_lacks(b, wanted))
    return no_link(rank_lacks(rank_lacks(a, wanted) ? a : b, wanted));

  const char *reason = "asked for";
  if (wanted != MFAB_LINK_NCCL && wanted != MFAB_LINK_MPI) {
    mfab_link_info_t mapped = mapped_link(topology, from, to);
    if (mapped.kind != MFAB_LINK_AUTO || wanted != MFAB_LINK_AUTO)
      return mapped;
    reason = mapped.reason;
  }
  bool both_gpus = a->backend == MFAB_BACKEND_CUDA && b->backend == MFAB_BACKEND_CUDA;
  if (both_gpus && wanted != MFAB_LINK_MPI) {
    if (!a->lacks_nccl && !b->lacks_nccl)
      return link_of(MFAB_LINK_NCCL, strcmp(a->host, b->host) == 0 ? COST_NCCL_IN_HOST : COST_NETWORK,
                     reason);
    reason = "there is no p2p, and NCCL cannot be loaded";
  }
  return link_of(MFAB_LINK_MPI, both_gpus ? COST_THROUGH_HOST : COST_NETWORK, reason);
}

mfab_status_t mfab_require_links(const mfab_topology_t *topology) {
  const char *name = mfab_link_name(topology->wanted);
  for (int rank = 0; topology->wanted != MFAB_LINK_AUTO && rank < topology->size; rank++) {
    const char *lack = rank_lacks(&topology->ranks[rank], topology->wanted);
    if (lack)
      return mfab_fail(MFAB_ERR_UNAVAILABLE, "the %s transport cannot be had on rank %d: %s", name, rank,
                       lack);
    for (int peer = 0; peer < rank; peer++) {
      mfab_link_info_t link = mfab_choose_link(topology, peer, rank);
      if (link.kind == MFAB_LINK_AUTO)
        return mfab_fail(MFAB_ERR_UNAVAILABLE, "the %s transport cannot be had between ranks %d and %d: %s",
                         name, peer, rank, link.reason);
    }
  }
  return MFAB_OK;
}

bool mfab_has_link(const mfab_topology_t *topology, int rank, mfab_link_kind_t kind) {
  for (int peer = 0; peer < topology->size; peer++)
    if (mfab_choose_link(topology, rank, peer).kind == kind)
      return true;
  return false;
}
