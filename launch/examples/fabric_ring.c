/* Each rank lends a tensor to the next, and prints what it got. Run it alone, or under mpirun. */
#include <mailfab/mailfab.h>

#include <stdio.h>
#include <stdlib.h>

static void check(mfab_status_t status) {
  if (status != MFAB_OK) {
    (void)fprintf(stderr, "%s: %s\n", mfab_status_name(status), mfab_last_error());
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  mfab_fabric_t *fabric;
  check(mfab_fabric_open(NULL, &fabric));
  mfab_device_t *device = mfab_fabric_device(fabric);
  mfab_ftm_t *focus = mfab_fabric_focus(fabric);
  int rank = mfab_fabric_rank(fabric);
  int next = (rank + 1) % mfab_fabric_ranks(fabric);

  mfab_pool_t *pool;
  void *tile;
  check(mfab_fabric_create_pool(fabric, 64 * 64, 1, &pool));
  check(mfab_pool_try_acquire(pool, &tile, NULL));
  check(mfab_memory_fill(device, tile, 100 + rank, 64 * 64, NULL));

  mfab_item_t item = {0};
  uint32_t sent;
  check(mfab_tensor_dense(&item.tensor, tile, (mfab_dtype_t){MFAB_DTYPE_UINT, 8, 1}, 2, (int64_t[]){64, 64}));
  check(mfab_fabric_try_send_tensors(fabric, next, &item, 1, NULL, &sent, NULL));
  check(mfab_pool_release(pool, tile, NULL)); /* the tensor holds its block until it returns */

  mfab_lease_t lease;
  uint8_t pixel;
  check(mfab_fabric_wait_focus(fabric));
  check(mfab_ftm_try_pop(focus, &lease, NULL));
  check(mfab_memory_copy(device, &pixel, lease.item.tensor.data, 1, NULL));
  check(mfab_stream_finish(device, NULL));
  printf("rank %d got %d from rank %d\n", rank, pixel, lease.item.origin);
  check(mfab_ftm_release(focus, &lease, MFAB_NO_INSIGHT, NULL));
  check(mfab_fabric_close(fabric));
  return EXIT_SUCCESS;
}
