/* What the launcher says of this process, and the life of an MPI that mailfab starts. */
#ifndef MFAB_TRANSPORT_LAUNCHER_H
#define MFAB_TRANSPORT_LAUNCHER_H

#include <mailfab/status.h>

/* 0 and 1 without a launcher. Neither starts MPI. */
int mfab_launched_rank(void);
int mfab_launched_ranks(void);

/* Starts MPI unless the caller has. Pair each success with mfab_mpi_release. */
mfab_status_t mfab_mpi_acquire(void);
/* An MPI that mailfab started is finalised at exit, but only if every group closed in order. Otherwise the
 * launcher ends the job, where MPI_Finalize would hang it. */
void mfab_mpi_release(bool in_order);

mfab_status_t mfab_mpi_check(int result, const char *call);
#define MFAB_MPI(call, ...) mfab_mpi_check(call(__VA_ARGS__), #call)

#endif
