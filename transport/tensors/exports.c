#include "transport/tensors/exports_state.h"

#include <stdlib.h>
#include <string.h>

enum {
  SWEEP_NS = 100000000,
  /* A full cache ends no export that was used this lately, since a copy costs less than a mapping for each
   * send.
   */
  KEEP_NS = 1000000000,
};

mfab_status_t mfab_exports_open(mfab_mesh_t *mesh, mfab_exports_t **exports) {
  mfab_exports_t *made = *exports = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the cache of exports");
  made->mesh = mesh;
  made->borrowers = calloc((size_t)mesh->size, sizeof *made->borrowers);
  if (!made->borrowers)
    return mfab_fail_memory("the cache of exports");
  for (int peer = 0; peer < mesh->size; peer++)
    made->borrowers[peer].socket = -1;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_IMPORT, mfab_exports_hear, made);
  return MFAB_OK;
}

static void free_export(export_t *export) {
  if (export)
    mfab_fifo_free(&export->chunks);
  free(export);
}

void mfab_exports_close(mfab_exports_t *exports) {
  mfab_group_listen(exports->mesh->group, MFAB_MESSAGE_IMPORT, NULL, NULL);
  for (uint32_t slot = 0; slot < MFAB_MOST_EXPORTS; slot++)
    free_export(exports->slots[slot]);
  for (int peer = 0; exports->borrowers && peer < exports->mesh->size; peer++)
    mfab_descriptor_socket_close(&exports->borrowers[peer].socket);
  free(exports->borrowers);
  free(exports);
}

void mfab_exports_forget(mfab_exports_t *exports, int peer) {
  for (uint32_t slot = 0; slot < MFAB_MOST_EXPORTS; slot++)
    if (exports->slots[slot])
      exports->slots[slot]->loans[peer] = MFAB_LOAN_NONE;
  mfab_descriptor_socket_close(&exports->borrowers[peer].socket);
  exports->borrowers[peer].state = SOCKET_NONE;
}

/* The number of sorted exports that start below `start`, or start there and have at most `bytes`. */
static uint32_t count_up_to(const mfab_exports_t *exports, uintptr_t start, size_t bytes) {
  uint32_t low = 0;
  for (uint32_t high = exports->sorted_count; low < high;) {
    uint32_t middle = (low + high) / 2;
    const mfab_region_t *region = &exports->sorted[middle]->region;
    if ((uintptr_t)region->memory < start || ((uintptr_t)region->memory == start && region->bytes <= bytes))
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static bool is_current(const mfab_exports_t *exports, const export_t *export) {
  mfab_device_t *device = exports->mesh->device;
  if (export->chunks.count == 0)
    return device->ops.allocation_id(device, export->region.memory) == export->region.allocation_id;
  for (size_t i = 0; i < export->chunks.count; i++) {
    const chunk_t *chunk = mfab_fifo_at(&export->chunks, i);
    if (device->ops.foreign->chunk_id(chunk->memory) != chunk->id)
      return false;
  }
  return true;
}

static bool is_idle(const mfab_exports_t *exports, const export_t *export) {
  return export->region.tensors == 0 &&
         !memchr(export->loans, MFAB_LOAN_PENDING, (size_t)exports->mesh->size);
}

/* No send finds the export any more. It ends now, or else at the first sweep that finds it idle. */
static mfab_status_t retire(mfab_exports_t *exports, export_t *export) {
  if (!export->region.retiring) {
    uint32_t next = count_up_to(exports, (uintptr_t) export->region.memory, export->region.bytes);
    while (exports->sorted[next - 1] != export)
      next--;
    memmove(exports->sorted + next - 1, exports->sorted + next,
            (exports->sorted_count - next) * sizeof(export_t *));
    exports->sorted_count--;
    export->region.retiring = true;
  }
  if (!is_idle(exports, export))
    return MFAB_OK;
  mfab_status_t status = mfab_export_withdraw(exports, export);
  exports->slots[slot_of(export)] = NULL;
  exports->count--;
  free_export(export);
  return status;
}

/* Retires the exports between two addresses whose memory is gone. */
static mfab_status_t sweep(mfab_exports_t *exports, uintptr_t low, uintptr_t high) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t slot = 0, left = exports->count; status >= 0 && left > 0; slot++) {
    export_t *export = exports->slots[slot];
    if (!export)
      continue;
    left--;
    uintptr_t start = (uintptr_t) export->region.memory;
    bool overlaps = start < high && low < start + export->region.bytes;
    if (overlaps && (export->region.retiring || !is_current(exports, export)))
      status = retire(exports, export);
  }
  return status;
}

mfab_status_t mfab_exports_progress(mfab_exports_t *exports) {
  if (exports->count == 0 || mfab_clock_ns() - exports->swept_ns < SWEEP_NS)
    return MFAB_OK;
  exports->swept_ns = mfab_clock_ns();
  return sweep(exports, 0, UINTPTR_MAX);
}

