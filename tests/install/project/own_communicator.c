/* Opens a fabric on MPI_COMM_SELF, through the one header that needs MPI's. */
#include <mailfab/mpi.h>

#include <stdio.h>

int main(int argc, char **argv) {
  mfab_fabric_t *fabric;
  if (MPI_Init(&argc, &argv) != MPI_SUCCESS)
    return 1;
  if (mfab_fabric_open_mpi(MPI_COMM_SELF, NULL, &fabric) != MFAB_OK) {
    (void)fprintf(stderr, "%s\n", mfab_last_error());
    return 1;
  }
  printf("a fabric of %d\n", mfab_fabric_ranks(fabric));
  return mfab_fabric_close(fabric) != MFAB_OK || MPI_Finalize() != MPI_SUCCESS;
}
