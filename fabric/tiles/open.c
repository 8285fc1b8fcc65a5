/* The tiles' memory: making it, joining it to the peers', and freeing it. */
#include "fabric/tiles/tiles_state.h"
#include "local/device/carve.h"
#include "local/error.h"
#include "transport/tensors/receiver.h"

#include <stdlib.h>

enum { DEFAULT_SLOTS = 256 };

_Static_assert(MFAB_MAX_RANKS == 1 << MFAB_LEASE_SLOT_SHIFT &&
                   MFAB_TILES_MAX_SLOTS << MFAB_LEASE_SLOT_SHIFT == MFAB_LEASE_CARRIED,
               "a lease's id holds its lender and its slot");
_Static_assert(MFAB_TILES_MAX_SLOTS < MFAB_LAP, "a cell tells its place from that of the lap before");

static const char step[] = "to open its tiles";

static mfab_tiles_block_t lay_out_block(const mfab_tiles_view_t *view, mfab_carver_t *parts) {
  size_t ranks = view->ranks;
  mfab_tiles_block_t block;
  block.entries = mfab_carve(parts, ranks * view->slots, sizeof *block.entries);
  block.peers = mfab_carve(parts, ranks + 1, sizeof *block.peers);
  block.queues = mfab_carve(parts, ranks << view->log_depth, sizeof *block.queues);
  block.loans = mfab_carve(parts, view->slots, sizeof *block.loans);
  block.routes =
      mfab_carve(parts, MFAB_TILES_MAX_REGIONS * (MFAB_ROUTE_ADDRESSES + ranks), sizeof *block.routes);
  return block;
}

/* These two return the size that they need. */
static size_t lay_out_shared(mfab_tiles_t *tiles) {
  mfab_carver_t parts = {tiles->shared_memory, 0};
  tiles->shared = lay_out_block(&tiles->view, &parts);
  tiles->view.peers = tiles->shared.peers;
  tiles->view.loans = tiles->shared.loans;
  tiles->view.queues = tiles->shared.queues;
  tiles->view.entries = tiles->shared.entries;
  return parts.bytes;
}

static size_t lay_out_pinned(mfab_tiles_t *tiles) {
  mfab_tiles_view_t *view = &tiles->view;
  size_t ranks = view->ranks;
  mfab_carver_t parts = {tiles->pinned_memory, 0};
  tiles->staged = lay_out_block(view, &parts);
  tiles->seen_peers = mfab_carve(&parts, ranks, sizeof *tiles->seen_peers);
  tiles->seen_loans = mfab_carve(&parts, view->slots, sizeof *tiles->seen_loans);
  tiles->closed_verdict = mfab_carve(&parts, 1, sizeof *tiles->closed_verdict);
  view->carried_queues = mfab_carve(&parts, ranks << view->log_depth, sizeof *view->carried_queues);
  view->carried_entries = mfab_carve(&parts, view->slots, sizeof *view->carried_entries);
  view->carried_endings = mfab_carve(&parts, ranks * view->slots, sizeof *view->carried_endings);
  return parts.bytes;
}

static mfab_status_t allocate(mfab_tiles_t *tiles) {
  mfab_device_t *device = tiles->fabric->device;
  size_t ranks = tiles->view.ranks;
  tiles->carriers = calloc(ranks, sizeof *tiles->carriers);
  tiles->return_ids = calloc(ranks * tiles->view.slots, sizeof *tiles->return_ids);
  if (!tiles->carriers || !tiles->return_ids)
    return mfab_fail_memory("the tiles");
  for (size_t rank = 0; rank < ranks; rank++) {
    tiles->carriers[rank].arrivals = MFAB_FIFO_OF(mfab_tile_arrival_t);
    tiles->carriers[rank].delivered = MFAB_FIFO_OF(uint32_t);
  }
  mfab_status_t status = mfab_stream_create(device, MFAB_STREAM_FOCUS, &tiles->stream);
  if (status >= 0)
    status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, lay_out_pinned(tiles), &tiles->pinned_memory);
  if (status >= 0)
    status = mfab_memory_alloc(device, MFAB_MEMORY_SHAREABLE, lay_out_shared(tiles), &tiles->shared_memory);
  if (status < 0)
    return status;
  lay_out_pinned(tiles);
  return mfab_region_add(tiles->fabric->regions, tiles->shared_memory, lay_out_shared(tiles));
}

static mfab_status_t create(mfab_fabric_t *fabric, uint32_t slots) {
  mfab_tiles_t *tiles = calloc(1, sizeof *tiles);
  if (!tiles)
    return mfab_fail_memory("the tiles");
  fabric->tiles = tiles;
  tiles->fabric = fabric;
  tiles->view = (mfab_tiles_view_t){.layout = MFAB_TILES_LAYOUT,
                                    .on_gpu = mfab_device_is_gpu(fabric->device),
                                    .rank = (uint32_t)fabric->mesh->rank,
                                    .ranks = (uint32_t)fabric->mesh->size,
                                    .slots = slots,
                                    .log_depth = mfab_highest_bit(2 * slots - 1),
                                    .most_carried_bytes = fabric->mesh->staging_bytes};
  return allocate(tiles);
}

/* How a peer finds this rank's shared memory among the regions that it has mapped. */
typedef struct region_name {
  uint64_t index;
  uint64_t generation;
} region_name_t;

