/* The regions that kernels lend from, and the route that tells them each peer's address of one. */
#include "fabric/tiles/tiles_state.h"
#include "local/error.h"

static mfab_region_t *region_around(mfab_fabric_t *fabric, const void *memory) {
  mfab_extent_t byte = {.low = (uintptr_t)memory, .high = (uintptr_t)memory + 1};
  return byte.high > byte.low ? mfab_region_holding(fabric->regions, &byte) : NULL;
}

static mfab_status_t look_at_answers(mfab_fabric_t *fabric, void *subject, int *straggler) {
  const mfab_region_t *region = region_around(fabric, subject);
  *straggler = MFAB_NO_RANK;
  for (int rank = 0; region && rank < fabric->mesh->size; rank++)
    if (region->loans[rank] == MFAB_LOAN_PENDING)
      *straggler = rank;
  return MFAB_OK;
}

mfab_status_t mfab_tiles_await_answers(mfab_fabric_t *fabric, const void *memory) {
  return mfab_fabric_wait(fabric, look_at_answers, (void *)memory, "to map a region");
}

/* MFAB_TILES_MAX_REGIONS if the region has no route. NULL finds a free one. */
static uint32_t find_route(const mfab_tiles_t *tiles, const mfab_region_t *region) {
  uint32_t route = 0;
  while (route < MFAB_TILES_MAX_REGIONS && tiles->regions[route] != region)
    route++;
  return route;
}

static uint64_t *route_in(const mfab_tiles_t *tiles, const mfab_tiles_block_t *block, uint32_t route) {
  return block->routes + (size_t)route * (MFAB_ROUTE_ADDRESSES + tiles->view.ranks);
}

static uint64_t address_at(const mfab_tiles_t *tiles, const mfab_region_t *region, uint32_t rank) {
  if (rank == tiles->view.rank)
    return (uintptr_t)region->memory;
  bool reads_in_place = tiles->carriers[rank].mirror && region->loans[rank] == MFAB_LOAN_MAPPED &&
                        !tiles->fabric->options.copy_tensors;
  return reads_in_place ? region->addresses[rank] : 0;
}

static mfab_status_t add_route(mfab_tiles_t *tiles, mfab_region_t *region) {
  uint32_t route = find_route(tiles, NULL);
  if (route == MFAB_TILES_MAX_REGIONS)
    return mfab_fail(MFAB_ERR_LIMIT, "kernels lend from at most %d regions and pools; unregister one first",
                     MFAB_TILES_MAX_REGIONS);
  mfab_status_t status = MFAB_OK;
  uint64_t *staged = route_in(tiles, &tiles->staged, route);
  uint64_t *shared = route_in(tiles, &tiles->shared, route);
  staged[MFAB_ROUTE_ID] = ++tiles->attachments;
  for (uint32_t rank = 0; rank < tiles->view.ranks; rank++)
    staged[MFAB_ROUTE_ADDRESSES + rank] = address_at(tiles, region, rank);
  for (uint32_t word = 0; status >= 0 && word < MFAB_ROUTE_ADDRESSES + tiles->view.ranks; word++)
    status = mfab_tiles_store(tiles, shared + word, staged + word);
  if (status >= 0)
    status = mfab_stream_drain(tiles->fabric->device, tiles->stream);
  if (status >= 0)
    tiles->regions[route] = region;
  return status;
}

static mfab_status_t attach(mfab_tiles_t *tiles, const void *memory, mfab_tiles_view_t *view) {
  if (!tiles)
    return mfab_fail(MFAB_ERR_STATE, "the fabric's tiles are not open; call mfab_fabric_open_tiles first");
  if (!memory) {
    *view = tiles->view;
    return MFAB_OK;
  }
  mfab_status_t status = mfab_tiles_await_answers(tiles->fabric, memory);
  if (status < 0)
    return status;
  mfab_region_t *region = region_around(tiles->fabric, memory);
  if (!region || !mfab_region_is_current(tiles->fabric->regions, region))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%p lies in no pool or registered region of the fabric", memory);
  status = find_route(tiles, region) < MFAB_TILES_MAX_REGIONS ? MFAB_OK : add_route(tiles, region);
  if (status < 0)
    return status;
  uint32_t route = find_route(tiles, region);
  *view = tiles->view;
  view->route = route_in(tiles, &tiles->shared, route);
  view->region_id = route_in(tiles, &tiles->staged, route)[MFAB_ROUTE_ID];
  view->region_start = (uintptr_t)region->memory;
  view->region_bytes = region->bytes;
  return MFAB_OK;
}

mfab_status_t mfab_fabric_attach_tiles(mfab_fabric_t *fabric, const void *memory, uint32_t layout,
                                       mfab_tiles_view_t *view) {
  mfab_scope_t scope;
  if (!view)
    return mfab_fail_null(__func__, "the place for the view");
  if (layout != MFAB_TILES_LAYOUT)
    return mfab_fail(
        MFAB_ERR_ARGUMENT,
        "the kernel was built for the tiles' layout %#x, and the library has %#x; build it again", layout,
        MFAB_TILES_LAYOUT);
  mfab_status_t status = mfab_fabric_enter(fabric, NULL, __func__, &scope);
  return status < 0 ? status : mfab_fabric_leave(fabric, &scope, attach(fabric->tiles, memory, view));
}

static mfab_status_t remove_route(mfab_tiles_t *tiles, uint32_t route) {
  uint64_t *staged = route_in(tiles, &tiles->staged, route) + MFAB_ROUTE_ID;
  uint64_t region_id = *staged;
  *staged = 0;
  tiles->regions[route] = NULL;
  mfab_status_t status =
      mfab_tiles_store(tiles, route_in(tiles, &tiles->shared, route) + MFAB_ROUTE_ID, staged);
  return status < 0 ? mfab_group_abort(tiles->fabric->group, status)
                    : mfab_tiles_await_loans(tiles, region_id);
}

mfab_status_t mfab_tiles_detach(mfab_tiles_t *tiles, const mfab_region_t *region) {
  mfab_device_t *device = tiles->fabric->device;
  mfab_scope_t scope;
  uint32_t route = find_route(tiles, region);
  if (route == MFAB_TILES_MAX_REGIONS)
    return MFAB_OK;
  mfab_status_t status = mfab_callbacks_refuse(tiles->fabric, "mfab_fabric_unregister");
  if (status >= 0)
    status = mfab_device_enter(device, &scope);
  return status < 0 ? status : mfab_device_leave(device, &scope, remove_route(tiles, route));
}
