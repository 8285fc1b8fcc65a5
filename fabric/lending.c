/* The memory that a rank lends to its peers: regions and pools. */
#include "fabric/fabric_state.h"
#include "local/device/pool_holds.h"
#include "local/error.h"
#include "transport/tensors/regions.h"

#include <stdlib.h>

static mfab_status_t add_region(mfab_fabric_t *fabric, void *memory, size_t bytes) {
  mfab_location_t location = MFAB_AT_DEVICE;
  mfab_status_t status = mfab_locate(fabric->device, memory, "the region", &location);
  if (status < 0)
    return status;
  if (location == MFAB_AT_PAGEABLE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the region is on the wrong device: it is pageable host memory");
  return mfab_region_add(fabric->regions, memory, bytes);
}

mfab_status_t mfab_fabric_register(mfab_fabric_t *fabric, void *memory, size_t bytes) {
  mfab_scope_t scope;
  if (!memory || bytes == 0 || bytes > UINTPTR_MAX - (uintptr_t)memory)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: %zu bytes at %p are no region", __func__, bytes, memory);
  mfab_status_t status = mfab_fabric_enter(fabric, NULL, __func__, &scope);
  return status < 0 ? status : mfab_fabric_leave(fabric, &scope, add_region(fabric, memory, bytes));
}

/* The region is looked up each time, since a wait hook may have unregistered it meanwhile. */
static mfab_status_t look_at_region(mfab_fabric_t *fabric, void *memory, int *straggler) {
  mfab_region_t *region = mfab_region_starting_at(fabric->regions, memory);
  *straggler = MFAB_NO_RANK;
  return region ? mfab_region_retire(fabric->regions, region, straggler) : MFAB_OK;
}

mfab_status_t mfab_fabric_unregister(mfab_fabric_t *fabric, void *memory) {
  mfab_status_t status = mfab_fabric_begin(fabric, NULL, __func__);
  if (status < 0)
    return status;
  mfab_region_t *region = mfab_region_starting_at(fabric->regions, memory);
  if (!region)
    status = mfab_fail(MFAB_ERR_ARGUMENT, "%s: no registered region starts at %p", __func__, memory);
  if (status >= 0 && fabric->tiles)
    status = mfab_tiles_detach(fabric->tiles, region);
  if (status >= 0)
    status = mfab_fabric_wait(fabric, look_at_region, memory, "to give back a region");
  return mfab_fabric_unlock(fabric, status);
}

static mfab_status_t add_pool(mfab_fabric_t *fabric, size_t block_bytes, uint32_t blocks,
                              mfab_pool_t **pool) {
  mfab_pool_t **pools = realloc(fabric->pools, (fabric->pool_count + 1) * sizeof(mfab_pool_t *));
  if (!pools)
    return mfab_fail_memory("a pool");
  fabric->pools = pools;
  mfab_pool_t *made = NULL;
  mfab_status_t status = mfab_pool_create(fabric->device, block_bytes, blocks, &made);
  if (status < 0)
    return status;
  size_t bytes = 0;
  void *memory = mfab_pool_memory(made, &bytes);
  status = add_region(fabric, memory, bytes);
  if (status < 0)
    return mfab_first_error(status, mfab_pool_destroy(made));
  mfab_pool_adopt(made);
  pools[fabric->pool_count++] = made;
  *pool = made;
  return MFAB_OK;
}

mfab_status_t mfab_fabric_create_pool(mfab_fabric_t *fabric, size_t block_bytes, uint32_t blocks,
                                      mfab_pool_t **pool) {
  mfab_scope_t scope;
  if (!pool)
    return mfab_fail_null(__func__, "the place for the pool");
  mfab_status_t status = mfab_fabric_enter(fabric, NULL, __func__, &scope);
  return status < 0 ? status : mfab_fabric_leave(fabric, &scope, add_pool(fabric, block_bytes, blocks, pool));
}
