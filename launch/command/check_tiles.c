/* Each rank's kernels lend a tile to every rank, and borrow one from each. A loan's slot is its borrower's
 * rank. */
#include "launch/command/check.h"
#include "launch/command/check_kernels.h"
#include "launch/now.h"

enum { TILE_BYTES = 256, TILE_WORDS = TILE_BYTES / sizeof(uint64_t) };

static link_pattern_t tile_pattern(int lender, int borrower) {
  return (link_pattern_t){(uint32_t)lender, TRAFFIC_KERNEL_TILES, (uint64_t)borrower * TILE_WORDS};
}

static mfab_status_t call_on_host(const mfab_tiles_view_t *view, tile_call_t *call) {
  if (call->verb == TILE_LEND)
    return mfab_tiles_try_lend(view, call->peer, (uint32_t)call->peer, &call->lease.item);
  if (call->verb == TILE_POP)
    return mfab_tiles_try_pop(view, &call->lease);
  if (call->verb == TILE_RELEASE)
    return mfab_tiles_release(view, call->lease.id, MFAB_NO_INSIGHT);
  return mfab_tiles_try_reclaim(view, (uint32_t)call->peer, &call->outcome, NULL);
}

/* `call` is in pinned memory. */
static mfab_status_t make_call(check_t *check, const mfab_tiles_view_t *view, tile_call_t *call,
                               tile_verb_t verb) {
  call->verb = verb;
  if (!check->on_gpu)
    return call_on_host(view, call);
  mfab_status_t status = MFAB_OK;
#if MAILFAB_HAS_CUDA
  status = check_tile_call_by_kernel(*view, call, check->stream);
#endif
  if (status >= 0)
    status = mfab_stream_finish(check->device, check->stream);
  if (status < 0 || call->status >= 0)
    return status < 0 ? status : call->status;
  return mfab_fail(call->status, "a kernel's call on a tile failed with status %d", (int)call->status);
}

static mfab_status_t lend_to_all(check_t *check, const mfab_tiles_view_t *view, tile_call_t *call) {
  mfab_status_t status =
      check_fill(check, check->pooled, (size_t)check->ranks * TILE_BYTES, tile_pattern(check->rank, 0));
  for (call->peer = 0; status >= 0 && call->peer < check->ranks; call->peer++) {
    uint64_t *tile = check->pooled + (size_t)call->peer * TILE_WORDS;
    call->lease.item = (mfab_item_t){.tensor = {tile, {MFAB_DTYPE_UINT, 64, 1}, 1, {TILE_WORDS}, {1}}};
    status = make_call(check, view, call, TILE_LEND);
  }
  return status;
}

static mfab_status_t read_and_release(check_t *check, const mfab_tiles_view_t *view, tile_call_t *call) {
  int lender = call->lease.item.origin;
  if (lender < 0 || lender >= check->ranks)
    return mfab_fail(MFAB_ERR_STATE, "a lent tile names rank %d as its lender", lender);
  mfab_status_t status =
      check_compare(check, call->lease.item.tensor.data, TILE_BYTES, tile_pattern(lender, check->rank));
  if (status >= 0)
    status = check_settle(check, lender, TRAFFIC_KERNEL_TILES, TILE_BYTES);
  return status < 0 ? status : make_call(check, view, call, TILE_RELEASE);
}

static mfab_status_t borrow_from_all(check_t *check, const mfab_tiles_view_t *view, tile_call_t *call) {
  mfab_status_t status = MFAB_OK;
  for (int lender = 0; lender < check->ranks; lender++) {
    for (double since_s = now_s();
         status >= 0 && check->findings[lender].checked[TRAFFIC_KERNEL_TILES] == 0;) {
      status = make_call(check, view, call, TILE_POP);
      if (status >= 0)
        status = status == MFAB_OK ? read_and_release(check, view, call)
                                   : check_pause(check, since_s, lender, "a lent tile");
    }
  }
  return status;
}

static mfab_status_t reclaim(check_t *check, const mfab_tiles_view_t *view, tile_call_t *call) {
  for (double since_s = now_s();;) {
    mfab_status_t status = make_call(check, view, call, TILE_RECLAIM);
    if (status == MFAB_OK && call->outcome != MFAB_OUTCOME_RELEASED)
      return mfab_fail(MFAB_ERR_STATE, "rank %d never read the tile that rank %d lent it", call->peer,
                       check->rank);
    if (status <= MFAB_OK)
      return status;
    status = check_pause(check, since_s, call->peer, "a tile's release");
    if (status < 0)
      return status;
  }
}

mfab_status_t check_tiles(check_t *check) {
  _Static_assert(sizeof(tile_call_t) <= (size_t)CHECK_RUN_RECORDS * CHECK_RECORD_BYTES,
                 "the call fits the buffer");
  tile_call_t *call = (void *)check->received;
  mfab_tiles_view_t view;
  mfab_status_t status = mfab_fabric_open_tiles(check->fabric, (uint32_t)check->ranks);
  if (status >= 0)
    status = mfab_fabric_attach_tiles(check->fabric, check->pooled, MFAB_TILES_LAYOUT, &view);
  if (status >= 0)
    status = lend_to_all(check, &view, call);
  if (status >= 0)
    status = borrow_from_all(check, &view, call);
  for (call->peer = 0; status >= 0 && call->peer < check->ranks; call->peer++)
    status = reclaim(check, &view, call);
  return status < 0 ? status : check_barrier(check);
}
