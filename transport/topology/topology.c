#include "transport/topology/topology.h"
#include "transport/group/group.h"
#include "transport/topology/rates.h"

#include <string.h>

enum { COST_SAME_MEMORY = 1, COST_NCCL_IN_HOST = 24, COST_NETWORK = 64, COST_THROUGH_HOST = 96 };

const char *mfab_link_name(mfab_link_kind_t kind) {
  static const char *const names[] = {"auto", "p2p", "nccl", "shm", "mpi", "self", "zmq"};
  return (unsigned)kind <= MFAB_LINK_ZMQ ? names[kind] : "unknown";
}

mfab_status_t mfab_topology_check(mfab_topology_t *topology) {
  for (int rank = 0; rank < topology->size; rank++) {
    mfab_rank_facts_t *facts = &topology->ranks[rank];
    facts->host[sizeof facts->host - 1] = facts->machine[sizeof facts->machine - 1] = '\0';
    facts->device[sizeof facts->device - 1] = facts->cores[sizeof facts->cores - 1] = '\0';
    facts->bus_id[sizeof facts->bus_id - 1] = '\0';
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

static bool share_a_gpu(const mfab_rank_facts_t *a, const mfab_rank_facts_t *b) {
  return a->ordinal >= 0 && b->ordinal >= 0 &&
         memcmp(a->gpus[a->ordinal].uuid, b->gpus[b->ordinal].uuid, sizeof a->gpus->uuid) == 0;
}

static bool share_a_machine(const mfab_rank_facts_t *a, const mfab_rank_facts_t *b) {
  return strcmp(a->machine, b->machine) == 0;
}

/* Whether the ranks have one GPU, or two MIG slices of one, which have UUIDs of their own. */
static bool share_a_card(const mfab_rank_facts_t *a, const mfab_rank_facts_t *b) {
  return share_a_gpu(a, b) || (*a->bus_id && strcmp(a->bus_id, b->bus_id) == 0 && share_a_machine(a, b));
}

static mfab_link_info_t link_of(mfab_link_kind_t kind, uint32_t cost, const char *reason) {
  return (mfab_link_info_t){.size = sizeof(mfab_link_info_t),
                            .kind = kind,
                            .cost = cost,
                            .reason = reason,
                            .advice = "",
                            .medium = "unknown",
                            .detail = ""};
}

static mfab_link_info_t no_link(const char *reason, const char *advice) {
  mfab_link_info_t link = link_of(MFAB_LINK_AUTO, 0, reason);
  link.advice = advice;
  return link;
}

static mfab_link_info_t within_a_gpu(const mfab_rank_facts_t *facts) {
  mfab_link_info_t link = link_of(MFAB_LINK_P2P, COST_SAME_MEMORY, "the same GPU, by CUDA IPC");
  mfab_rate_memory(&link, facts);
  return link;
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
  if (share_a_gpu(a, b))
    return within_a_gpu(a);
  if (share_a_card(a, b))
    return no_link("MIG slices of one GPU have no peer access",
                   "give each rank a whole GPU, or let them share one under MPS");
  const mfab_gpu_sight_t *forth = sight_of(a, b->gpus[b->ordinal].uuid);
  const mfab_gpu_sight_t *back = sight_of(b, a->gpus[a->ordinal].uuid);
  if (!forth || !back)
    return no_link(
        "one rank cannot see the other's GPU",
        "let each rank see all of its node's GPUs: give srun --gpus-per-node in place of --gpus-per-task, "
        "and set no CUDA_VISIBLE_DEVICES for each rank");
  if (!forth->peer_access || !back->peer_access)
    return no_link("the GPUs have no peer access", "");
  unsigned path = forth->path < back->path ? forth->path : back->path;
  path = path < MFAB_PATH_UNKNOWN ? path : MFAB_PATH_UNKNOWN;
  mfab_link_info_t link = link_of(MFAB_LINK_P2P, paths[path].cost,
                                  paths[path].reasons[forth->native_atomics && back->native_atomics]);
  if (path == MFAB_PATH_NVLINK)
    mfab_rate_nvlink(&link, a, b, forth->nvlinks < back->nvlinks ? forth->nvlinks : back->nvlinks);
  else if (path != MFAB_PATH_UNKNOWN)
    mfab_rate_pcie(&link, a, b);
  return link;
}

static bool is_unproven(const mfab_topology_t *topology, int rank, int peer) {
  return topology->unproven &&
         topology->unproven[(size_t)rank * mfab_topology_row_bytes(topology) + peer / 8] >> peer % 8 & 1;
}

static mfab_link_info_t mapped_link(const mfab_topology_t *topology, int from, int to) {
  const mfab_rank_facts_t *a = &topology->ranks[from];
  const mfab_rank_facts_t *b = &topology->ranks[to];
  if (strcmp(a->host, b->host) != 0)
    return no_link("different hosts", share_a_machine(a, b)
                                          ? "the ranks are on one machine: give them one MAILFAB_HOST_ID"
                                          : "");
  if (a->backend != b->backend)
    return no_link("one rank has a GPU and the other has none",
                   "give every rank a GPU, and the same --backend");
  if (!a->shares_memory || !b->shares_memory)
    return no_link("memory cannot be shared between processes here", "");
  if (is_unproven(topology, from, to) || is_unproven(topology, to, from))
    return no_link("mapped memory failed its test",
                   a->backend == MFAB_BACKEND_CUDA
                       ? "turn off PCIe ACS, and the IOMMU or set iommu=pt; in containers, share the IPC and "
                         "PID namespaces"
                       : "run the ranks as one user; in containers, share the PID namespace");
  if (a->backend == MFAB_BACKEND_CUDA)
    return between_gpus(a, b);
  mfab_link_info_t link = link_of(MFAB_LINK_SHM, COST_SAME_MEMORY, "the same host");
  link.medium = "shared memory";
  return link;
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

/* For two GPU ranks that would have had an nccl link. `link` says why they have no p2p. */
static void explain_lack_of_nccl(const mfab_topology_t *topology, mfab_link_info_t *link) {
  static const char *const reasons[] = {
      [MFAB_NCCL_USABLE] = "there is no p2p, and NCCL cannot be loaded",
      [MFAB_NCCL_DID_NOT_START] = "there is no p2p, and NCCL failed to start",
      [MFAB_NCCL_FAILED_ITS_TEST] = "there is no p2p, and NCCL failed its test"};
  link->reason = reasons[topology->nccl_fate];
  link->detail = topology->nccl_failure;
  if (!*link->advice)
    link->advice = topology->nccl_fate == MFAB_NCCL_USABLE
                       ? "install NCCL 2.14 or later, or name it in MAILFAB_NCCL_LIBRARY"
                       : "run with NCCL_DEBUG=INFO, and name the network in NCCL_SOCKET_IFNAME";
}

/* Makes `link`, which says why the pair has no mapped link, an nccl link, or one through the hosts. */
static mfab_link_info_t packed_link(const mfab_topology_t *topology, const mfab_rank_facts_t *a,
                                    const mfab_rank_facts_t *b, mfab_link_info_t link) {
  bool both_gpus = a->backend == MFAB_BACKEND_CUDA && b->backend == MFAB_BACKEND_CUDA;
  bool wants_nccl = both_gpus && topology->wanted != MFAB_LINK_MPI;
  if (wants_nccl && !a->lacks_nccl && !b->lacks_nccl && topology->nccl_fate == MFAB_NCCL_USABLE) {
    link.kind = MFAB_LINK_NCCL;
    link.cost = strcmp(a->host, b->host) == 0 ? COST_NCCL_IN_HOST : COST_NETWORK;
  } else {
    link.kind = mfab_host_link_kind(topology);
    link.cost = both_gpus ? COST_THROUGH_HOST : COST_NETWORK;
    if (wants_nccl)
      explain_lack_of_nccl(topology, &link);
  }
  if (!share_a_machine(a, b))
    mfab_rate_network(&link, a, b);
  else if (link.kind == MFAB_LINK_NCCL) /* between two cards, NCCL chooses its own way */
    link.medium = share_a_card(a, b) ? "loopback" : "unknown";
  else if (both_gpus)
    mfab_rate_pcie(&link, a, b);
  else
    link.medium = "shared memory";
  return link;
}

mfab_link_info_t mfab_choose_link(const mfab_topology_t *topology, int from, int to) {
  const mfab_rank_facts_t *a = &topology->ranks[from];
  const mfab_rank_facts_t *b = &topology->ranks[to];
  mfab_link_kind_t wanted = topology->wanted;
  if (from == to)
    return link_of(MFAB_LINK_SELF, 0, "the same rank");
  if (rank_lacks(a, wanted) || rank_lacks(b, wanted))
    return no_link(rank_lacks(rank_lacks(a, wanted) ? a : b, wanted), "");
  if (wanted == MFAB_LINK_NCCL || wanted == MFAB_LINK_MPI)
    return packed_link(topology, a, b, no_link("asked for", ""));
  mfab_link_info_t mapped = mapped_link(topology, from, to);
  return mapped.kind != MFAB_LINK_AUTO || wanted != MFAB_LINK_AUTO ? mapped
                                                                   : packed_link(topology, a, b, mapped);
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

/* Under `srun --gpus-per-task`, a cgroup hides the peer's GPU from the driver too. NCCL then takes both GPUs
 * for number 0, tries P2P, and fails. It copes with a GPU that only CUDA_VISIBLE_DEVICES hides. */
static bool is_walled_off(const mfab_rank_facts_t *viewer, const mfab_rank_facts_t *peer) {
  return viewer->ordinal >= 0 && peer->ordinal >= 0 && !sight_of(viewer, peer->gpus[peer->ordinal].uuid) &&
         viewer->driver_gpu_count <= viewer->gpu_count;
}

/* Every rank of a machine gives the same answer, because both ends of a pair must choose one way. */
static bool machine_has_walls(const mfab_topology_t *topology, const mfab_rank_facts_t *own) {
  const mfab_rank_facts_t *end = topology->ranks + topology->size;
  for (const mfab_rank_facts_t *viewer = topology->ranks; viewer < end; viewer++) {
    if (!share_a_machine(viewer, own))
      continue;
    for (const mfab_rank_facts_t *peer = topology->ranks; peer < end; peer++)
      if (share_a_machine(peer, own) && is_walled_off(viewer, peer))
        return true;
  }
  return false;
}

mfab_nccl_needs_t mfab_nccl_needs(const mfab_topology_t *topology, int rank) {
  const mfab_rank_facts_t *own = &topology->ranks[rank];
  mfab_nccl_needs_t needs = {.no_p2p = machine_has_walls(topology, own)};
  bool one_machine = true;
  for (int other = 0; other < topology->size; other++) {
    needs.own_host_id |= other != rank && share_a_card(own, &topology->ranks[other]);
    one_machine &= share_a_machine(own, &topology->ranks[other]);
  }
  needs.loopback = needs.own_host_id && one_machine;
  for (size_t i = 0; topology->unproven && i < (size_t)topology->size * mfab_topology_row_bytes(topology);
       i++)
    needs.no_p2p |= topology->unproven[i] != 0;
  return needs;
}
