#include "plan.h"

#include <string.h>

void mfab_stack_cpu(const stack_plan_t *plan) {
  unsigned char *to = plan->slots;
  for (uint32_t i = 0; i < plan->count; i++) {
    const stack_layout_t *layout = &plan->layouts[plan->layout_of[i]];
    uint32_t runs = plan->slot_bytes / layout->slot_run_bytes;
    for (uint32_t run = 0; run < runs; run++, to += layout->slot_run_bytes) {
      int64_t offset = 0;
      uint32_t copied = stack_find_run(layout, run, &offset) ? layout->run_bytes : 0;
      if (copied > 0)
        memcpy(to, plan->tensors[i] + offset, copied);
      memset(to + copied, 0, layout->slot_run_bytes - copied);
    }
  }
}
