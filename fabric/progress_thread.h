/* The thread that moves a fabric's links while the program is busy elsewhere. It runs none of the user's
 * code.
 */
#ifndef MFAB_FABRIC_PROGRESS_THREAD_H
#define MFAB_FABRIC_PROGRESS_THREAD_H

#include <mailfab/fabric.h>

#include <pthread.h>
#include <sys/types.h>

typedef struct mfab_progress_thread {
  pid_t process; /* in which the thread runs, or 0 */
  pthread_t handle;
  pthread_mutex_t lock; /* guards changes to the last two */
  pthread_cond_t told;
  bool stops;
  bool parked; /* it found the fabric locked, and asks to be woken when that ends */
} mfab_progress_thread_t;

/* What MAILFAB_PROGRESS and MPI allow this rank. */
mfab_progress_kind_t mfab_progress_choose(const mfab_fabric_t *fabric);

/* Call after unlocking the fabric. It costs one load unless the thread is parked. */
void mfab_progress_thread_wake(mfab_progress_thread_t *thread);

/* Call both with the fabric locked. The thread never waits for that lock. */
mfab_status_t mfab_progress_thread_start(mfab_fabric_t *fabric);
/* Does nothing if there is no thread. */
mfab_status_t mfab_progress_thread_stop(mfab_fabric_t *fabric);

#endif
