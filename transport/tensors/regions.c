#include "transport/tensors/regions.h"
#include "local/device/memory.h"
#include "local/error.h"
#include "local/focus/borrowed.h"
#include "transport/tensors/wire.h"

#include <stdlib.h>
#include <string.h>

typedef struct mapping {
  void *memory;
  mfab_wire_region_t offer;
} mapping_t;

typedef struct lender {
  mapping_t *regions;
  uint32_t count;
} lender_t;

struct mfab_regions {
  mfab_mesh_t *mesh;
  mfab_region_t *own[MFAB_MAX_REGIONS];
  uint32_t own_count; /* of places that were ever used */
  uint32_t last_found;
  uint64_t generation;
  lender_t *lenders;
};

static mfab_status_t tell(mfab_regions_t *regions, int peer, mfab_wire_region_t message,
                          mfab_region_word_t word) {
  message.word = word;
  return mfab_group_send(regions->mesh->group, peer, MFAB_MESSAGE_REGION, &message, sizeof message);
}

/* The whole allocation counts as borrowed, since an import may be the same mapping, and spans must not nest.
 */
static const unsigned char *allocation_of(const mapping_t *mapping) {
  return (const unsigned char *)mapping->memory - mapping->offer.share.offset;
}

static mfab_status_t unmap(mfab_regions_t *regions, mapping_t *mapping) {
  void *memory = mapping->memory;
  if (memory)
    mfab_borrowed_remove(regions->mesh->device->borrowed, allocation_of(mapping));
  mapping->memory = NULL;
  return mfab_memory_unmap(regions->mesh->device, memory);
}

static mfab_status_t hear_offer(mfab_regions_t *regions, int peer, const mfab_wire_region_t *offer) {
  lender_t *lender = &regions->lenders[peer];
  if (offer->region >= lender->count) {
    size_t count = 2 * (size_t)offer->region + 4;
    mapping_t *grown = realloc(lender->regions, count * sizeof *grown);
    if (!grown)
      return mfab_fail_memory("a peer's regions");
    memset(grown + lender->count, 0, (count - lender->count) * sizeof *grown);
    *lender = (lender_t){grown, (uint32_t)count};
  }
  mapping_t *mapping = &lender->regions[offer->region];
  if (mapping->memory || !mfab_range_holds((mfab_range_t){0, offer->share.allocation_bytes},
                                           (mfab_range_t){offer->share.offset, offer->bytes}))
    return mfab_fail_malformed(peer, "a region is offered twice, or lies outside its allocation");
  mapping->offer = *offer;
  mfab_status_t status = mfab_memory_map(regions->mesh->device, &offer->share, &mapping->memory);
  if (status == MFAB_OK)
    status = mfab_borrowed_add(regions->mesh->device->borrowed, allocation_of(mapping),
                               offer->share.allocation_bytes);
  mapping->offer.address = (uintptr_t)mapping->memory;
  return status < 0 ? status
                    : tell(regions, peer, mapping->offer,
                           status == MFAB_OK ? MFAB_REGION_MAPPED : MFAB_REGION_REFUSED);
}

static mfab_status_t hear(void *context, int peer, const void *body, size_t bytes) {
  mfab_regions_t *regions = context;
  const mfab_wire_region_t *message = body;
  if (bytes != sizeof *message || message->region >= MFAB_MAX_REGIONS ||
      message->word > MFAB_REGION_UNMAPPED || !mfab_link_is_mapped(&regions->mesh->links[peer]))
    return mfab_fail_malformed(peer, "a region is out of range");
  if (message->word == MFAB_REGION_OFFER)
    return hear_offer(regions, peer, message);
  if (message->word == MFAB_REGION_RETIRE) {
    size_t mapped_bytes;
    if (!mfab_region_mapped(regions, peer, message->region, message->generation, &mapped_bytes))
      return mfab_fail_malformed(peer, "it retires a region that is not mapped");
    mfab_status_t status = unmap(regions, &regions->lenders[peer].regions[message->region]);
    return status < 0 ? status : tell(regions, peer, *message, MFAB_REGION_UNMAPPED);
  }
  mfab_region_t *region = regions->own[message->region];
  if (!region || region->generation != message->generation || region->loans[peer] != MFAB_LOAN_PENDING)
    return mfab_fail_malformed(peer, "it answers for a region that was not offered");
  region->loans[peer] = message->word == MFAB_REGION_MAPPED ? MFAB_LOAN_MAPPED : MFAB_LOAN_NONE;
  region->addresses[peer] = message->address;
  return MFAB_OK;
}

