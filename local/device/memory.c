/* A device's allocations and mappings. Each ends when its owner and every hold on it have let go. */
#include "local/device/memory.h"
#include "local/error.h"

#include <stdlib.h>
#include <string.h>

/* The device's lock guards the list and the counts. All holds on one extent share it as their handle. */
struct mfab_hold {
  mfab_device_t *device;
  unsigned char *memory;
  mfab_share_t share; /* `memory` lies at its offset. An allocation has no handle */
  mfab_memory_kind_t kind;
  bool mapped;
  bool reserved;      /* a mapping of chunks */
  size_t chunk_bytes; /* that are mapped so far */
  bool owned;
  uint64_t holds;
};
typedef mfab_hold_t extent_t;

static uintptr_t start_of(const extent_t *extent) {
  return (uintptr_t)extent->memory - extent->share.offset;
}

/* The number of extents that start at or below `address`. */
static size_t count_up_to(const mfab_device_t *device, uintptr_t address) {
  size_t low = 0;
  for (size_t high = device->extent_count; low < high;) {
    size_t middle = (low + high) / 2;
    if (start_of(device->extents[middle]) <= address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/* Extents overlap only where one allocation is mapped twice, and then either will do. */
static extent_t *extent_around(const mfab_device_t *device, const void *address) {
  size_t next = count_up_to(device, (uintptr_t)address);
  extent_t *extent = next > 0 ? device->extents[next - 1] : NULL;
  return extent && (uintptr_t)address - start_of(extent) < extent->share.allocation_bytes ? extent : NULL;
}

static bool insert(mfab_device_t *device, extent_t *extent) {
  if (device->extent_count == device->extent_capacity) {
    size_t capacity = 2 * device->extent_capacity + 64;
    extent_t **extents = realloc(device->extents, capacity * sizeof(extent_t *));
    if (!extents)
      return false;
    device->extents = extents;
    device->extent_capacity = capacity;
  }
  size_t index = count_up_to(device, start_of(extent));
  memmove(device->extents + index + 1, device->extents + index,
          (device->extent_count - index) * sizeof(extent_t *));
  device->extents[index] = extent;
  device->extent_count++;
  return true;
}

static mfab_status_t end(extent_t *extent) {
  mfab_device_t *device = extent->device;
  mfab_status_t status = MFAB_OK;
  if (extent->reserved)
    status =
        device->ops.foreign->unreserve(extent->memory, extent->share.allocation_bytes, extent->chunk_bytes);
  else if (extent->mapped)
    status = device->ops.unmap(&extent->share, extent->memory);
  else
    status = device->ops.free(device, extent->kind, extent->memory);
  free(extent);
  return status;
}

static mfab_status_t acquire(mfab_device_t *device, const extent_t *wanted, void **memory) {
  if (wanted->reserved)
    return device->ops.foreign->reserve(wanted->share.allocation_bytes, memory);
  if (wanted->mapped)
    return device->ops.map(&wanted->share, memory);
  return device->ops.alloc(device, wanted->kind, wanted->share.allocation_bytes, memory);
}

static mfab_status_t begin(mfab_device_t *device, extent_t wanted, void **memory) {
  void *acquired = NULL;
  extent_t *extent = malloc(sizeof *extent);
  if (!extent)
    return mfab_fail_memory("the list of allocations");
  mfab_status_t status = acquire(device, &wanted, &acquired);
  if (status < 0) {
    free(extent);
    return wanted.mapped ? MFAB_EMPTY : status;
  }
  *extent = wanted;
  extent->device = device;
  extent->memory = acquired;
  extent->owned = true;
  pthread_mutex_lock(&device->lock);
  bool listed = insert(device, extent);
  pthread_mutex_unlock(&device->lock);
  if (!listed)
    return mfab_first_error(end(extent), mfab_fail_memory("the list of allocations"));
  *memory = acquired;
  return MFAB_OK;
}

static extent_t *take_out(mfab_device_t *device, bool mapped, mfab_memory_kind_t kind, const void *memory) {
  for (size_t next = count_up_to(device, (uintptr_t)memory); next > 0; next--) {
    extent_t *extent = device->extents[next - 1];
    if (extent->memory != memory || extent->mapped != mapped || extent->kind != kind)
      continue;
    memmove(device->extents + next - 1, device->extents + next,
            (device->extent_count - next) * sizeof(extent_t *));
    device->extent_count--;
    return extent;
  }
  return NULL;
}

static mfab_status_t disown(mfab_device_t *device, bool mapped, mfab_memory_kind_t kind, void *memory) {
  pthread_mutex_lock(&device->lock);
  extent_t *extent = take_out(device, mapped, kind, memory);
  bool held = extent && extent->holds > 0;
  if (extent)
    extent->owned = false;
  pthread_mutex_unlock(&device->lock);
  if (!extent)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%p is not an allocation of this device, or not of this kind",
                     memory);
  return held ? MFAB_OK : end(extent);
}

mfab_status_t mfab_memory_alloc(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes, void **memory) {
  mfab_scope_t scope;
  if (!memory)
    return mfab_fail_null(__func__, "the place for the memory");
  if (bytes == 0 || bytes > (size_t)1 << 48 || (unsigned)kind > MFAB_MEMORY_SHAREABLE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "cannot allocate a size of %zu bytes of kind %d", bytes, (int)kind);
  mfab_status_t status = mfab_device_enter(device, &scope);
  extent_t wanted = {.share.allocation_bytes = bytes, .kind = kind};
  return status < 0 ? status : mfab_device_leave(device, &scope, begin(device, wanted, memory));
}

mfab_status_t mfab_memory_free(mfab_device_t *device, mfab_memory_kind_t kind, void *memory) {
  mfab_scope_t scope;
  if (!memory)
    return MFAB_OK;
  mfab_status_t status = mfab_device_enter(device, &scope);
  return status < 0 ? status : mfab_device_leave(device, &scope, disown(device, false, kind, memory));
}

mfab_status_t mfab_memory_map(mfab_device_t *device, const mfab_share_t *share, void **memory) {
  return begin(device, (extent_t){.share = *share, .kind = MFAB_MEMORY_SHAREABLE, .mapped = true}, memory);
}

mfab_status_t mfab_memory_reserve(mfab_device_t *device, size_t bytes, void **memory) {
  extent_t wanted = {
      .share.allocation_bytes = bytes, .kind = MFAB_MEMORY_SHAREABLE, .mapped = true, .reserved = true};
  return begin(device, wanted, memory);
}

mfab_status_t mfab_memory_map_chunk(mfab_device_t *device, void *reserved, const mfab_chunk_share_t *share) {
  pthread_mutex_lock(&device->lock);
  extent_t *extent = extent_around(device, reserved);
  pthread_mutex_unlock(&device->lock);
  if (!extent || !extent->reserved || share->bytes > extent->share.allocation_bytes - extent->chunk_bytes)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%p is no reserved range with room for the chunk", reserved);
  mfab_status_t status = device->ops.foreign->map_chunk(device, share, extent->memory + extent->chunk_bytes);
  if (status >= 0)
    extent->chunk_bytes += share->bytes;
  return status;
}

mfab_status_t mfab_memory_unmap(mfab_device_t *device, void *memory) {
  return memory ? disown(device, true, MFAB_MEMORY_SHAREABLE, memory) : MFAB_OK;
}

bool mfab_memory_is_mapped(mfab_device_t *device, const void *address) {
  pthread_mutex_lock(&device->lock);
  const extent_t *extent = extent_around(device, address);
  bool mapped = extent && extent->mapped;
  pthread_mutex_unlock(&device->lock);
  return mapped;
}

mfab_status_t mfab_memory_hold(mfab_device_t *device, const void *address, mfab_hold_t **hold) {
  if (!device || !hold)
    return mfab_fail_null(__func__, device ? "the place for the hold" : "the device");
  pthread_mutex_lock(&device->lock);
  extent_t *extent = *hold = extent_around(device, address);
  if (extent) {
    extent->holds++;
    device->users++;
  }
  pthread_mutex_unlock(&device->lock);
  return MFAB_OK;
}

mfab_status_t mfab_memory_let_go(mfab_hold_t *hold) {
  if (!hold)
    return MFAB_OK;
  mfab_device_t *device = hold->device;
  mfab_scope_t scope;
  mfab_status_t status = MFAB_OK;
  pthread_mutex_lock(&device->lock);
  bool last = --hold->holds == 0 && !hold->owned;
  pthread_mutex_unlock(&device->lock);
  if (last)
    status = mfab_device_enter(device, &scope);
  if (last && status >= 0)
    status = mfab_device_leave(device, &scope, end(hold));
  else if (last)
    free(hold);
  mfab_device_drop(device);
  return status;
}

void mfab_device_drop(mfab_device_t *device) {
  pthread_mutex_lock(&device->lock);
  bool last = --device->users == 0;
  pthread_mutex_unlock(&device->lock);
  if (!last)
    return;
  for (size_t i = 0; i < device->extent_count; i++) /* what was never freed stays allocated */
    free(device->extents[i]);
  free(device->extents);
  free(device);
}
