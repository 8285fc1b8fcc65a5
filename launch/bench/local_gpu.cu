/* Data, timers and baselines of `bench local` on the GPU. */
#include "launch/bench/local.h"
#include "launch/bench/local_gpu.cuh"

#include <new>

namespace {

constexpr unsigned BLOCK = 256;
constexpr unsigned BLOCKS = 2048;
enum { WRONG_CELL = 8, BUSY_CELL = 16 }; /* of local_t's counts */

struct timers {
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
};

__global__ void fill(word_t *to, uint32_t record_words, uint64_t words, uint32_t first_id) {
  for (uint64_t i = blockIdx.x * BLOCK + threadIdx.x; i < words; i += BLOCKS * BLOCK)
    to[i] = word_of(first_id + i / record_words, i % record_words);
}

__global__ void check(const word_t *from, uint32_t record_words, uint64_t records, uint32_t first_id,
                      unsigned long long *wrong) {
  unsigned long long found = 0;
  for (uint64_t record = blockIdx.x * BLOCK + threadIdx.x; record < records; record += BLOCKS * BLOCK) {
    bool right = true;
    for (uint32_t place = 0; place < record_words; place++)
      right &= word_is(from[record * record_words + place], first_id + record, place);
    found += !right;
  }
  if (found > 0)
    atomicAdd(wrong, found);
}

__global__ void nothing() {}

__global__ void stay_busy(const volatile uint64_t *busy) {
  for (spin_limit limit; *busy && !limit.reached();)
    __nanosleep(1000);
}

timers &timers_of(local_t *local) {
  return *static_cast<timers *>(local->gpu);
}

} // namespace

mfab_status_t local_gpu_open(local_t *local) {
  if (!(local->gpu = new (std::nothrow) timers))
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the timers");
  mfab_status_t status = gpu_check(cudaEventCreate(&timers_of(local).start), "cudaEventCreate");
  return status < 0 ? status : gpu_check(cudaEventCreate(&timers_of(local).stop), "cudaEventCreate");
}

void local_gpu_close(local_t *local) {
  if (!local->gpu)
    return;
  /* A device that fails to destroy an event also fails mfab_device_close, which reports it. */
  (void)mfab_event_destroy(local->device, timers_of(local).start);
  (void)mfab_event_destroy(local->device, timers_of(local).stop);
  delete &timers_of(local);
}

mfab_status_t local_gpu_fill(local_t *local, uint32_t record_bytes, uint64_t records, uint32_t first_id) {
  uint32_t words = record_bytes / sizeof(word_t);
  fill<<<BLOCKS, BLOCK, 0, stream_of(local)>>>(static_cast<word_t *>(local->source), words, records * words,
                                               first_id);
  return finish_launch(local);
}

mfab_status_t local_gpu_check(local_t *local, uint32_t record_bytes, uint64_t records, uint32_t first_id,
                              uint64_t *wrong) {
  uint64_t *found = local->counts + WRONG_CELL;
  *found = 0;
  check<<<BLOCKS, BLOCK, 0, stream_of(local)>>>(static_cast<const word_t *>(local->sink),
                                                record_bytes / sizeof(word_t), records, first_id,
                                                reinterpret_cast<unsigned long long *>(found));
  mfab_status_t status = finish_launch(local);
  *wrong += *found;
  return status;
}

mfab_status_t local_gpu_start_timer(local_t *local) {
  return mfab_event_record(local->device, timers_of(local).start, local->stream);
}

mfab_status_t local_gpu_stop_timer(local_t *local, double *elapsed_us) {
  const timers &events = timers_of(local);
  float elapsed_ms = 0;
  mfab_status_t status = mfab_event_record(local->device, events.stop, local->stream);
  if (status >= 0 && (status = mfab_event_finish(local->device, events.stop)) >= 0)
    status = gpu_check(cudaEventElapsedTime(&elapsed_ms, events.start, events.stop), "cudaEventElapsedTime");
  *elapsed_us = elapsed_ms * 1e3;
  return status;
}

mfab_status_t local_gpu_time_launch(local_t *local, double *each_us) {
  constexpr int LAUNCHES = 2000;
  double times_us[MOST_REPEATS];
  mfab_status_t status = MFAB_OK;
  for (int repeat = 0; status >= 0 && repeat < local->repeats; repeat++) {
    double start_us = now_us();
    for (int i = 0; i < LAUNCHES; i++)
      nothing<<<1, 1, 0, stream_of(local)>>>();
    status = finish_launch(local);
    times_us[repeat] = (now_us() - start_us) / LAUNCHES;
  }
  if (status >= 0)
    *each_us = bench_quantile(times_us, local->repeats, 0.5);
  return status;
}

mfab_status_t local_gpu_occupy(local_t *local, bool busy) {
  volatile uint64_t *flag = local->counts + BUSY_CELL;
  *flag = busy;
  if (!busy) {
    mfab_status_t status = mfab_stream_finish(local->device, local->stream);
    return status < 0 ? status : mfab_stream_finish(local->device, local->other_stream);
  }
  stay_busy<<<1, 1, 0, stream_of(local)>>>(flag);
  stay_busy<<<1, 1, 0, static_cast<cudaStream_t>(local->other_stream)>>>(flag);
  return gpu_launched();
}
