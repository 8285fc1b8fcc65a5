/* Packs strided tensors into dense ones. */
#ifndef MFAB_TRANSPORT_GATHER_H
#define MFAB_TRANSPORT_GATHER_H

#include "local/device/backend.h"

#include <mailfab/detail/atomics.h>
#include <mailfab/tensor.h>

MFAB_BEGIN_DECLS

/* A tensor as runs of bytes. The dimensions are those outside a run, innermost first. */
typedef struct mfab_gather_job {
  const unsigned char *from;
  unsigned char *to;
  uint64_t bytes;
  uint64_t run_bytes;
  uint32_t word_bytes; /* the widest access, up to 16, that every run allows */
  uint32_t dims;
  uint64_t sides[MFAB_MAX_DIMS];
  int64_t steps[MFAB_MAX_DIMS]; /* in bytes */
} mfab_gather_job_t;

MFAB_INLINE const unsigned char *mfab_gather_run_start(const mfab_gather_job_t *job, uint64_t run) {
  const unsigned char *at = job->from;
  for (uint32_t dim = 0; dim < job->dims; dim++) {
    bool last = dim + 1 == job->dims;
    at += (int64_t)(last ? run : run % job->sides[dim]) * job->steps[dim];
    run = last ? 0 : run / job->sides[dim];
  }
  return at;
}

/* The tensor has passed mfab_tensor_measure, and `to` is aligned to 16 bytes. */
mfab_gather_job_t mfab_gather_plan(const mfab_tensor_t *tensor, uint64_t dense_bytes, void *to);

/* The jobs are in pinned memory, and stay there until the work is done. Call within the device's scope. */
mfab_status_t mfab_gather(mfab_device_t *device, const mfab_gather_job_t *jobs, uint32_t count,
                          uint64_t largest_bytes, mfab_stream_t stream);

mfab_status_t mfab_gather_cuda(const mfab_gather_job_t *jobs, uint32_t count, uint64_t largest_bytes,
                               mfab_stream_t stream);

MFAB_END_DECLS
#endif
