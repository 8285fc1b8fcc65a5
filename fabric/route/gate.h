/* The gate's choice, for both backends. Candidates are ranked by keys that all differ, so each pick is the
 * greatest key below the last. A kernel's lanes share each search. */
#ifndef MFAB_ROUTE_GATE_H
#define MFAB_ROUTE_GATE_H

#include "fabric/route/numbers.h"

#include <mailfab/route.h>

MFAB_BEGIN_DECLS

typedef struct gate_job {
  mfab_gate_t gate; /* with its defaults filled in */
  route_type_t logit_type;
  route_type_t bias_type;
} gate_job_t;

mfab_status_t mfab_gate_cuda(const gate_job_t *job, mfab_stream_t stream);

#ifdef __CUDACC__
#define GATE_LANE (threadIdx.x % 32)
#define GATE_LANES 32
#define GATE_SYNC() __syncwarp()
#else
#define GATE_LANE 0
#define GATE_LANES 1
#define GATE_SYNC() ((void)0)
#endif

ROUTE_INLINE float gate_score(const gate_job_t *job, size_t row, uint32_t expert) {
  return route_sigmoid(route_read(job->gate.logits, row * job->gate.experts + expert, job->logit_type));
}

/* Never 0. Of equal values, the lower index has the greater key. */
ROUTE_INLINE uint64_t gate_key(float value, uint32_t index) {
  uint32_t bits = route_bits(value);
  uint32_t order = isnan(value) ? 0 : bits >> 31 ? 0x80000000U - (bits & 0x7fffffffU) : bits | 0x80000000U;
  return (uint64_t)order << 32 | ~index;
}

/* Looks only at the runs of `run` values whose bit is set in `runs`. */
ROUTE_INLINE uint64_t gate_best_below(const float *values, uint32_t count, uint32_t run, uint64_t runs,
                                      uint64_t bound) {
  uint64_t best = 0;
  for (uint32_t start = 0; start < count; start += run, runs >>= 1)
    for (uint32_t i = start + GATE_LANE; runs & 1 && i < start + run; i += GATE_LANES) {
      uint64_t key = gate_key(values[i], i);
      best = key < bound && key > best ? key : best;
    }
#ifdef __CUDACC__
  for (int step = 1; step < 32; step *= 2)
    best = max(best, __shfl_xor_sync(~0U, best, step));
#endif
  return best;
}

ROUTE_INLINE float gate_group_score(const float *values, uint32_t count) {
  float best = -INFINITY;
  float second = -INFINITY;
  for (uint32_t i = 0; i < count; i++) {
    second = values[i] > best ? best : values[i] > second ? values[i] : second;
    best = values[i] > best ? values[i] : best;
  }
  return count > 1 ? best + second : best;
}

/* `scratch` holds a float for each expert, each group and each pick. */
ROUTE_INLINE void gate_row(const gate_job_t *job, size_t row, float *scratch) {
  const mfab_gate_t *gate = &job->gate;
  uint32_t run = gate->experts / gate->groups;
  float *group_scores = scratch + gate->experts;
  float *picked = group_scores + gate->groups;
  int32_t *ids = gate->ids + row * gate->top_k;
  for (uint32_t i = GATE_LANE; i < gate->experts; i += GATE_LANES)
    scratch[i] = gate_score(job, row, i) + (gate->bias ? route_read(gate->bias, i, job->bias_type) : 0);
  GATE_SYNC();
  uint64_t chosen = UINT64_MAX;
  uint64_t key = UINT64_MAX;
  if (gate->top_groups < gate->groups) {
    for (uint32_t i = GATE_LANE; i < gate->groups; i += GATE_LANES)
      group_scores[i] = gate_group_score(scratch + (size_t)i * run, run);
    GATE_SYNC();
    chosen = 0;
    for (uint32_t i = 0; i < gate->top_groups; i++) {
      key = gate_best_below(group_scores, gate->groups, gate->groups, 1, key);
      chosen |= 1ULL << (~key % MFAB_GATE_MAX_GROUPS);
    }
  }
  key = UINT64_MAX;
  for (uint32_t k = 0; k < gate->top_k; k++) {
    key = gate_best_below(scratch, gate->experts, run, chosen, key);
    if (k % GATE_LANES == GATE_LANE)
      ids[k] = (int32_t) ~(uint32_t)key;
  }
  for (uint32_t k = GATE_LANE; k < gate->top_k; k += GATE_LANES)
    picked[k] = gate_score(job, row, (uint32_t)ids[k]);
  GATE_SYNC();
  float total = 0;
  for (uint32_t k = 0; k < gate->top_k; k++)
    total += picked[k];
  for (uint32_t k = GATE_LANE; k < gate->top_k; k += GATE_LANES)
    gate->weights[row * gate->top_k + k] =
        route_canonical((gate->unnormalised ? picked[k] : picked[k] / total) * gate->scale);
}

MFAB_END_DECLS
#endif
