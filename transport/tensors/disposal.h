/* Frees and unmaps memory while the fabric runs. On a GPU that waits for every kernel, and a kernel may wait
 * for the fabric, as an allreduce does whose other rank is in a pop. So a thread does it, which holds no lock
 * of the fabric's and lives only while it has work. Meanwhile the driver answers queries, but holds every
 * launch back. No wait for an idle GPU comes first, since that would break a graph capture on another thread.
 * Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_DISPOSAL_H
#define MFAB_TRANSPORT_DISPOSAL_H

#include "local/device/backend.h"
#include "local/error.h"
#include "transport/fifo.h"

typedef struct mfab_disposal {
  mfab_device_t *device;
  pthread_t thread;
  bool joinable;
  pthread_mutex_t lock; /* guards the rest */
  mfab_fifo_t jobs;     /* the first stays until it is done */
  mfab_status_t status; /* the thread's first error */
  char text[MFAB_ERROR_TEXT_BYTES];
} mfab_disposal_t;

void mfab_disposal_open(mfab_disposal_t *disposal, mfab_device_t *device);
/* Waits for all that is left. */
mfab_status_t mfab_disposal_close(mfab_disposal_t *disposal);

/* As mfab_memory_free and mfab_memory_unmap, but they wait only briefly. An error may be an earlier call's.
 */
mfab_status_t mfab_disposal_free(mfab_disposal_t *disposal, mfab_memory_kind_t kind, void *memory);
mfab_status_t mfab_disposal_unmap(mfab_disposal_t *disposal, void *memory);
bool mfab_disposal_is_done(mfab_disposal_t *disposal);

#endif