/* Lists the chunks from `first` up to `high`. False if some byte lies in none that can be exported. */
static bool list_chunks(mfab_device_t *device, mfab_allocation_t first, uintptr_t high, export_t *export) {
  const mfab_foreign_ops_t *ops = device->ops.foreign;
  for (mfab_allocation_t next = first;;) {
    chunk_t chunk = {next.memory, next.bytes, ops->chunk_id(next.memory)};
    if (chunk.id == 0 || mfab_fifo_push(&export->chunks, &chunk) < 0)
      return false;
    unsigned char *end = chunk.memory + chunk.bytes;
    export->region.bytes = (size_t)(end - first.memory);
    if ((uintptr_t)end >= high)
      return true;
    if (ops->inspect(device, end, &next) < 0 || next.kind != MFAB_ALLOCATION_CHUNK || next.memory != end)
      return false;
  }
}

/* A new export around the extent, in no slot; NULL if its memory cannot have one. */
static export_t *describe(const mfab_exports_t *exports, const mfab_extent_t *extent) {
  mfab_device_t *device = exports->mesh->device;
  mfab_allocation_t allocation;
  const void *lowest = (const void *)extent->low; /* NOLINT(performance-no-int-to-ptr) */
  if (device->ops.foreign->inspect(device, lowest, &allocation) < 0 ||
      allocation.kind == MFAB_ALLOCATION_PRIVATE)
    return NULL;
  export_t *export = calloc(1, sizeof *export + (size_t)exports->mesh->size);
  if (!export)
    return NULL;
  mfab_region_t *region = &export->region;
  *region = (mfab_region_t){.memory = allocation.memory, .bytes = allocation.bytes, .loans = export->loans};
  export->chunks = MFAB_FIFO_OF(chunk_t);
  bool whole = allocation.kind == MFAB_ALLOCATION_WHOLE;
  region->allocation_id = whole ? device->ops.allocation_id(device, region->memory) : 0;
  if (whole ? region->allocation_id != 0 && mfab_extent_within(extent, region->memory, region->bytes)
            : list_chunks(device, allocation, extent->high, export))
    return export;
  free_export(export);
  return NULL;
}

/* Frees a slot if need be, at the cost of the export that was used longest ago. MFAB_FULL if there is none.
 */
static mfab_status_t make_room(mfab_exports_t *exports) {
  if (exports->count < MFAB_MOST_EXPORTS)
    return MFAB_OK;
  export_t *oldest = NULL;
  for (uint32_t slot = 0; slot < MFAB_MOST_EXPORTS; slot++) {
    export_t *export = exports->slots[slot];
    if ((!oldest || export->used_ns < oldest->used_ns) && is_idle(exports, export))
      oldest = export;
  }
  return oldest && mfab_clock_ns() - oldest->used_ns >= KEEP_NS ? retire(exports, oldest) : MFAB_FULL;
}

/* An allocation that cannot be shared after all gets a slot too, so that it is tried only once. */
static void insert(mfab_exports_t *exports, export_t *export) {
  mfab_device_t *device = exports->mesh->device;
  mfab_region_t *region = &export->region;
  uint32_t slot = 0;
  while (exports->slots[slot])
    slot++;
  exports->slots[slot] = export;
  if (exports->count++ == 0)
    exports->swept_ns = mfab_clock_ns();
  region->index = MFAB_MAX_REGIONS + slot;
  region->generation = ++exports->generation;
  region->shared = export->chunks.count > 0 ||
                   device->ops.share(device, region->memory, region->bytes, &export->share) >= 0;
  uint32_t place = count_up_to(exports, (uintptr_t)region->memory, region->bytes);
  memmove(exports->sorted + place + 1, exports->sorted + place,
          (exports->sorted_count - place) * sizeof(export_t *));
  exports->sorted[place] = export;
  exports->sorted_count++;
}

/* `*added` stays NULL if the memory cannot be exported, or with MFAB_FULL. */
static mfab_status_t add(mfab_exports_t *exports, const mfab_extent_t *extent, export_t **added) {
  export_t *export = describe(exports, extent);
  if (!export)
    return MFAB_OK;
  /* CUDA refuses to map an allocation while a freed one at the same addresses is mapped, so those go first.
   */
  uintptr_t start = (uintptr_t) export->region.memory;
  mfab_status_t status = sweep(exports, start, start + export->region.bytes);
  if (status >= 0)
    status = make_room(exports);
  if (status != MFAB_OK) {
    free_export(export);
    return status;
  }
  insert(exports, export);
  *added = export;
  return MFAB_OK;
}

/* Runs of chunks may overlap. One that is added for an extent sorts last of those that start at or below it.
 */
static mfab_status_t look_up(mfab_exports_t *exports, const mfab_extent_t *extent, export_t **found) {
  uint32_t next = count_up_to(exports, extent->low, SIZE_MAX);
  export_t *export = next > 0 ? exports->sorted[next - 1] : NULL;
  if (!export || !mfab_extent_within(extent, export->region.memory, export->region.bytes) ||
      !is_current(exports, export))
    return add(exports, extent, found);
  *found = export;
  return MFAB_OK;
}

mfab_status_t mfab_exports_find(mfab_exports_t *exports, int peer, const mfab_extent_t *extent,
                                mfab_region_t **found, mfab_copy_reason_t *reason) {
  export_t *export = NULL;
  mfab_status_t status = look_up(exports, extent, &export);
  *found = NULL;
  *reason = status == MFAB_FULL ? MFAB_COPY_CACHE_FULL : MFAB_COPY_UNSHAREABLE;
  if (!export || !export->region.shared)
    return status < 0 ? status : MFAB_OK;
  export->used_ns = exports->swept_ns;
  *found = &export->region;
  return mfab_export_offer(exports, export, peer);
}
