#include "transport/group/mpi_runtime.h"
#include "local/settings.h"
#include "transport/group/launcher.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ABORT_TURN_NS = 300000000, MOST_ABORT_TURNS = 10 };

static int unfinished_groups;
static pid_t starter;
static double patience_s;
static int exit_status;

mfab_status_t mfab_mpi_check(int result, const char *call) {
  char text[MPI_MAX_ERROR_STRING] = "unknown error";
  int length = 0;
  if (result == MPI_SUCCESS)
    return MFAB_OK;
  (void)MPI_Error_string(result, text, &length); /* the text above stands if this fails */
  return mfab_fail(MFAB_ERR_MPI, "%s failed: %s", call, text);
}

bool mfab_mpi_has_ended(void) {
  int finalised = 0;
  return MPI_Finalized(&finalised) != MPI_SUCCESS || finalised;
}

/* Aborts that cross can hang the launcher, or leave it with status 0. So the lowest rank that lives goes
 * first. */
static void await_turn_to_abort(void) {
  int turns = mfab_launched_rank() < MOST_ABORT_TURNS ? mfab_launched_rank() : MOST_ABORT_TURNS;
  for (; turns > 0; turns--)
    (void)nanosleep(&(struct timespec){.tv_nsec = ABORT_TURN_NS}, NULL); /* a signal only shortens it */
}

static void *end_hung_exit(void *unused) {
  (void)unused;
  struct timespec left = {(time_t)patience_s, (long)((patience_s - (double)(time_t)patience_s) * 1e9)};
  while (nanosleep(&left, &left) != 0) {
  }
  _exit(exit_status);
}

/* The process is exiting, so there is nobody to tell of a failure. Either call can hang after a death. */
static void finalise_at_exit(int status, void *unused) {
  (void)unused;
  bool tolerant = false;
  pthread_t watchdog;
  if (getpid() != starter || mfab_mpi_has_ended())
    return;
  bool in_order = __atomic_load_n(&unfinished_groups, __ATOMIC_ACQUIRE) == 0;
  exit_status = in_order || status != 0 ? status : EXIT_FAILURE;
  (void)fflush(NULL);
  bool aborts = !in_order && mfab_mpi_tolerates_death(&tolerant) >= 0 && tolerant;
  if (aborts)
    await_turn_to_abort();
  if (pthread_create(&watchdog, NULL, end_hung_exit, NULL) == 0)
    (void)pthread_detach(watchdog);
  if (in_order)
    (void)MPI_Finalize();
  else if (aborts)
    (void)MPI_Abort(MPI_COMM_WORLD, exit_status); /* the launcher would take an exit for a death, and go on */
}

static mfab_status_t start_mpi(void) {
  int level = 0;
  bool tolerant = false;
  /* Closing a fabric is barrier enough. MPI's own can hang after a death, or outlast the deadline. */
  if (setenv("OMPI_MCA_async_mpi_finalize", "1", 0) != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "setenv failed");
  bool manual = mfab_setting_choice(MFAB_SETTING_PROGRESS) == MFAB_CHOICE_MANUAL;
  mfab_status_t status =
      MFAB_MPI(MPI_Init_thread, NULL, NULL, manual ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE, &level);
  if (status < 0)
    return status;
  starter = getpid();
  if (on_exit(finalise_at_exit, NULL) != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "on_exit failed");
  status = mfab_mpi_tolerates_death(&tolerant);
  if (status < 0 || !tolerant)
    return status;
  return MFAB_MPI(MPI_Comm_set_errhandler, MPI_COMM_WORLD, MPI_ERRORS_RETURN);
}

static mfab_status_t check_thread(void) {
  int level = 0;
  int is_main = 0;
  mfab_status_t status = MFAB_MPI(MPI_Query_thread, &level);
  if (status >= 0)
    status = MFAB_MPI(MPI_Is_thread_main, &is_main);
  if (status < 0 || is_main || level >= MPI_THREAD_SERIALIZED)
    return status;
  return mfab_fail(MFAB_ERR_STATE, "this thread may not call MPI; open the fabric on the thread that started "
                                   "MPI, or start it with MPI_THREAD_SERIALIZED");
}

mfab_status_t mfab_mpi_allows_threads(bool *allows) {
  int level = MPI_THREAD_SINGLE;
  mfab_status_t status = MFAB_MPI(MPI_Query_thread, &level);
  *allows = level == MPI_THREAD_MULTIPLE;
  return status;
}

mfab_status_t mfab_mpi_acquire(double timeout_s) {
  int started = 0;
  mfab_status_t status = MFAB_MPI(MPI_Initialized, &started);
  if (status >= 0)
    status = started ? check_thread() : start_mpi();
  if (status < 0)
    return status;
  patience_s = timeout_s;
  __atomic_add_fetch(&unfinished_groups, 1, __ATOMIC_RELEASE);
  return MFAB_OK;
}

void mfab_mpi_release(void) {
  __atomic_sub_fetch(&unfinished_groups, 1, __ATOMIC_RELEASE);
}