static void meet_peer(mfab_tiles_t *tiles, const mfab_region_t *own, int rank, region_name_t name) {
  const mfab_tiles_view_t *view = &tiles->view;
  size_t bytes = own->bytes;
  mfab_carver_t parts = {0};
  if ((uint32_t)rank == view->rank)
    parts.base = own->memory;
  else if (own->loans[rank] == MFAB_LOAN_MAPPED)
    parts.base =
        mfab_region_mapped(tiles->fabric->regions, rank, (uint32_t)name.index, name.generation, &bytes);
  if (!parts.base || bytes != own->bytes)
    return;
  mfab_tiles_block_t theirs = lay_out_block(view, &parts);
  mfab_tiles_peer_t *peer = &tiles->staged.peers[rank];
  peer->its_queue = theirs.queues + mfab_cell_index(view, view->rank, 0);
  peer->its_entries = theirs.entries + mfab_entry_index(view, view->rank, 0);
  peer->its_loans = theirs.loans;
  tiles->carriers[rank].mirror = &theirs.peers[view->rank];
}

static mfab_status_t meet_peers(mfab_tiles_t *tiles, const mfab_region_t *own, const region_name_t *names) {
  mfab_fabric_t *fabric = tiles->fabric;
  for (int rank = 0; rank < fabric->mesh->size; rank++)
    meet_peer(tiles, own, rank, names[rank]);
  mfab_status_t status = fabric->device->ops.copy(
      tiles->shared.peers, tiles->staged.peers, tiles->view.ranks * sizeof(mfab_tiles_peer_t), tiles->stream);
  if (status < 0)
    return status;
  tiles->phase = MFAB_TILES_OPEN;
  mfab_receiver_divert_loans(fabric->receiver, mfab_tiles_hear, tiles);
  for (int rank = 0; status >= 0 && rank < fabric->mesh->size; rank++)
    if (!mfab_group_is_member(fabric->group, rank))
      status = mfab_tiles_forget(tiles, rank);
  return status < 0 ? status : mfab_stream_drain(fabric->device, tiles->stream);
}

static mfab_status_t join(mfab_fabric_t *fabric, uint32_t slots, region_name_t *names) {
  mfab_status_t status = create(fabric, slots);
  if (status < 0)
    return status;
  mfab_tiles_t *tiles = fabric->tiles;
  mfab_region_t *own = mfab_region_starting_at(fabric->regions, tiles->shared_memory);
  region_name_t name = {own->index, own->generation};
  status = mfab_tiles_await_answers(fabric, own->memory);
  if (status >= 0)
    status = mfab_group_allgather(fabric->group, &name, sizeof name, names, step);
  if (status >= 0)
    status = meet_peers(tiles, own, names);
  return status < 0 ? status : mfab_group_agree(fabric->group, MFAB_OK, step);
}

static mfab_status_t check_request(const mfab_fabric_t *fabric, uint32_t slots) {
  if (fabric->tiles)
    return mfab_fail(MFAB_ERR_STATE, "the fabric's tiles are open already");
  if (slots > MFAB_TILES_MAX_SLOTS)
    return mfab_fail(MFAB_ERR_LIMIT, "a rank has at most %d slots for loans, and not %u",
                     MFAB_TILES_MAX_SLOTS, slots);
  return MFAB_OK;
}

/* A bad request changes nothing. A later failure stops the fabric, since peers may have mapped the memory. */
static mfab_status_t open_tiles(mfab_fabric_t *fabric, uint32_t slots) {
  mfab_shared_value_t same = {"the number of slots for loans", slots};
  mfab_status_t status = mfab_group_agree(fabric->group, check_request(fabric, slots), step);
  if (status >= 0)
    status = mfab_group_require_same(fabric->group, &same, 1);
  if (status < 0)
    return status;
  region_name_t *names = calloc((size_t)fabric->mesh->size, sizeof *names);
  status = names ? join(fabric, slots, names) : mfab_fail_memory("the tiles");
  free(names);
  return status < 0 ? mfab_group_abort(fabric->group, status) : MFAB_OK;
}

mfab_status_t mfab_fabric_open_tiles(mfab_fabric_t *fabric, uint32_t slots) {
  mfab_scope_t scope;
  mfab_status_t status = mfab_fabric_enter_collective(fabric, __func__, &scope);
  if (status < 0)
    return status;
  return mfab_fabric_leave(fabric, &scope, open_tiles(fabric, slots ? slots : DEFAULT_SLOTS));
}

mfab_status_t mfab_tiles_free(mfab_tiles_t *tiles) {
  mfab_device_t *device = tiles->fabric->device;
  mfab_status_t status = tiles->stream ? mfab_stream_finish(device, tiles->stream) : MFAB_OK;
  if (tiles->stream)
    status = mfab_first_error(status, mfab_stream_destroy(device, tiles->stream));
  status = mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_SHAREABLE, tiles->shared_memory));
  status = mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_PINNED, tiles->pinned_memory));
  for (uint32_t rank = 0; tiles->carriers && rank < tiles->view.ranks; rank++) {
    mfab_fifo_free(&tiles->carriers[rank].arrivals);
    mfab_fifo_free(&tiles->carriers[rank].delivered);
  }
  free(tiles->carriers);
  free(tiles->return_ids);
  free(tiles);
  return status;
}
