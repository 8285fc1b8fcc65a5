/* Stacks tensors, such as a round's tiles, into one batch for a model. */
#ifndef MAILFAB_BATCH_H
#define MAILFAB_BATCH_H

#include <mailfab/device.h>
#include <mailfab/tensor.h>

MFAB_BEGIN_DECLS

#define MFAB_BATCH_MAX_DIMS 4 /* of one tensor; the batch has one more */

/* Copies tensor i to the start of `batch[i]`, and fills the rest of that slot with zero bytes. The tensors
 * may have any strides. They have the batch's dtype, and no side longer than a slot's. The batch is dense,
 * overlaps none of them, and has at least `count` slots, each below 2 GiB; further slots are left alone.
 * All lie in device memory.
 *
 * The work runs in stream order, neither allocates nor waits, and can be captured in a graph. One launch
 * takes up to 320 tensors that have up to 12 different shapes and strides. */
MFAB_API mfab_status_t mfab_batch_stack(mfab_device_t *device, const mfab_tensor_t *tensors, uint32_t count,
                                        const mfab_tensor_t *batch, mfab_stream_t stream);

MFAB_END_DECLS
#endif
