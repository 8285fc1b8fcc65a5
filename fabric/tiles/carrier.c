/* Loans whose borrower cannot read the tile where it lies. The lender's host gives each to the tensor sender.
 * The borrower's host puts the copy where a direct lend would have, and returns the ending. */
#include "fabric/tiles/tiles_state.h"
#include "transport/tensors/receiver.h"
#include "transport/tensors/sender.h"

static mfab_status_t end_loan(mfab_tiles_t *tiles, uint32_t slot, mfab_outcome_t outcome, float insight) {
  tiles->staged.loans[slot] = mfab_loan_ending(outcome, insight);
  return mfab_tiles_store(tiles, tiles->shared.loans + slot, tiles->staged.loans + slot);
}

static void note_return(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  mfab_tiles_t *tiles = context;
  mfab_status_t status = end_loan(tiles, (uint32_t)item->owner_tag, outcome, insight);
  if (status < 0)
    mfab_group_abort(tiles->fabric->group, status);
}

/* Sends in the order of the tickets. Otherwise later tiles could fill the staging space, unable to be popped.
 */
static mfab_status_t send_loans(mfab_tiles_t *tiles, int rank) {
  const mfab_tiles_view_t *view = &tiles->view;
  for (uint64_t *sent = &tiles->carriers[rank].sent;; ++*sent) {
    uint64_t cell = mfab_load_acquire(view->carried_queues + mfab_cell_index(view, (uint32_t)rank, *sent));
    if (!mfab_cell_is_at(cell, *sent))
      return MFAB_OK;
    const mfab_tile_entry_t *entry = view->carried_entries + mfab_cell_slot(cell);
    mfab_item_t item = entry->item;
    item.owner_tag = mfab_cell_slot(cell);
    mfab_status_t status = mfab_sender_try_carry(tiles->fabric->sender, rank, &item, (uint32_t)entry->cell,
                                                 (mfab_owner_t){note_return, tiles});
    if (status != MFAB_OK)
      return status < 0 ? status : MFAB_OK;
    mfab_group_note_movement(tiles->fabric->group);
  }
}

mfab_status_t mfab_tiles_hear(void *context, int rank, const mfab_item_t *item, uint32_t cell,
                              uint64_t landing_ticket) {
  mfab_tiles_t *tiles = context;
  uint32_t slot = mfab_cell_slot(cell);
  if (slot >= tiles->view.slots || !(cell & MFAB_CELL_CARRIED) || item->owner_tag == 0)
    return mfab_fail_malformed(rank, "a loan's slot or id is out of range");
  uint64_t *return_id = &tiles->return_ids[mfab_entry_index(&tiles->view, (uint32_t)rank, slot)];
  if (*return_id != 0)
    return mfab_fail_malformed(rank, "it lends from a slot that is in use");
  *return_id = item->owner_tag;
  mfab_tile_arrival_t arrival = {*item, landing_ticket, cell};
  arrival.item.owner_tag = 0;
  return mfab_fifo_push(&tiles->carriers[rank].arrivals, &arrival);
}

static mfab_status_t deliver(mfab_tiles_t *tiles, int rank, const mfab_tile_arrival_t *arrival) {
  size_t entry = mfab_entry_index(&tiles->view, (uint32_t)rank, mfab_cell_slot(arrival->cell));
  size_t cell = mfab_cell_index(&tiles->view, (uint32_t)rank, (uint64_t)arrival->cell - 1);
  tiles->staged.entries[entry].item = arrival->item;
  tiles->staged.queues[cell] = arrival->cell;
  mfab_status_t status =
      tiles->fabric->device->ops.copy(&tiles->shared.entries[entry].item, &tiles->staged.entries[entry].item,
                                      sizeof arrival->item, tiles->stream);
  if (status < 0)
    return status;
  return mfab_tiles_store(tiles, tiles->shared.queues + cell, tiles->staged.queues + cell);
}

static mfab_status_t deliver_landed(mfab_tiles_t *tiles, int rank) {
  mfab_tile_carrier_t *carrier = &tiles->carriers[rank];
  mfab_mesh_t *mesh = tiles->fabric->mesh;
  while (carrier->arrivals.count > 0) {
    const mfab_tile_arrival_t *arrival = mfab_fifo_front(&carrier->arrivals);
    uint32_t slot = mfab_cell_slot(arrival->cell);
    if (arrival->landing_ticket > mesh->links[rank].landed)
      break;
    mfab_status_t status = mfab_fifo_push(&carrier->delivered, &slot);
    if (status >= 0 && tiles->phase == MFAB_TILES_OPEN)
      status = deliver(tiles, rank, arrival);
    if (status < 0)
      return status;
    mfab_fifo_drop(&carrier->arrivals, 1);
    mesh->traffic.tensors_received++;
    mfab_group_note_movement(mesh->group);
  }
  return MFAB_OK;
}

/* Returns the loans that kernels have released, and after the close all the others. */
static void return_ended(mfab_tiles_t *tiles, int rank) {
  mfab_fifo_t *delivered = &tiles->carriers[rank].delivered;
  size_t kept = 0;
  for (size_t i = 0; i < delivered->count; i++) {
    uint32_t slot = *(uint32_t *)mfab_fifo_at(delivered, i);
    size_t entry = mfab_entry_index(&tiles->view, (uint32_t)rank, slot);
    uint64_t ending = mfab_load_acquire(tiles->view.carried_endings + entry); /* [ending] */
    if (ending == 0 && tiles->phase == MFAB_TILES_OPEN) {
      *(uint32_t *)mfab_fifo_at(delivered, kept++) = slot;
      continue;
    }
    if (ending == 0)
      ending = mfab_loan_ending(MFAB_OUTCOME_CLOSED, MFAB_NO_INSIGHT);
    mfab_store(tiles->view.carried_endings + entry, 0);
    mfab_receiver_return_loan(tiles->fabric->receiver, rank, tiles->return_ids[entry],
                              (mfab_outcome_t)mfab_loan_detail(ending), mfab_loan_insight(ending));
    tiles->return_ids[entry] = 0;
  }
  delivered->count = kept;
}

mfab_status_t mfab_tiles_send(mfab_tiles_t *tiles) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && tiles->phase != MFAB_TILES_OPENING && rank < (int)tiles->view.ranks;
       rank++)
    status = send_loans(tiles, rank);
  return status;
}

mfab_status_t mfab_tiles_receive(mfab_tiles_t *tiles) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && tiles->phase != MFAB_TILES_OPENING && rank < (int)tiles->view.ranks;
       rank++) {
    status = deliver_landed(tiles, rank);
    return_ended(tiles, rank);
  }
  return status;
}
