/* The baseline of the consensus rows on a GPU. */
#ifndef MAILFAB_BENCH_CONSENSUS_SORT_H
#define MAILFAB_BENCH_CONSENSUS_SORT_H

#include <mailfab/device.h>

MFAB_BEGIN_DECLS

typedef struct bench_sort {
  uint64_t *keys; /* in GPU memory, as are the next two */
  uint64_t *sorted;
  void *scratch;
  size_t scratch_bytes;
  uint32_t count;
  int key_bits;
  uint64_t *best; /* pinned */
  uint32_t wanted;
} bench_sort_t;

/* Sorts with CUB, copies the highest keys to `best`, and waits. With no scratch, only sets its size. */
mfab_status_t bench_sort_on_gpu(bench_sort_t *sort, mfab_stream_t stream);

MFAB_END_DECLS
#endif
