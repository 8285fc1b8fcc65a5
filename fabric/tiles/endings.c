/* How the host waits for loans, and ends those that a close or a death has left. */
#include "fabric/tiles/tiles_state.h"

static mfab_status_t fetch(mfab_tiles_t *tiles, void *seen, const void *shared, size_t bytes) {
  if (tiles->view.on_gpu)
    return tiles->fabric->device->ops.copy(seen, shared, bytes, tiles->stream);
  for (size_t word = 0; word < bytes / sizeof(uint64_t); word++)
    ((uint64_t *)seen)[word] = mfab_load_acquire((const uint64_t *)shared + word);
  return MFAB_OK;
}

/* Fills `seen_peers` and `seen_loans`, after the stores that are on their way. */
static mfab_status_t look(mfab_tiles_t *tiles) {
  const mfab_tiles_view_t *view = &tiles->view;
  mfab_device_t *device = tiles->fabric->device;
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(device, &scope);
  if (status < 0)
    return status;
  status = fetch(tiles, tiles->seen_peers, view->peers, view->ranks * sizeof *view->peers);
  if (status >= 0)
    status = fetch(tiles, tiles->seen_loans, view->loans, view->slots * sizeof *view->loans);
  if (status >= 0)
    status = mfab_stream_drain(device, tiles->stream);
  return mfab_device_leave(device, &scope, status);
}

static mfab_status_t look_at_loans(mfab_fabric_t *fabric, void *subject, int *straggler) {
  const uint64_t *region_id = subject;
  mfab_tiles_t *tiles = fabric->tiles;
  mfab_status_t status = look(tiles);
  *straggler = MFAB_NO_RANK;
  for (uint32_t slot = 0; status >= 0 && slot < tiles->view.slots; slot++) {
    uint64_t loan = tiles->seen_loans[slot];
    if (!(loan & MFAB_LOAN_IS_OUT) || (*region_id != 0 && loan >> 32 != *region_id))
      continue;
    if (!mfab_loan_is_judged(loan, tiles->seen_peers[mfab_loan_detail(loan)].verdict))
      *straggler = (int)mfab_loan_detail(loan);
  }
  return status;
}

mfab_status_t mfab_tiles_await_loans(mfab_tiles_t *tiles, uint64_t region_id) {
  return mfab_fabric_wait(tiles->fabric, look_at_loans, &region_id, "to release the tiles that kernels lent");
}

static mfab_status_t turn_away(mfab_tiles_t *tiles, uint32_t rank) {
  tiles->staged.peers[rank].turned_away = true;
  return mfab_tiles_store(tiles, &tiles->shared.peers[rank].turned_away,
                          &tiles->staged.peers[rank].turned_away);
}

mfab_status_t mfab_tiles_forget(mfab_tiles_t *tiles, int rank) {
  if (tiles->phase == MFAB_TILES_OPENING)
    return MFAB_OK;
  mfab_fifo_t *arrivals = &tiles->carriers[rank].arrivals;
  mfab_fifo_drop(arrivals, arrivals->count);
  tiles->staged.peers[rank].verdict = MFAB_OUTCOME_LOST;
  mfab_status_t status = turn_away(tiles, (uint32_t)rank);
  if (status < 0)
    return status;
  return mfab_tiles_store(tiles, &tiles->shared.peers[rank].verdict, &tiles->staged.peers[rank].verdict);
}

static mfab_status_t look_at_leases(mfab_fabric_t *fabric, void *subject, int *straggler) {
  mfab_tiles_t *tiles = subject;
  mfab_status_t status = look(tiles);
  *straggler = MFAB_NO_RANK;
  for (uint32_t rank = 0; status >= 0 && rank < tiles->view.ranks; rank++)
    if (tiles->seen_peers[rank].released != tiles->seen_peers[rank].head)
      *straggler = fabric->mesh->rank;
  return status;
}

static mfab_status_t stop_borrowing(mfab_tiles_t *tiles) {
  mfab_fabric_t *fabric = tiles->fabric;
  mfab_status_t status = MFAB_OK;
  for (uint32_t rank = 0; status >= 0 && rank < tiles->view.ranks; rank++)
    status = turn_away(tiles, rank);
  if (status >= 0)
    status = mfab_fabric_wait(fabric, look_at_leases, tiles, "to release the tiles that its kernels popped");
  if (status < 0)
    return status;
  tiles->phase = MFAB_TILES_CLOSED;
  *tiles->closed_verdict = MFAB_OUTCOME_CLOSED;
  for (uint32_t rank = 0; status >= 0 && rank < tiles->view.ranks; rank++)
    if (tiles->carriers[rank].mirror && !fabric->mesh->links[rank].lost)
      status = mfab_tiles_store(tiles, &tiles->carriers[rank].mirror->verdict, tiles->closed_verdict);
  return status < 0 ? status : mfab_stream_drain(fabric->device, tiles->stream);
}

mfab_status_t mfab_tiles_stop_borrowing(mfab_tiles_t *tiles) {
  mfab_device_t *device = tiles->fabric->device;
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(device, &scope);
  return status < 0 ? status : mfab_device_leave(device, &scope, stop_borrowing(tiles));
}
