/* A communicator, and the thread that makes its calls.
 *
 * NCCL keeps a group's state in the calling thread. From 2.19 to 2.25 a non-blocking group goes on using that
 * state after ncclGroupEnd, until a later call joins the group. On a caller's thread that would break the
 * program's own NCCL calls, and the thread could end first. So each communicator is born, used and aborted on
 * a thread of its own. Any one thread at a time may call these functions, and only the stop waits. */
#ifndef MFAB_TRANSPORT_NCCL_THREAD_H
#define MFAB_TRANSPORT_NCCL_THREAD_H

#include "local/device/backend.h"
#include "transport/fifo.h"
#include "transport/links/nccl_library.h"

typedef struct mfab_nccl_thread mfab_nccl_thread_t;

typedef struct mfab_nccl_plan {
  mfab_device_t *device;
  mfab_stream_t stream;
  ncclUniqueId id;
  int members;
  int rank;
} mfab_nccl_plan_t;

typedef struct mfab_nccl_transfer {
  void *memory;
  uint64_t bytes;
  int nccl_rank;
  bool sends;
} mfab_nccl_transfer_t;

mfab_status_t mfab_nccl_thread_start(const mfab_nccl_plan_t *plan, mfab_nccl_thread_t **thread);
/* Aborts the communicator, which waits for no peer. The handle is gone whatever the status. Takes NULL. */
mfab_status_t mfab_nccl_thread_stop(mfab_nccl_thread_t *thread);

/* MFAB_QUEUED while the start or the last launch is under way, and NCCL's error once it has failed. */
mfab_status_t mfab_nccl_thread_query(mfab_nccl_thread_t *thread);
/* Add and launch only after a query has given MFAB_OK. A launch queues the added transfers as one group, and
 * then records `done`. */
mfab_status_t mfab_nccl_thread_add(mfab_nccl_thread_t *thread, const mfab_nccl_transfer_t *transfer);
void mfab_nccl_thread_launch(mfab_nccl_thread_t *thread, mfab_event_t done);

#endif
