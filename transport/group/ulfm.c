/* The fault tolerance of Open MPI 5. Without it, a rank that dies ends the job. */
#include "transport/group/mpi_runtime.h"

#include <mailfab/link.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

#ifdef OMPI_HAVE_MPIX_COMM_ACK_FAILED

mfab_status_t mfab_mpi_tolerates_death(bool *tolerates) {
  int *enabled = NULL;
  int found = 0;
  mfab_status_t status = MFAB_MPI(MPI_Comm_get_attr, MPI_COMM_WORLD, MPIX_FT, (void *)&enabled, &found);
  *tolerates = status >= 0 && found && *enabled;
  return status;
}

bool mfab_mpi_means_death(int result) {
  int kind = MPI_SUCCESS;
  return result != MPI_SUCCESS && MPI_Error_class(result, &kind) == MPI_SUCCESS &&
         (kind == MPIX_ERR_PROC_FAILED || kind == MPIX_ERR_PROC_FAILED_PENDING);
}

static mfab_status_t translate(MPI_Group failed, MPI_Comm comm, int *dead, int count) {
  int places[MFAB_MAX_RANKS];
  MPI_Group all;
  for (int i = 0; i < count; i++)
    places[i] = i;
  mfab_status_t status = MFAB_MPI(MPI_Comm_group, comm, &all);
  if (status < 0)
    return status;
  status = MFAB_MPI(MPI_Group_translate_ranks, failed, count, places, all, dead);
  return status < 0 ? status : MFAB_MPI(MPI_Group_free, &all);
}

mfab_status_t mfab_mpi_list_dead(MPI_Comm comm, int size, int *dead, int *count) {
  MPI_Group failed;
  int acknowledged = 0;
  /* Until a death is acknowledged, every probe for any source fails. */
  mfab_status_t status = MFAB_MPI(MPIX_Comm_ack_failed, comm, size, &acknowledged);
  if (status < 0 || acknowledged == 0)
    return status;
  status = MFAB_MPI(MPIX_Comm_get_failed, comm, &failed);
  if (status >= 0)
    status = translate(failed, comm, dead, acknowledged);
  if (status < 0)
    return status;
  *count = acknowledged;
  return MFAB_MPI(MPI_Group_free, &failed);
}

#else

mfab_status_t mfab_mpi_tolerates_death(bool *tolerates) {
  *tolerates = false;
  return MFAB_OK;
}

bool mfab_mpi_means_death(int result) {
  (void)result;
  return false;
}

mfab_status_t mfab_mpi_list_dead(MPI_Comm comm, int size, int *dead, int *count) {
  (void)size;
  (void)comm;
  (void)dead;
  *count = 0;
  return MFAB_OK;
}

#endif