mfab_status_t mfab_regions_open(mfab_mesh_t *mesh, mfab_regions_t **regions) {
  mfab_regions_t *made = calloc(1, sizeof *made);
  if (!made || !(made->lenders = calloc((size_t)mesh->size, sizeof *made->lenders))) {
    free(made);
    return mfab_fail_memory("the regions");
  }
  made->mesh = mesh;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_REGION, hear, made);
  *regions = made;
  return MFAB_OK;
}

mfab_status_t mfab_regions_close(mfab_regions_t *regions) {
  mfab_status_t status = MFAB_OK;
  mfab_group_listen(regions->mesh->group, MFAB_MESSAGE_REGION, NULL, NULL);
  for (int peer = 0; peer < regions->mesh->size; peer++) {
    for (uint32_t i = 0; i < regions->lenders[peer].count; i++)
      status = mfab_first_error(status, unmap(regions, &regions->lenders[peer].regions[i]));
    free(regions->lenders[peer].regions);
  }
  for (uint32_t i = 0; i < regions->own_count; i++)
    free(regions->own[i]);
  free(regions->lenders);
  free(regions);
  return status;
}

void mfab_regions_forget(mfab_regions_t *regions, int peer) {
  for (uint32_t i = 0; i < regions->own_count; i++)
    if (regions->own[i])
      regions->own[i]->loans[peer] = MFAB_LOAN_NONE;
}

mfab_status_t mfab_regions_vacate(mfab_regions_t *regions, int peer, mfab_fifo_t *remains) {
  const lender_t *lender = &regions->lenders[peer];
  for (mapping_t *mapping = lender->regions; mapping && mapping < lender->regions + lender->count;
       mapping++) {
    mfab_status_t status =
        mapping->memory
            ? mfab_remains_add(remains, (mfab_remnant_t){mapping->memory, allocation_of(mapping), true})
            : MFAB_OK;
    if (status < 0)
      return status;
    *mapping = (mapping_t){0};
  }
  return MFAB_OK;
}

mfab_status_t mfab_regions_offer_all(mfab_regions_t *regions, int peer) {
  mfab_device_t *device = regions->mesh->device;
  mfab_status_t status = MFAB_OK;
  mfab_regions_forget(regions, peer); /* an offer made while the peer was being linked went nowhere */
  for (uint32_t i = 0;
       status >= 0 && mfab_link_is_mapped(&regions->mesh->links[peer]) && i < regions->own_count; i++) {
    mfab_region_t *region = regions->own[i];
    if (!region || !region->shared || region->retiring || !mfab_region_is_current(regions, region))
      continue;
    mfab_wire_region_t offer = {.region = i, .generation = region->generation, .bytes = region->bytes};
    if (device->ops.share(device, region->memory, region->bytes, &offer.share) < 0)
      continue;
    region->loans[peer] = MFAB_LOAN_PENDING;
    status = tell(regions, peer, offer, MFAB_REGION_OFFER);
  }
  return status;
}

static mfab_status_t find_place(mfab_regions_t *regions, uintptr_t start, size_t bytes, uint32_t *place) {
  *place = regions->own_count;
  for (uint32_t i = regions->own_count; i-- > 0;) {
    const mfab_region_t *region = regions->own[i];
    if (!region)
      *place = i;
    else if (start < (uintptr_t)region->memory + region->bytes && (uintptr_t)region->memory < start + bytes)
      return mfab_fail(MFAB_ERR_STATE, "the memory overlaps the region at %p; unregister that first",
                       (void *)region->memory);
  }
  if (*place == MFAB_MAX_REGIONS)
    return mfab_fail(MFAB_ERR_LIMIT, "a rank has at most %d regions and pools", MFAB_MAX_REGIONS);
  return MFAB_OK;
}

