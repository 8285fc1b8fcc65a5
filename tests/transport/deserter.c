/* usage: deserter exit|kill   Rank 1 leaves with a lease and without closing, while rank 0 waits for it. */
#include <mailfab/mailfab.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(mfab_status_t status) {
  if (status >= 0)
    return;
  printf("%s\n", mfab_last_error());
  exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
  mfab_fabric_t *fabric = NULL;
  mfab_pool_t *pool = NULL;
  mfab_lease_t lease = {.item.tensor.dtype = {MFAB_DTYPE_UINT, 8, 1}};
  uint32_t sent = 0;
  require(mfab_fabric_open(NULL, &fabric));
  if (mfab_fabric_rank(fabric) == 0) {
    require(mfab_fabric_create_pool(fabric, 1, 1, &pool));
    require(mfab_pool_try_acquire(pool, &lease.item.tensor.data, NULL));
    require(mfab_fabric_try_send_tensors(fabric, 1, &lease.item, 1, NULL, &sent, NULL));
    require(mfab_fabric_close(fabric));
    return EXIT_SUCCESS;
  }
  require(mfab_fabric_wait_focus(fabric));
  require(mfab_ftm_try_pop(mfab_fabric_focus(fabric), &lease, NULL));
  if (puts("deserting") < 0 || fflush(stdout) != 0)
    return EXIT_FAILURE;
  return argc > 1 && strcmp(argv[1], "kill") == 0 ? raise(SIGKILL) : EXIT_SUCCESS;
}
