/* A device's allocations and mappings. Each ends when its owner and every hold on it have let go. */
#include "local/device/memory.h"
#include "local/error.h"

#include <stdlib.h>

/* The device's lock guards the list and the counts. All holds on one extent share it as their handle. */
struct mfab_hold {
  mfab_hold_t *next;
  mfab_device_t *device;
  unsigned char *memory;
  mfab_share_t share; /* `memory` lies at its offset. An allocation has no handle */
  mfab_memory_kind_t kind;
  bool mapped;
  bool owned;
  uint64_t holds;
};
typedef mfab_hold_t extent_t;

static mfab_status_t end(extent_t *extent) {
  mfab_device_t *device = extent->device;
  mfab_status_t status = extent->mapped ? device->ops.unmap(&extent->share, extent->memory)
                                        : device->ops.free(device, extent->kind, extent->memory);
  free(extent);
  return status;
}

static mfab_status_t begin(mfab_device_t *device, extent_t wanted, void **memory) {
  extent_t *extent = malloc(sizeof *extent);
  if (!extent)
    return mfab_fail_memory("the list of allocations");
  mfab_status_t status = wanted.mapped
                             ? device->ops.map(&wanted.share, memory)
                             : device->ops.alloc(device, wanted.kind, wanted.share.allocation_bytes, memory);
  if (status < 0) {
    free(extent);
    return wanted.mapped ? MFAB_EMPTY : status;
  }
  *extent = wanted;
  extent->device = device;
  extent->memory = *memory;
  extent->owned = true;
  pthread_mutex_lock(&device->lock);
  extent->next = device->extents;
  device->extents = extent;
  pthread_mutex_unlock(&device->lock);
  return MFAB_OK;
}

static mfab_status_t disown(mfab_device_t *device, bool mapped, mfab_memory_kind_t kind, void *memory) {
  pthread_mutex_lock(&device->lock);
  extent_t **link = &device->extents;
  while (*link && ((*link)->memory != memory || (*link)->mapped != mapped || (*link)->kind != kind))
    link = &(*link)->next;
  extent_t *extent = *link;
  bool held = extent && extent->holds > 0;
  if (extent) {
    *link = extent->next;
    extent->owned = false;
  }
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

mfab_status_t mfab_memory_unmap(mfab_device_t *device, void *memory) {
  return memory ? disown(device, true, MFAB_MEMORY_SHAREABLE, memory) : MFAB_OK;
}

static bool contains(const extent_t *extent, const void *address) {
  return (uintptr_t)address - (uintptr_t)extent->memory + extent->share.offset <
         extent->share.allocation_bytes;
}

bool mfab_memory_is_mapped(mfab_device_t *device, const void *address) {
  pthread_mutex_lock(&device->lock);
  const extent_t *extent = device->extents;
  while (extent && !contains(extent, address))
    extent = extent->next;
  bool mapped = extent && extent->mapped;
  pthread_mutex_unlock(&device->lock);
  return mapped;
}

mfab_status_t mfab_memory_hold(mfab_device_t *device, const void *address, mfab_hold_t **hold) {
  if (!device || !hold)
    return mfab_fail_null(__func__, device ? "the place for the hold" : "the device");
  pthread_mutex_lock(&device->lock);
  extent_t **link = &device->extents;
  while (*link && !contains(*link, address))
    link = &(*link)->next;
  extent_t *extent = *hold = *link;
  if (extent) {
    *link = extent->next; /* to the front, where the next tensor finds it at once */
    extent->next = device->extents;
    device->extents = extent;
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
  for (extent_t *next; device->extents; device->extents = next) { /* what was never freed stays allocated */
    next = device->extents->next;
    free(device->extents);
  }
  free(device);
}
