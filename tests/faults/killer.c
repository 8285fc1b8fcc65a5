/* Preloaded, this kills rank KILL_RANK at its KILL_AT-th message; with KILL_AT_TALLY, only tallies count.
 * It sees what goes by MPI, so the job must have mpi links. */
#include "transport/group/group_state.h"

#include <signal.h>
#include <stdlib.h>

static long number_in(const char *variable) {
  const char *text = getenv(variable);
  return text ? strtol(text, NULL, 10) : -1;
}

MFAB_API int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                       MPI_Request *request) {
  static long sent;
  bool counts = tag == MFAB_LOAD_MESSAGE &&
                (!getenv("KILL_AT_TALLY") || ((const mfab_wire_header_t *)buf)->kind == MFAB_MESSAGE_TALLY);
  if (counts && number_in("KILL_RANK") == number_in("OMPI_COMM_WORLD_RANK") && ++sent == number_in("KILL_AT"))
    return raise(SIGKILL);
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}
