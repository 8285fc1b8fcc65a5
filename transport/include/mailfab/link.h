/* The links between ranks. */
#ifndef MAILFAB_LINK_H
#define MAILFAB_LINK_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

#define MFAB_MAX_RANKS 2048

/* How two ranks exchange data. */
typedef enum mfab_link_kind {
  MFAB_LINK_AUTO,
  MFAB_LINK_P2P,
  MFAB_LINK_NCCL,
  MFAB_LINK_SHM,
  MFAB_LINK_MPI,
  MFAB_LINK_SELF,
  MFAB_LINK_ZMQ, /* takes the place of MFAB_LINK_MPI among ranks that were joined without MPI */
} mfab_link_kind_t;

/* A static text, such as "p2p", or "unknown". */
MFAB_API const char *mfab_link_name(mfab_link_kind_t kind);

/* The link from one rank to another. */
typedef struct mfab_link_info {
  size_t size;
  mfab_link_kind_t kind;
  uint32_t cost;      /* relative, for placement: 0 for self, at most 255 */
  const char *reason; /* a static text, as are the next two */
  const char *advice; /* what would give the pair a faster link, or empty */
  /* "NVLink", "PCIe", "GPU memory", "shared memory", "loopback", "network" or "unknown" */
  const char *medium;
  const char *detail;      /* why NCCL could not be used, or empty. Valid until the fabric closes */
  uint32_t generation;     /* of NVLink or PCIe; 0 if unknown */
  uint32_t lanes;          /* NVLinks, or the PCIe width; 0 if unknown */
  double peak_bytes_per_s; /* the medium's nominal rate in one direction; 0 if unknown */
} mfab_link_info_t;

/* Why a tensor was copied rather than lent. */
typedef enum mfab_copy_reason {
  MFAB_COPY_LINK,         /* an nccl, mpi or zmq link lends nothing */
  MFAB_COPY_ASKED,        /* by `copy_tensors` */
  MFAB_COPY_UNREGISTERED, /* it is in no pool or region, and goes by shm or is a round's tile */
  MFAB_COPY_NO_OWNER,     /* it is in no pool or region, and nobody would hear when the reader is done */
  MFAB_COPY_FORWARDED,    /* it is leased from another rank */
  MFAB_COPY_UNSHAREABLE,  /* its kind of memory cannot be exported */
  MFAB_COPY_UNMAPPED,     /* the peer could not map its memory */
  MFAB_COPY_CACHE_FULL,   /* every cached mapping is in use */
  MFAB_COPY_STRIDED,      /* it is in no pool, region or message, and so must arrive dense */
} mfab_copy_reason_t;

/* The length of an array of counts by reason. */
#define MFAB_MAX_COPY_REASONS 16

/* Such as "no_owner". NULL past the last reason. */
MFAB_API const char *mfab_copy_reason_name(mfab_copy_reason_t reason);

/* What this rank has sent and received. */
typedef struct mfab_fabric_stats {
  size_t size;
  uint64_t records_sent; /* once for each peer */
  uint64_t records_received;
  uint64_t tensors_sent;
  uint64_t tensors_received;
  uint64_t bytes_zero_copy; /* the bytes of the tensors sent, by path */
  uint64_t bytes_device_copy;
  uint64_t bytes_through_host;
  uint64_t parcels_sent;                  /* packed messages and gather copies of tensors */
  uint64_t copies[MFAB_MAX_COPY_REASONS]; /* the tensors that were copied, by mfab_copy_reason_t */
} mfab_fabric_stats_t;

/* The tensors that this rank has sent to one rank, and that have yet to return. */
typedef struct mfab_tensor_backlog {
  size_t size;
  uint64_t tensors;
  uint64_t bytes;
  uint64_t unsent_tensors; /* of those: they wait here, for their stream or for room at the peer */
  uint64_t unsent_bytes;
  uint64_t leased_tensors; /* of those: the reader has popped them. The rest wait at the peer */
  uint64_t leased_bytes;
  uint64_t most_tensors; /* focus_capacity */
  uint64_t most_bytes;   /* focus_bytes */
  bool reported;         /* the peer has said what is leased, since a tensor last left or returned */
  char text[320];        /* all of it in words, for an error message */
} mfab_tensor_backlog_t;

/* Names the memory layout that a kernel was compiled for. */
#define MFAB_LANE_LAYOUT 0x4d4c0001U
/* A pair of one-way rings to a p2p peer, for kernels; see <mailfab/lane.cuh>. Pass it by value. */
typedef struct mfab_lane_view {
  uint32_t layout;
  uint32_t record_bytes;
  uint64_t capacity; /* a power of two */
  struct mfab_lane_end *here;
  struct mfab_lane_end *there;
} mfab_lane_view_t;

MFAB_END_DECLS
#endif
