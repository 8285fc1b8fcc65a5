/* Checks the tensors, and cuts the job into plans. */
#include "plan.h"

#include <string.h>

#define REFUSE(status, format, ...) mfab_fail(status, "mfab_batch_stack: " format, ##__VA_ARGS__)

static const uint64_t MOST_SLOT_BYTES = INT32_MAX;
static const int64_t LONGEST_STRIDE = INT64_C(1) << 48; /* in bytes, over a whole side */

static uint32_t element_bytes(mfab_dtype_t dtype) {
  return (uint32_t)dtype.bits * dtype.lanes / 8;
}

static mfab_status_t measure_slot(const mfab_tensor_t *batch, uint32_t count, uint32_t *slot_bytes) {
  if (batch->ndim == 0 || batch->ndim > MFAB_BATCH_MAX_DIMS + 1)
    return REFUSE(batch->ndim ? MFAB_ERR_LIMIT : MFAB_ERR_ARGUMENT,
                  "the batch has %u dimensions; it needs 1 to %d", batch->ndim, MFAB_BATCH_MAX_DIMS + 1);
  uint64_t bytes = element_bytes(batch->dtype);
  if (bytes == 0 || batch->dtype.bits * batch->dtype.lanes % 8 != 0)
    return REFUSE(MFAB_ERR_ARGUMENT, "the batch's elements are not whole bytes");
  if (batch->shape[0] < count)
    return REFUSE(MFAB_ERR_ARGUMENT, "the batch has %lld slots for %u tensors", (long long)batch->shape[0],
                  count);
  bool dense = true;
  for (uint32_t dim = batch->ndim; dim-- > 0;) {
    if (batch->shape[dim] < 0)
      return REFUSE(MFAB_ERR_ARGUMENT, "the batch's shape[%u] is negative", dim);
    dense &= batch->shape[dim] == 1 || batch->strides[dim] == (int64_t)(bytes / element_bytes(batch->dtype));
    if (dim > 0 && ((uint64_t)batch->shape[dim] > MOST_SLOT_BYTES ||
                    (bytes *= (uint64_t)batch->shape[dim]) > MOST_SLOT_BYTES))
      return REFUSE(MFAB_ERR_LIMIT, "a slot of the batch must be below 2 GiB");
  }
  if (bytes > 0 && count > 0 && (!dense || !batch->data))
    return REFUSE(MFAB_ERR_ARGUMENT, "the batch %s", dense ? "has no data" : "must be dense");
  *slot_bytes = (uint32_t)bytes;
  return MFAB_OK;
}

static mfab_status_t check_tensor(const mfab_tensor_t *tensor, uint32_t index, const mfab_tensor_t *batch) {
  if (memcmp(&tensor->dtype, &batch->dtype, sizeof tensor->dtype) != 0)
    return REFUSE(MFAB_ERR_ARGUMENT, "tensor %u does not have the batch's dtype", index);
  if (tensor->ndim != batch->ndim - 1)
    return REFUSE(MFAB_ERR_ARGUMENT, "tensor %u has %u dimensions, and a slot has %u", index, tensor->ndim,
                  batch->ndim - 1);
  bool empty = false;
  for (uint32_t dim = 0; dim < tensor->ndim; dim++) {
    int64_t side = tensor->shape[dim];
    if (side < 0 || side > batch->shape[dim + 1])
      return REFUSE(MFAB_ERR_ARGUMENT, "tensor %u does not fit: its shape[%u] is %lld, and a slot's is %lld",
                    index, dim, (long long)side, (long long)batch->shape[dim + 1]);
    int64_t longest = side > 1 ? LONGEST_STRIDE / side / element_bytes(tensor->dtype) : INT64_MAX;
    if (tensor->strides[dim] > longest || tensor->strides[dim] < -longest)
      return REFUSE(MFAB_ERR_ARGUMENT, "the strides of tensor %u overflow the address space", index);
    empty |= side == 0;
  }
  return empty || tensor->data ? MFAB_OK : REFUSE(MFAB_ERR_ARGUMENT, "tensor %u has no data", index);
}

