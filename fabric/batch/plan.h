/* What the kernel and its CPU twin are given. */
#ifndef MFAB_BATCH_PLAN_H
#define MFAB_BATCH_PLAN_H

#include <mailfab/batch.h>
#include <mailfab/detail/atomics.h>

MFAB_BEGIN_DECLS

enum { PLAN_TENSORS = 320, PLAN_LAYOUTS = 12 };

/* A tensor and its slot as runs of bytes. The dimensions are those outside a run, innermost first. */
typedef struct stack_layout {
  int64_t steps[MFAB_BATCH_MAX_DIMS]; /* in bytes */
  uint32_t sides[MFAB_BATCH_MAX_DIMS];
  uint32_t slot_sides[MFAB_BATCH_MAX_DIMS];
  uint32_t run_bytes;
  uint32_t slot_run_bytes;
} stack_layout_t;

/* It travels as the kernel's parameter, so no table has to outlive the call. */
typedef struct stack_plan {
  unsigned char *slots;
  uint32_t slot_bytes;
  uint32_t count;
  stack_layout_t layouts[PLAN_LAYOUTS];
  const unsigned char *tensors[PLAN_TENSORS];
  uint8_t layout_of[PLAN_TENSORS];
} stack_plan_t;

/* Where the tensor has the slot's run number `run`. False if that run is all padding. */
MFAB_INLINE bool stack_find_run(const stack_layout_t *layout, uint32_t run, int64_t *offset) {
  bool inside = true;
  *offset = 0;
  for (int dim = 0; dim < MFAB_BATCH_MAX_DIMS; dim++) {
    uint32_t index = run % layout->slot_sides[dim];
    run /= layout->slot_sides[dim];
    inside &= index < layout->sides[dim];
    *offset += inside ? index * layout->steps[dim] : 0;
  }
  return inside;
}

void mfab_stack_cpu(const stack_plan_t *plan);
mfab_status_t mfab_stack_cuda(const stack_plan_t *plan, mfab_device_t *device, mfab_stream_t stream);

MFAB_END_DECLS
#endif
