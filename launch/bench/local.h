/* The parts of `mailfab bench local`. */
#ifndef MAILFAB_BENCH_LOCAL_H
#define MAILFAB_BENCH_LOCAL_H

#include "launch/bench/bench.h"

MFAB_BEGIN_DECLS

#ifdef __CUDACC__
#define LOCAL_INLINE __host__ __device__ __forceinline__
#else
#define LOCAL_INLINE static inline
#endif

enum { MOST_REPEATS = 15 };

typedef struct local {
  bench_t *bench;
  mfab_device_t *device;
  mfab_device_info_t info;
  bool on_gpu;
  int repeats;
  mfab_stream_t stream;
  mfab_stream_t other_stream;
  size_t bytes; /* of each buffer */
  void *source;
  void *sink;
  uint64_t *counts; /* pinned */
  void *gpu;        /* the state of local_gpu.cu */
} local_t;

/* 16 bytes of a record, which name the record and their place in it. */
typedef struct __attribute__((aligned(16))) word {
  uint32_t parts[4];
} word_t;

LOCAL_INLINE word_t word_of(uint32_t id, uint32_t place) {
  uint32_t mixed = (id + 1) * 0x9e3779b1U ^ place * 0x85ebca6bU;
  word_t word = {{id, mixed, mixed + id, ~mixed}};
  return word;
}

LOCAL_INLINE bool word_is(word_t word, uint32_t id, uint32_t place) {
  word_t right = word_of(id, place);
  return ((word.parts[0] ^ right.parts[0]) | (word.parts[1] ^ right.parts[1]) |
          (word.parts[2] ^ right.parts[2]) | (word.parts[3] ^ right.parts[3])) == 0;
}

/* Writes records with ids from `first_id` to the source. */
mfab_status_t local_fill(local_t *local, uint32_t record_bytes, uint64_t records, uint32_t first_id);
/* Adds to `*wrong` each record of the sink that differs from what local_fill writes. */
mfab_status_t local_check(local_t *local, uint32_t record_bytes, uint64_t records, uint32_t first_id,
                          uint64_t *wrong);

/* Times the stream's work between the two calls. local_stop_timer waits for that work. */
mfab_status_t local_start_timer(local_t *local, double *timer);
mfab_status_t local_stop_timer(local_t *local, double *timer);

/* Reports the median of the repeats as records a second, beside a copy of the buffer that it times now. */
mfab_status_t local_report_rate(local_t *local, const char *name, uint32_t record_bytes, uint64_t records,
                                double *times_us, uint64_t wrong);

mfab_status_t local_bench_host_calls(local_t *local);

/* The functions below exist only with CUDA, so C calls them through ON_GPU. */
#if MAILFAB_HAS_CUDA
#define ON_GPU(call) (call)
#else
#define ON_GPU(call) MFAB_ERR_UNAVAILABLE
#endif

mfab_status_t local_gpu_open(local_t *local);
void local_gpu_close(local_t *local);
mfab_status_t local_gpu_fill(local_t *local, uint32_t record_bytes, uint64_t records, uint32_t first_id);
mfab_status_t local_gpu_check(local_t *local, uint32_t record_bytes, uint64_t records, uint32_t first_id,
                              uint64_t *wrong);
mfab_status_t local_gpu_start_timer(local_t *local);
mfab_status_t local_gpu_stop_timer(local_t *local, double *elapsed_us);
/* The time of one among many empty launches, until the last has run. */
mfab_status_t local_gpu_time_launch(local_t *local, double *each_us);
/* Keeps both streams busy, until `busy` is false or for a second at most. */
mfab_status_t local_gpu_occupy(local_t *local, bool busy);
mfab_status_t local_bench_kernels(local_t *local);

MFAB_END_DECLS
#endif