mfab_status_t mfab_region_add(mfab_regions_t *regions, void *memory, size_t bytes) {
  mfab_mesh_t *mesh = regions->mesh;
  mfab_wire_region_t offer = {.generation = ++regions->generation, .bytes = bytes};
  mfab_status_t status = find_place(regions, (uintptr_t)memory, bytes, &offer.region);
  if (status < 0)
    return status;
  mfab_region_t *region = calloc(1, sizeof *region + (size_t)mesh->size * (sizeof(uint64_t) + 1));
  if (!region)
    return mfab_fail_memory("a region");
  region->addresses = (uint64_t *)(region + 1);
  region->loans = (uint8_t *)(region->addresses + mesh->size);
  region->memory = memory;
  region->bytes = bytes;
  region->index = offer.region;
  region->generation = offer.generation;
  region->allocation_id = mesh->device->ops.allocation_id(mesh->device, memory);
  regions->own[offer.region] = region;
  regions->own_count += offer.region == regions->own_count;
  if (mesh->size == 1 || mesh->device->ops.share(mesh->device, memory, bytes, &offer.share) < 0)
    return MFAB_OK;
  region->shared = true;
  for (int peer = 0; status >= 0 && peer < mesh->size; peer++) {
    if (peer == mesh->rank || !mfab_link_is_mapped(&mesh->links[peer]) || mesh->links[peer].lost)
      continue;
    region->loans[peer] = MFAB_LOAN_PENDING;
    status = tell(regions, peer, offer, MFAB_REGION_OFFER);
  }
  return status < 0 ? mfab_group_abort(mesh->group, status) : MFAB_OK;
}

mfab_status_t mfab_region_retire(mfab_regions_t *regions, mfab_region_t *region, int *straggler) {
  mfab_wire_region_t message = {.region = region->index, .generation = region->generation};
  region->retiring = true;
  *straggler = region->tensors > 0 ? regions->mesh->rank : -1;
  for (int peer = 0; peer < regions->mesh->size; peer++) {
    if (region->loans[peer] == MFAB_LOAN_MAPPED && region->tensors == 0) {
      region->loans[peer] = MFAB_LOAN_PENDING;
      mfab_status_t status = tell(regions, peer, message, MFAB_REGION_RETIRE);
      if (status < 0)
        return status;
    }
    *straggler = region->loans[peer] != MFAB_LOAN_NONE ? peer : *straggler;
  }
  if (*straggler < 0) {
    regions->own[region->index] = NULL;
    free(region);
  }
  return MFAB_OK;
}

mfab_region_t *mfab_region_starting_at(mfab_regions_t *regions, const void *memory) {
  for (uint32_t i = 0; i < regions->own_count; i++)
    if (regions->own[i] && regions->own[i]->memory == memory)
      return regions->own[i];
  return NULL;
}

mfab_region_t *mfab_region_holding(mfab_regions_t *regions, const mfab_extent_t *extent) {
  for (uint32_t tried = 0; tried < regions->own_count; tried++) {
    mfab_region_t *region = regions->own[regions->last_found];
    if (region && mfab_extent_within(extent, region->memory, region->bytes))
      return region->retiring ? NULL : region;
    regions->last_found = (regions->last_found + 1) % regions->own_count;
  }
  return NULL;
}

bool mfab_region_is_current(const mfab_regions_t *regions, const mfab_region_t *region) {
  mfab_device_t *device = regions->mesh->device;
  return device->ops.allocation_id(device, region->memory) == region->allocation_id;
}

unsigned char *mfab_region_mapped(const mfab_regions_t *regions, int peer, uint32_t index,
                                  uint64_t generation, size_t *bytes) {
  const lender_t *lender = &regions->lenders[peer];
  if (index >= lender->count || lender->regions[index].offer.generation != generation)
    return NULL;
  *bytes = lender->regions[index].offer.bytes;
  return lender->regions[index].memory;
}
