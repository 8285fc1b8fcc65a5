/* Opens a fabric on the caller's MPI communicator. */
#ifndef MAILFAB_MPI_H
#define MAILFAB_MPI_H

#include <mailfab/mailfab.h>

#include <mpi.h>

MFAB_BEGIN_DECLS

/* Collective over `comm`, an intracommunicator, which is duplicated. MPI may be at any thread level, as long
 * as the fabric is called from a thread that may call MPI. The caller finalises MPI, after closing the
 * fabric. */
MFAB_API mfab_status_t mfab_fabric_open_mpi(MPI_Comm comm, const mfab_fabric_options_t *options,
                                            mfab_fabric_t **fabric);

MFAB_END_DECLS
#endif
