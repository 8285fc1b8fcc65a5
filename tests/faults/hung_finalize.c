/* A program whose MPI_Finalize never returns, as can happen after a death. It must end at the deadline. */
#include <mailfab/mailfab.h>

#include <stdio.h>
#include <unistd.h>

MFAB_API int MPI_Finalize(void);

int MPI_Finalize(void) {
  if (puts("hanging") < 0 || fflush(stdout) != 0)
    return 1;
  for (;;)
    pause();
}

int main(void) {
  mfab_fabric_options_t options = {.size = sizeof options, .backend = MFAB_BACKEND_CPU, .timeout_s = 3};
  mfab_fabric_t *fabric = NULL;
  return mfab_fabric_open(&options, &fabric) < 0 || mfab_fabric_close(fabric) < 0;
}
