#include "local/focus/item.h"
#include "local/device/backend.h"

#include <math.h>

uint64_t mfab_item_bytes(const mfab_item_t *item) {
  uint64_t bits = (uint64_t)item->tensor.dtype.bits * item->tensor.dtype.lanes;
  for (uint32_t dim = 0; dim < item->tensor.ndim; dim++)
    bits *= (uint64_t)item->tensor.shape[dim];
  return (bits + 7) / 8;
}

mfab_status_t mfab_item_check_fields(const mfab_item_t *item, mfab_extent_t *extent) {
  mfab_status_t status = mfab_tensor_measure(&item->tensor, extent);
  if (status < 0)
    return status;
  if (item->producer >= MFAB_MAX_PRODUCERS)
    return mfab_fail(MFAB_ERR_LIMIT, "the producer is %u; ids lie below %d", item->producer,
                     MFAB_MAX_PRODUCERS);
  if (isnan(item->score))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the item's score is NaN");
  if (item->reserved[2] || (!mfab_item_is_marked(item) && (item->reserved[0] | item->reserved[1])))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the item's reserved words are not zero");
  return MFAB_OK;
}

mfab_status_t mfab_item_check(mfab_device_t *device, const mfab_item_t *item, mfab_extent_t *extent,
                              mfab_block_t *block) {
  mfab_status_t status = mfab_item_check_fields(item, extent);
  return status < 0 ? status : mfab_block_find(device, extent, block);
}

mfab_status_t mfab_item_check_location(mfab_device_t *device, const mfab_item_t *item) {
  mfab_location_t location;
  mfab_status_t status = mfab_locate(device, item->tensor.data, "the tensor", &location);
  if (status >= 0 && location == MFAB_AT_PAGEABLE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the tensor is on the wrong device: it is in pageable host memory");
  return status;
}

mfab_status_t mfab_item_check_all(mfab_device_t *device, const mfab_item_t *item, mfab_block_t *block) {
  mfab_extent_t extent = {0};
  mfab_status_t status = mfab_item_check(device, item, &extent, block);
  return status < 0 || block->pool || extent.dense_bytes == 0 ? status
                                                              : mfab_item_check_location(device, item);
}

mfab_status_t mfab_refuse_rest(const mfab_item_t *items, uint32_t count, uint32_t taken, mfab_owner_t owner) {
  for (uint32_t i = taken; owner.release && i < count; i++)
    owner.release(owner.context, &items[i], MFAB_OUTCOME_REFUSED, MFAB_NO_INSIGHT);
  return taken == count ? MFAB_OK : MFAB_FULL;
}
