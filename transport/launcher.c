#include "transport/launcher.h"

#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

static const struct {
  const char *rank;
  const char *ranks;
} launchers[] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                 {"PMI_RANK", "PMI_SIZE"},
                 {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

static int unfinished_groups;
static pid_t starter;

static int launched(bool ranks) {
  for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
    const char *rank = getenv(launchers[i].rank);
    const char *size = getenv(launchers[i].ranks);
    if (rank && size)
      return (int)strtol(ranks ? size : rank, NULL, 10);
  }
  return ranks;
}

int mfab_launched_rank(void) {
  return launched(false);
}

int mfab_launched_ranks(void) {
  return launched(true);
}

mfab_status_t mfab_mpi_check(int result, const char *call) {
  char text[MPI_MAX_ERROR_STRING] = "unknown error";
  int length = 0;
  if (result == MPI_SUCCESS)
    return MFAB_OK;
  (void)MPI_Error_string(result, text, &length); /* the text above stands if this fails */
  return mfab_fail(MFAB_ERR_MPI, "%s failed: %s", call, text);
}

static void finalise_at_exit(void) {
  int finalised = 0;
  if (getpid() == starter && __atomic_load_n(&unfinished_groups, __ATOMIC_ACQUIRE) == 0 &&
      MPI_Finalized(&finalised) == MPI_SUCCESS && !finalised)
    (void)MPI_Finalize(); /* there is nobody left to tell */
}

mfab_status_t mfab_mpi_acquire(void) {
  int started = 0;
  int finalised = 0;
  int level = 0;
  mfab_status_t status = MFAB_MPI(MPI_Initialized, &started);
  if (status < 0 || (status = MFAB_MPI(MPI_Finalized, &finalised)) < 0)
    return status;
  if (finalised)
    return mfab_fail(MFAB_ERR_STATE, "MPI has been finalised, and cannot start again");
  if (!started) {
    if ((status = MFAB_MPI(MPI_Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &level)) < 0)
      return status;
    starter = getpid();
    if (atexit(finalise_at_exit) != 0)
      return mfab_fail(MFAB_ERR_SYSTEM, "atexit failed");
  }
  __atomic_add_fetch(&unfinished_groups, 1, __ATOMIC_RELEASE);
  return MFAB_OK;
}

void mfab_mpi_release(bool in_order) {
  if (in_order)
    __atomic_sub_fetch(&unfinished_groups, 1, __ATOMIC_RELEASE);
}
