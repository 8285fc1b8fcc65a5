/* Lending and borrowing tiles from your own kernels. Header-only: it needs C++17, and no -rdc or link step.
 */
#ifndef MAILFAB_TILES_CUH
#define MAILFAB_TILES_CUH

#include <mailfab/detail/tile_loans.h>

namespace mfab {

/* A view from mfab_fabric_attach_tiles. Each call is by one thread, which may be in divergent code, and any
 * number may call at once. No call waits. Bound any loop that retries: the peer may not be running. */
class tiles {
public:
  /* Copies the view, and touches no memory. */
  MFAB_INLINE explicit tiles(const mfab_tiles_view_t &view) : view_(view) {}

  /* False for a view that is empty or of another layout. Every call then gives MFAB_ERR_STATE. */
  MFAB_INLINE bool attached() const { return view_.layout == MFAB_TILES_LAYOUT; }

  /* Lends a tile of the view's region to `rank`, which may be this one. The borrower sees what this thread
   * wrote before the call, and what it synchronised with. Leave the tile as it is until `slot` is reclaimed.
   *   MFAB_FULL          the slot's last loan has not been reclaimed
   *   MFAB_ERR_ARGUMENT  no such rank or slot, a malformed item, or a tile outside the region
   *   MFAB_ERR_LIMIT     the tile must be copied, and exceeds the fabric's staging_bytes
   *   MFAB_ERR_STATE     the view has no region, or the region has been unregistered
   *   MFAB_ERR_PEER      the rank is lost */
  MFAB_INLINE mfab_status_t try_lend(int rank, uint32_t slot, const mfab_item_t &item) const {
    return attached() ? mfab_loan_begin(&view_, rank, slot, &item) : MFAB_ERR_STATE;
  }

  /* Leases the oldest tile of one lender, or gives MFAB_EMPTY. Lenders take turns. Other threads may read the
   * tile once they have synchronised with this one. */
  MFAB_INLINE mfab_status_t try_pop(mfab_lease_t *lease) const {
    return attached() ? mfab_loan_pop(&view_, lease) : MFAB_ERR_STATE;
  }

  /* Synchronise with every thread that read the tile first. MFAB_LOST says that its lender has died.
   * MFAB_ERR_ARGUMENT changes nothing: the lease is not held, or the insight is out of range. */
  MFAB_INLINE mfab_status_t release(uint64_t lease_id, float insight = MFAB_NO_INSIGHT) const {
    return attached() ? mfab_loan_release(&view_, lease_id, insight) : MFAB_ERR_STATE;
  }

  /* MFAB_OK exactly once for each loan, when it has ended: the slot and the tile are then the caller's again.
   * MFAB_QUEUED while the loan is out, and MFAB_EMPTY for a slot that has none. Either pointer may be null.
   */
  MFAB_INLINE mfab_status_t try_reclaim(uint32_t slot, mfab_outcome_t *outcome = nullptr,
                                        float *insight = nullptr) const {
    return attached() ? mfab_loan_reclaim(&view_, slot, outcome, insight) : MFAB_ERR_STATE;
  }

private:
  mfab_tiles_view_t view_;
};

} // namespace mfab
#endif
