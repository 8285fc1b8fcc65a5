/* The kernels' calls on the CPU backend, with a text for each error. */
#include "local/error.h"
#include "local/focus/item.h"

#include <mailfab/detail/tile_loans.h>

static mfab_status_t check_view(const mfab_tiles_view_t *view, const char *function) {
  if (!view)
    return mfab_fail_null(function, "the view");
  if (view->layout != MFAB_TILES_LAYOUT)
    return mfab_fail(MFAB_ERR_STATE, "%s: the view is not from mfab_fabric_attach_tiles", function);
  if (view->on_gpu)
    return mfab_fail(MFAB_ERR_STATE, "%s: on a GPU, call mfab::tiles from a kernel", function);
  return MFAB_OK;
}

static mfab_status_t fail_slot(const mfab_tiles_view_t *view, uint32_t slot) {
  return mfab_fail(MFAB_ERR_ARGUMENT, "there is no slot %u among %u", slot, view->slots);
}

static mfab_status_t explain_refusal(const mfab_tiles_view_t *view, int rank, uint32_t slot,
                                     const mfab_item_t *item, mfab_status_t status) {
  mfab_extent_t extent;
  if (status == MFAB_ERR_PEER)
    return mfab_fail(status, "rank %d is lost", rank);
  if (status == MFAB_ERR_STATE)
    return mfab_fail(status, "the view has no region, or its region has been unregistered");
  if (status == MFAB_ERR_LIMIT)
    return mfab_fail(status, "the tile must be copied to rank %d, and exceeds staging_bytes, which is %llu",
                     rank, (unsigned long long)view->most_carried_bytes);
  if ((uint32_t)rank >= view->ranks)
    return mfab_fail(status, "there is no rank %d among %u", rank, view->ranks);
  if (slot >= view->slots)
    return fail_slot(view, slot);
  if (mfab_item_check_fields(item, &extent) < 0)
    return status;
  return mfab_fail(status, "the tile lies outside the view's region");
}

mfab_status_t mfab_tiles_try_lend(const mfab_tiles_view_t *view, int rank, uint32_t slot,
                                  const mfab_item_t *item) {
  if (!item)
    return mfab_fail_null(__func__, "the item");
  mfab_status_t status = check_view(view, __func__);
  if (status < 0)
    return status;
  status = mfab_loan_begin(view, rank, slot, item);
  return status < 0 ? explain_refusal(view, rank, slot, item, status) : status;
}

mfab_status_t mfab_tiles_try_pop(const mfab_tiles_view_t *view, mfab_lease_t *lease) {
  if (!lease)
    return mfab_fail_null(__func__, "the place for the lease");
  mfab_status_t status = check_view(view, __func__);
  return status < 0 ? status : mfab_loan_pop(view, lease);
}

mfab_status_t mfab_tiles_release(const mfab_tiles_view_t *view, uint64_t lease_id, float insight) {
  mfab_status_t status = check_view(view, __func__);
  if (status < 0)
    return status;
  status = mfab_loan_release(view, lease_id, insight);
  if (status < 0)
    return mfab_fail(status, "the lease is not held, or its insight of %g is not from 0 to 1",
                     (double)insight);
  return status;
}

mfab_status_t mfab_tiles_try_reclaim(const mfab_tiles_view_t *view, uint32_t slot, mfab_outcome_t *outcome,
                                     float *insight) {
  mfab_status_t status = check_view(view, __func__);
  if (status < 0)
    return status;
  return slot < view->slots ? mfab_loan_reclaim(view, slot, outcome, insight) : fail_slot(view, slot);
}
