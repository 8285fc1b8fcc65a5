#include "transport/links/gather.h"

#include <string.h>

mfab_gather_job_t mfab_gather_plan(const mfab_tensor_t *tensor, uint64_t dense_bytes, void *to) {
  mfab_gather_job_t job = {.from = tensor->data, .to = to, .bytes = dense_bytes, .run_bytes = dense_bytes};
  uint64_t bits = (uint64_t)tensor->dtype.bits * tensor->dtype.lanes;
  uint64_t alignments = (uintptr_t)tensor->data | 16;
  if (bits % 8 == 0 && dense_bytes > 0) {
    job.run_bytes = bits / 8;
    for (uint32_t dim = tensor->ndim; dim-- > 0;) {
      if (tensor->shape[dim] == 1)
        continue;
      int64_t step = tensor->strides[dim] * (int64_t)(bits / 8);
      if (job.dims == 0 && step == (int64_t)job.run_bytes) {
        job.run_bytes *= (uint64_t)tensor->shape[dim];
        continue;
      }
      job.sides[job.dims] = (uint64_t)tensor->shape[dim];
      job.steps[job.dims++] = step;
      alignments |= (uint64_t)step;
    }
  }
  job.word_bytes = 1U << mfab_lowest_bit(alignments | job.run_bytes);
  return job;
}

mfab_status_t mfab_gather(mfab_device_t *device, const mfab_gather_job_t *jobs, uint32_t count,
                          uint64_t largest_bytes, mfab_stream_t stream) {
#if MAILFAB_HAS_CUDA
  if (mfab_device_is_gpu(device))
    return mfab_gather_cuda(jobs, count, largest_bytes, stream);
#else
  (void)device;
  (void)largest_bytes;
  (void)stream;
#endif
  for (const mfab_gather_job_t *job = jobs; job < jobs + count; job++)
    for (uint64_t run = 0; run * job->run_bytes < job->bytes; run++)
      memcpy(job->to + run * job->run_bytes, mfab_gather_run_start(job, run), job->run_bytes);
  return MFAB_OK;
}
