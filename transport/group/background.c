#include "transport/group/background.h"
#include "local/error.h"
#include "transport/group/mpi_runtime.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

/* Work can be stuck in the driver behind a kernel of the program's, and must not take the program with it. */
enum { PATIENCE_S = 5 };

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER; /* held for reading during work */
static bool exiting;
static bool finalising;
static _Thread_local bool working;
static _Thread_local bool holds_gate;

static pthread_mutex_t preparing = PTHREAD_MUTEX_INITIALIZER;
static bool watches_process;
static bool watches_mpi;

static void close_gate(void) {
  struct timespec until = {.tv_sec = time(NULL) + PATIENCE_S};
  holds_gate = !working && pthread_rwlock_timedwrlock(&gate, &until) == 0;
}

static void open_gate(void) {
  if (holds_gate)
    pthread_rwlock_unlock(&gate);
}

/* The child of a fork has none of the threads. */
static void renew_gate(void) {
  gate = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

/* The CUDA runtime's own exit handlers were registered earlier, and so run later. */
static void stop_at_exit(void) {
  __atomic_store_n(&exiting, true, __ATOMIC_RELAXED);
  close_gate();
  open_gate();
}

/* MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF. */
static int stop_at_finalise(MPI_Comm comm, int key, void *value, void *context) {
  (void)comm;
  (void)key;
  (void)value;
  (void)context;
  __atomic_store_n(&finalising, true, __ATOMIC_RELAXED);
  close_gate();
  open_gate();
  return MPI_SUCCESS;
}

static mfab_status_t watch_process(void) {
  if (atexit(stop_at_exit) != 0 || pthread_atfork(close_gate, open_gate, renew_gate) != 0)
    return mfab_fail_memory("the handlers of exit and fork");
  watches_process = true;
  return MFAB_OK;
}

static mfab_status_t watch_mpi(void) {
  int key = MPI_KEYVAL_INVALID;
  mfab_status_t status =
      MFAB_MPI(MPI_Comm_create_keyval, MPI_COMM_NULL_COPY_FN, stop_at_finalise, &key, NULL);
  if (status >= 0)
    status = MFAB_MPI(MPI_Comm_set_attr, MPI_COMM_SELF, key, NULL);
  watches_mpi = status >= 0;
  return status;
}

mfab_status_t mfab_background_prepare(bool uses_mpi) {
  pthread_mutex_lock(&preparing);
  mfab_status_t status = watches_process ? MFAB_OK : watch_process();
  if (status >= 0 && uses_mpi && !watches_mpi)
    status = watch_mpi();
  pthread_mutex_unlock(&preparing);
  return status;
}

static bool has_stopped(bool uses_mpi) {
  return __atomic_load_n(&exiting, __ATOMIC_RELAXED) ||
         (uses_mpi && __atomic_load_n(&finalising, __ATOMIC_RELAXED));
}

/* The gate orders the flags: whoever passes it after a stop sees the stop. */
bool mfab_background_enter(bool uses_mpi) {
  if (has_stopped(uses_mpi) || pthread_rwlock_tryrdlock(&gate) != 0)
    return false;
  working = true;
  if (has_stopped(uses_mpi))
    mfab_background_leave();
  return working;
}

void mfab_background_leave(void) {
  working = false;
  pthread_rwlock_unlock(&gate);
}

bool mfab_in_background(void) {
  return working;
}

/* A new thread inherits the mask. */
int mfab_background_start(pthread_t *thread, void *(*run)(void *context), void *context) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  int cause = pthread_sigmask(SIG_SETMASK, &all, &before);
  if (cause != 0)
    return cause;
  cause = pthread_create(thread, NULL, run, context);
  (void)pthread_sigmask(SIG_SETMASK, &before, NULL); /* fails only for a bad first argument */
  return cause;
}