static stack_layout_t lay_out(const mfab_tensor_t *tensor, const mfab_tensor_t *batch) {
  uint32_t bytes = element_bytes(batch->dtype);
  stack_layout_t layout = {.run_bytes = bytes, .slot_run_bytes = bytes};
  uint32_t dim = tensor->ndim;
  /* A run grows over each dimension that is dense, until one that needs padding. */
  while (dim > 0 && layout.run_bytes == layout.slot_run_bytes &&
         (tensor->shape[dim - 1] <= 1 || tensor->strides[dim - 1] * bytes == layout.run_bytes)) {
    layout.slot_run_bytes *= (uint32_t)batch->shape[dim];
    layout.run_bytes *= (uint32_t)tensor->shape[--dim];
  }
  for (uint32_t outer = 0; outer < MFAB_BATCH_MAX_DIMS; outer++) {
    layout.sides[outer] = layout.slot_sides[outer] = 1;
    if (dim == 0)
      continue;
    layout.slot_sides[outer] = (uint32_t)batch->shape[dim];
    layout.sides[outer] = (uint32_t)tensor->shape[--dim];
    layout.steps[outer] = tensor->shape[dim] > 1 ? tensor->strides[dim] * bytes : 0;
  }
  return layout;
}

/* Takes as many of the tensors as a plan has room for. */
static void fill_plan(stack_plan_t *plan, const mfab_tensor_t *tensors, uint32_t count,
                      const mfab_tensor_t *batch) {
  uint32_t layouts = 0;
  for (plan->count = 0; plan->count < count && plan->count < PLAN_TENSORS; plan->count++) {
    stack_layout_t layout = lay_out(&tensors[plan->count], batch);
    uint32_t found = 0;
    while (found < layouts && memcmp(&plan->layouts[found], &layout, sizeof layout) != 0)
      found++;
    if (found == PLAN_LAYOUTS)
      return;
    if (found == layouts)
      plan->layouts[layouts++] = layout;
    plan->layout_of[plan->count] = (uint8_t)found;
    plan->tensors[plan->count] = tensors[plan->count].data;
  }
}

static mfab_status_t run_plan(const stack_plan_t *plan, mfab_device_t *device, mfab_backend_t backend,
                              mfab_stream_t stream) {
#if MAILFAB_HAS_CUDA
  if (backend == MFAB_BACKEND_CUDA)
    return mfab_stack_cuda(plan, device, stream);
#else
  (void)device;
  (void)backend;
  (void)stream;
#endif
  mfab_stack_cpu(plan);
  return MFAB_OK;
}

mfab_status_t mfab_batch_stack(mfab_device_t *device, const mfab_tensor_t *tensors, uint32_t count,
                               const mfab_tensor_t *batch, mfab_stream_t stream) {
  if (!device || !batch || (!tensors && count > 0))
    return REFUSE(MFAB_ERR_ARGUMENT, "%s is null",
                  !device  ? "the device"
                  : !batch ? "the batch"
                           : "the list");
  mfab_device_info_t info = {.size = sizeof info};
  stack_plan_t plan = {.slots = batch->data};
  mfab_status_t status = mfab_device_get_info(device, &info);
  if (status >= 0)
    status = measure_slot(batch, count, &plan.slot_bytes);
  for (uint32_t i = 0; status >= 0 && i < count; i++)
    status = check_tensor(&tensors[i], i, batch);
  for (uint32_t done = 0; status >= 0 && plan.slot_bytes > 0 && done < count; done += plan.count) {
    fill_plan(&plan, tensors + done, count - done, batch);
    status = run_plan(&plan, device, info.backend, stream);
    plan.slots += (uint64_t)plan.count * plan.slot_bytes;
  }
  return status;
}
