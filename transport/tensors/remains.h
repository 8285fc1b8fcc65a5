/* The memory of a peer's past lives that leases may still be reading: its mappings, and its receive buffers.
 */
#ifndef MFAB_TRANSPORT_REMAINS_H
#define MFAB_TRANSPORT_REMAINS_H

#include "transport/fifo.h"

typedef struct mfab_remnant {
  void *memory;
  const void *borrowed; /* where the device has it as borrowed, or null */
  bool mapped;          /* or else it is this rank's own, and shareable */
} mfab_remnant_t;

/* What a receiver tells a sender that has come back. */
typedef struct mfab_past_lives {
  uint64_t newest_id;    /* of their tensors. Those of the new life must have greater ones */
  uint64_t holds_window; /* some are still leased, so the window is not to be used until it is granted */
} mfab_past_lives_t;

/* `remains` is a queue of remnants. Takes one without memory too. */
static inline mfab_status_t mfab_remains_add(mfab_fifo_t *remains, mfab_remnant_t remnant) {
  return remnant.memory ? mfab_fifo_push(remains, &remnant) : MFAB_OK;
}

#endif
