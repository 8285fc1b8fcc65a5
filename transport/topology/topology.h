/* Descriptions of ranks, and the choices that follow from them. The choices are pure functions, so every
 * rank makes the same ones, and tests can describe machines that nobody owns. */
#ifndef MFAB_TRANSPORT_TOPOLOGY_H
#define MFAB_TRANSPORT_TOPOLOGY_H

#include <mailfab/device.h>
#include <mailfab/link.h>

enum { MFAB_MAX_VISIBLE_GPUS = 32 };

/* What lies between two GPUs, nearest first. */
typedef enum mfab_path {
  MFAB_PATH_NVLINK,
  MFAB_PATH_PCIE_SWITCH,
  MFAB_PATH_PCIE_HOST,
  MFAB_PATH_SOCKETS,
  MFAB_PATH_UNKNOWN,
} mfab_path_t;

/* A GPU as one rank sees it. Ordinals differ between processes, so only the UUID names it. */
typedef struct mfab_gpu_sight {
  uint8_t uuid[16];
  uint8_t near_cores;  /* to those that the rank may run on */
  uint8_t peer_access; /* this and the rest: from the rank's own GPU */
  uint8_t native_atomics;
  uint8_t path;
  uint8_t nvlinks;
} mfab_gpu_sight_t;

typedef struct mfab_rank_facts {
  char host[64];    /* as MAILFAB_HOST_ID has it */
  char machine[64]; /* the real host name */
  char device[64];
  char cores[64];
  char bus_id[16];             /* of its GPU. The MIG slices of one card have the same */
  uint64_t memory_bytes_per_s; /* nominal rates. These and the generations are 0 if unknown */
  uint64_t network_bytes_per_s;
  int32_t backend;
  int32_t ordinal; /* into `gpus`; -1 for none, or none yet */
  int32_t gpu_count;
  int32_t driver_gpu_count; /* those that NVML sees. CUDA_VISIBLE_DEVICES hides none from it; a cgroup does */
  uint8_t compute_capability;
  uint8_t pcie_generation;
  uint8_t pcie_width;
  uint8_t shares_memory;
  uint8_t lacks_nccl;
  uint8_t bound_to_one_core;
  mfab_gpu_sight_t gpus[MFAB_MAX_VISIBLE_GPUS];
} mfab_rank_facts_t;

typedef enum mfab_nccl_fate {
  MFAB_NCCL_USABLE,
  MFAB_NCCL_DID_NOT_START,
  MFAB_NCCL_FAILED_ITS_TEST
} mfab_nccl_fate_t;

typedef struct mfab_topology {
  int size;
  mfab_link_kind_t wanted;
  bool without_mpi;
  mfab_rank_facts_t *ranks;
  uint8_t *unproven;          /* a row of bits for each rank: mapped memory failed between it and that peer */
  mfab_nccl_fate_t nccl_fate; /* agreed by all ranks */
  char nccl_failure[384];
} mfab_topology_t;

static inline size_t mfab_topology_row_bytes(const mfab_topology_t *topology) {
  return ((size_t)topology->size + 7) / 8;
}

/* Whether a link of this kind maps the memory of another process. */
static inline bool mfab_kind_maps_peer(mfab_link_kind_t kind) {
  return kind == MFAB_LINK_P2P || kind == MFAB_LINK_SHM;
}

/* The link of last resort, which asking for mpi gives. */
static inline mfab_link_kind_t mfab_host_link_kind(const mfab_topology_t *topology) {
  return topology->without_mpi ? MFAB_LINK_ZMQ : MFAB_LINK_MPI;
}

/* Refuses facts from a peer that would lead outside their arrays, and ends their texts. */
mfab_status_t mfab_topology_check(mfab_topology_t *topology);

/* The ordinal for `rank`: its own choice if it has one, else the least used GPU, near its cores if it can. */
int mfab_choose_gpu(const mfab_topology_t *topology, int rank);

/* A link is the same in both directions. Its kind is MFAB_LINK_AUTO when the wanted one cannot be had. */
mfab_link_info_t mfab_choose_link(const mfab_topology_t *topology, int from, int to);

/* An error for the first rank or pair that cannot have the wanted link. */
mfab_status_t mfab_require_links(const mfab_topology_t *topology);

bool mfab_has_link(const mfab_topology_t *topology, int rank, mfab_link_kind_t kind);

/* What NCCL must be told before `rank` starts it. */
typedef struct mfab_nccl_needs {
  bool own_host_id; /* NCCL refuses two ranks at one bus id, unless it takes them for different hosts */
  bool loopback;
  bool no_p2p;
} mfab_nccl_needs_t;

mfab_nccl_needs_t mfab_nccl_needs(const mfab_topology_t *topology, int rank);

#endif
