/* The inside of the cache of exports. exports.c finds, makes and ends them; offers.c has the peers map them.
 */
#ifndef MFAB_TRANSPORT_EXPORTS_STATE_H
#define MFAB_TRANSPORT_EXPORTS_STATE_H

#include "transport/fifo.h"
#include "transport/tensors/exports.h"
#include "transport/tensors/wire.h"

typedef struct chunk {
  unsigned char *memory;
  size_t bytes;
  uint64_t id;
} chunk_t;

typedef struct export {
  mfab_region_t region; /* `retiring` once its memory is known to be gone */
  mfab_share_t share;   /* of a whole allocation */
  mfab_fifo_t chunks;   /* empty for a whole allocation */
  uint64_t used_ns;     /* to within a sweep */
  uint64_t retry_ns;    /* when a peer that could not map it may be asked again */
  uint8_t loans[];
}
export_t;

typedef enum socket_state { SOCKET_NONE, SOCKET_ASKED, SOCKET_SETTLED } socket_state_t;

typedef struct borrower {
  socket_state_t state;
  int socket; /* -1 if it could not be had */
} borrower_t;

struct mfab_exports {
  mfab_mesh_t *mesh;
  borrower_t *borrowers;
  export_t *slots[MFAB_MOST_EXPORTS];
  uint32_t count;
  export_t *sorted[MFAB_MOST_EXPORTS]; /* those that are not retiring, by their start and then their length */
  uint32_t sorted_count;
  uint64_t generation;
  uint64_t swept_ns;
};

static inline uint32_t slot_of(const export_t *export) {
  return export->region.index - MFAB_MAX_REGIONS;
}

/* Does nothing if the peer has it, is about to answer, or refused it a moment ago. */
mfab_status_t mfab_export_offer(mfab_exports_t *exports, export_t *export, int peer);
/* Has every peer that mapped it unmap it. Messages keep their order, so its slot may be used again at once.
 */
mfab_status_t mfab_export_withdraw(const mfab_exports_t *exports, const export_t *export);
mfab_status_t mfab_exports_hear(void *context, int peer, const void *body, size_t bytes);

#endif
