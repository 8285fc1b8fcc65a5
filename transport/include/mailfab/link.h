/* The links between ranks. */
#ifndef MAILFAB_LINK_H
#define MAILFAB_LINK_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

#define MFAB_MAX_RANKS 2048

typedef enum mfab_link_kind {
  MFAB_LINK_AUTO,
  MFAB_LINK_P2P,
  MFAB_LINK_NCCL,
  MFAB_LINK_SHM,
  MFAB_LINK_MPI,
  MFAB_LINK_SELF,
} mfab_link_kind_t;

MFAB_API const char *mfab_link_name(mfab_link_kind_t kind);

typedef struct mfab_link_info {
  size_t size;
  mfab_link_kind_t kind;
  uint32_t cost;      /* relative, for placement: 0 for self, at most 255 */
  const char *reason; /* a static text */
} mfab_link_info_t;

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
  uint64_t parcels_sent; /* packed messages and gather copies of tensors */
} mfab_fabric_stats_t;

/* A pair of one-way rings to a p2p peer, for kernels; see <mailfab/lane.cuh>. */
#define MFAB_LANE_LAYOUT 0x4d4c0001U
typedef struct mfab_lane_view {
  uint32_t layout;
  uint32_t record_bytes;
  uint64_t capacity; /* a power of two */
  struct mfab_lane_end *here;
  struct mfab_lane_end *there;
} mfab_lane_view_t;

MFAB_END_DECLS
#endif
