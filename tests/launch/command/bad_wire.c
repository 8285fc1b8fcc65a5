/* Preloaded, this spoils the parcels that rank 1 sends to rank 0 by MPI, once the link has passed its proof.
 * BAD_WIRE is "small" or "large" to flip a bit in parcels of that size, or "cut" to lose them all. With
 * "serial" it spoils none, but MPI has no MPI_THREAD_MULTIPLE. */
#include "transport/group/group_state.h"

#include <stdlib.h>
#include <string.h>

enum { LARGE_BYTES = 64 << 10 };

static bool is(const char *variable, const char *value) {
  const char *text = getenv(variable);
  return text && strcmp(text, value) == 0;
}

MFAB_API int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
  return PMPI_Init_thread(argc, argv, is("BAD_WIRE", "serial") ? MPI_THREAD_SERIALIZED : required, provided);
}

MFAB_API int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                       MPI_Request *request) {
  static long parcels;
  if (tag != MFAB_LOAD_PARCEL || dest != 0 || !is("OMPI_COMM_WORLD_RANK", "1") || parcels++ == 0)
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
  if (is("BAD_WIRE", count < LARGE_BYTES ? "small" : "large")) {
    unsigned char *spoilt =
        malloc((size_t)count); /* MPI needs it for an unknown time, so it is never freed */
    if (!spoilt)
      return MPI_ERR_NO_MEM;
    memcpy(spoilt, buf, (size_t)count);
    spoilt[count - 4] ^= 1;
    buf = spoilt;
  }
  return PMPI_Isend(buf, count, datatype, is("BAD_WIRE", "cut") ? MPI_PROC_NULL : dest, tag, comm, request);
}
