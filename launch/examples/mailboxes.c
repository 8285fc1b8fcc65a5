/* Both mailboxes from plain C, on a GPU if there is one:  cc mailboxes.c -lmailfab */
#include <mailfab/ftm.h>

#include <stdio.h>
#include <stdlib.h>

static void check(mfab_status_t status) {
  if (status < 0) {
    (void)fprintf(stderr, "%s\n", mfab_last_error());
    exit(1);
  }
}

int main(void) {
  mfab_device_t *device;
  mfab_stream_t stream;
  check(mfab_device_open(NULL, &device));
  check(mfab_stream_create(device, MFAB_STREAM_FOCUS, &stream));

  /* A small record is copied to every subscription. */
  mfab_pbm_t *signals;
  mfab_subscription_t *reader;
  _Alignas(16) char record[128];
  uint64_t moved;
  check(mfab_pbm_create(device, NULL, &signals));
  check(mfab_pbm_subscribe(signals, MFAB_DELIVERY_RELIABLE, &reader, stream));
  check(mfab_pbm_try_push(signals, "motion", 6, &moved, stream));
  check(mfab_pbm_try_pop(reader, record, &moved, stream));

  /* A tensor stays where it is, and its reader gets a lease. */
  mfab_ftm_t *focus;
  mfab_item_t item = {.tag = 7};
  mfab_lease_t lease;
  void *pixels;
  check(mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, 64 * 64, &pixels));
  check(
      mfab_tensor_dense(&item.tensor, pixels, (mfab_dtype_t){MFAB_DTYPE_UINT, 8, 1}, 2, (int64_t[]){64, 64}));
  check(mfab_ftm_create(device, NULL, &focus));
  check(mfab_ftm_try_push(focus, &item, NULL, stream));
  check(mfab_ftm_try_pop(focus, &lease, stream));
  printf("%s in tile %d, %s\n", record, (int)lease.item.tag,
         lease.item.tensor.data == pixels ? "read in place" : "copied");
  check(mfab_ftm_release(focus, &lease, MFAB_NO_INSIGHT, stream));

  check(mfab_ftm_destroy(focus));
  check(mfab_pbm_destroy(signals));
  check(mfab_memory_free(device, MFAB_MEMORY_DEVICE, pixels));
  check(mfab_stream_destroy(device, stream));
  check(mfab_device_close(device));
  return 0;
}
