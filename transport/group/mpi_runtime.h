/* The life of an MPI that mailfab starts, and MPI's errors. */
#ifndef MFAB_TRANSPORT_MPI_RUNTIME_H
#define MFAB_TRANSPORT_MPI_RUNTIME_H

#include <mailfab/status.h>

#include <mpi.h>

/* Starts MPI unless the caller has. After a success, call mfab_mpi_release once the group has closed in
 * order. */
mfab_status_t mfab_mpi_acquire(double timeout_s);
/* An MPI that mailfab started is finalised at exit, but only if every group closed in order. Otherwise the
 * job is ended, where MPI_Finalize would hang it. */
void mfab_mpi_release(void);

/* Whether MPI may be called from several threads at once. */
mfab_status_t mfab_mpi_allows_threads(bool *allows);

mfab_status_t mfab_mpi_tolerates_death(bool *tolerates);
bool mfab_mpi_means_death(int result);
/* Lists the ranks that MPI knows to be dead. `*count` starts at 0. */
mfab_status_t mfab_mpi_list_dead(MPI_Comm comm, int size, int *dead, int *count);

mfab_status_t mfab_mpi_check(int result, const char *call);
/* MPI would end the process at any call after MPI_Finalize. */
bool mfab_mpi_has_ended(void);

static inline mfab_status_t mfab_mpi_fail_ended(void) {
  mfab_fail(MFAB_ERR_STATE, "MPI has been finalised, and cannot start again; close each fabric before that");
  return MFAB_ERR_STATE;
}

#define MFAB_MPI(call, ...)                                                                                  \
  (mfab_mpi_has_ended() ? mfab_mpi_fail_ended() : mfab_mpi_check(call(__VA_ARGS__), #call))

#endif
