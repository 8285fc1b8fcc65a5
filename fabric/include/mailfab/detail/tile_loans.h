/* The steps of a tile's loan, for host C and for CUDA. Not a stable interface; a change to the memory changes
 * MFAB_TILES_LAYOUT.
 *
 *   At the lender                          At the borrower, for each lender
 *   a word for each slot: its loan         an entry for each slot: the item
 *   a ticket for each borrower             a queue of slot numbers, and its head
 *
 * A lend takes its slot and a ticket, stores the entry, and then the queue's cell for that ticket. A pop
 * moves the head past the cell. A release stores the ending over the lender's word. So every atomic is local,
 * and only plain stores cross a link. A queue has a cell for every slot, and a slot ends only after its pop,
 * so no cell or entry is overwritten early, and a queue needs no credits.
 *
 * Where the borrower cannot read the tile, the loan is carried: the lend stores into its own host's memory,
 * and the borrower's host fills the entry and the cell. The ticket is the same, and so is the order.
 *
 * Orderings, each a release paired with an acquire:
 *   [cell]    the tile and its entry, and the pop or the host that loads the cell;
 *   [ending]  the borrower's loads, and the reclaim or the host that loads the ending. */
#ifndef MAILFAB_DETAIL_TILE_LOANS_H
#define MAILFAB_DETAIL_TILE_LOANS_H

#include <mailfab/detail/tile_check.h>
#include <mailfab/tiles.h>

typedef struct __attribute__((aligned(256))) mfab_tile_entry {
  mfab_item_t item;
  uint64_t lease; /* its id while it is held, else 0 */
  uint64_t cell;  /* in the lender's host memory: what the borrower's queue is to get */
} mfab_tile_entry_t;

/* What a rank keeps for each rank, itself included. One more follows the last, for the pops' turn. */
typedef struct __attribute__((aligned(128))) mfab_tiles_peer {
  uint64_t tickets;    /* see MFAB_TICKET */
  uint64_t *its_queue; /* from this rank. These three are null unless each maps the other */
  mfab_tile_entry_t *its_entries;
  uint64_t *its_loans;
  uint64_t verdict; /* 0, or once the peer has closed or died, the outcome of the loans that it has left */
  uint64_t head;    /* of its queue here */
  uint64_t turned_away; /* its loans are not to be popped */
  uint64_t released;
} mfab_tiles_peer_t;

/* One atomic draws a place in the borrower's queue, in the high half, and for a carried loan one in the
 * host's, in the low half. Whoever draws the last of a lap there takes the lap off, long before a carry. */
#define MFAB_TICKET ((uint64_t)1 << 32)

enum {
  MFAB_LAP = 1 << 16, /* places are counted modulo this */
  MFAB_POP_BATCH = 4, /* lenders whose queues a pop loads at once */

  /* A cell: its place + 1, its slot, and whether a host filled it. */
  MFAB_CELL_SLOT_SHIFT = 16,
  MFAB_CELL_CARRIED = 1 << 30,

  /* A loan's word is 0 while its slot is free. Once it has ended, the high half is the insight. Until then it
   * is the region's id. */
  MFAB_LOAN_IS_OUT = 1,
  MFAB_LOAN_IS_CARRIED = 2,
  MFAB_LOAN_HAS_ENDED = 4,
  MFAB_LOAN_DETAIL_SHIFT = 16, /* the borrower, or the outcome */

  /* A lease's id: the lender, its slot, whether it was carried, and the head after the pop. */
  MFAB_LEASE_SLOT_SHIFT = 11,
  MFAB_LEASE_CARRIED = 1 << 21,
  MFAB_LEASE_HEAD_SHIFT = 22,
};

/* A region's route: its id while it is attached, and then each rank's address of it, or 0 for carried. */
enum { MFAB_ROUTE_ID, MFAB_ROUTE_ADDRESSES };

/* nvcc makes a loop of a plain assignment, in which each load waits for the one before. */
MFAB_INLINE void mfab_item_copy(mfab_item_t *to, const mfab_item_t *from) {
  typedef uint64_t __attribute__((may_alias)) word_t;
  enum { WORDS = sizeof(mfab_item_t) / sizeof(word_t) };
  uint64_t words[WORDS];
  MFAB_UNROLLED
  for (int i = 0; i < WORDS; i++)
    words[i] = ((const word_t *)from)[i];
  MFAB_UNROLLED
  for (int i = 0; i < WORDS; i++)
    ((word_t *)to)[i] = words[i];
}

/* The hint halves the loads and stores of a copy. */
MFAB_INLINE mfab_item_t *mfab_entry_item(mfab_tile_entry_t *entry) {
  return (mfab_item_t *)__builtin_assume_aligned(&entry->item, 16);
}

MFAB_INLINE uint64_t mfab_cell(uint64_t place, uint32_t slot) {
  return (place + 1) % MFAB_LAP | (uint64_t)slot << MFAB_CELL_SLOT_SHIFT;
}

MFAB_INLINE bool mfab_cell_is_at(uint64_t cell, uint64_t place) {
  return (cell ^ (place + 1)) % MFAB_LAP == 0;
}

MFAB_INLINE uint32_t mfab_cell_slot(uint64_t cell) {
  return (uint32_t)(cell >> MFAB_CELL_SLOT_SHIFT) % MFAB_TILES_MAX_SLOTS;
}

/* Where a place lies in a row of queues, one for each rank. */
MFAB_INLINE size_t mfab_cell_index(const mfab_tiles_view_t *view, uint32_t rank, uint64_t place) {
  return (size_t)rank << view->log_depth | (size_t)(place & ((1U << view->log_depth) - 1));
}

MFAB_INLINE size_t mfab_entry_index(const mfab_tiles_view_t *view, uint32_t lender, uint32_t slot) {
  return (size_t)lender * view->slots + slot;
}

MFAB_INLINE uint32_t mfab_loan_detail(uint64_t loan) {
  return (uint32_t)loan >> MFAB_LOAN_DETAIL_SHIFT;
}

MFAB_INLINE uint64_t mfab_loan_ending(uint64_t outcome, float insight) {
  uint32_t bits;
  __builtin_memcpy(&bits, &insight, sizeof bits);
  return (uint64_t)bits << 32 | outcome << MFAB_LOAN_DETAIL_SHIFT | MFAB_LOAN_HAS_ENDED;
}

MFAB_INLINE float mfab_loan_insight(uint64_t ending) {
  uint32_t bits = (uint32_t)(ending >> 32);
  float insight;
  __builtin_memcpy(&insight, &bits, sizeof insight);
  return insight;
}

MFAB_INLINE mfab_status_t mfab_loan_begin(const mfab_tiles_view_t *view, int rank, uint32_t slot,
                                          const mfab_item_t *item) {
  if ((uint32_t)rank >= view->ranks || slot >= view->slots)
    return MFAB_ERR_ARGUMENT;
  if (!view->route)
    return MFAB_ERR_STATE;
  /* None of these loads waits for another, and the checks run while they travel. */
  mfab_tiles_peer_t *peer = &view->peers[rank];
  uint64_t region_id = mfab_load_system(view->route + MFAB_ROUTE_ID);
  uint64_t address = mfab_load_system(view->route + MFAB_ROUTE_ADDRESSES + rank);
  uint64_t verdict = mfab_load_system(&peer->verdict);
  uint64_t *its_queue = peer->its_queue;
  mfab_tile_entry_t *its_entries = peer->its_entries;
  uint64_t bytes;
  if (!mfab_tile_check(item, view->region_start, view->region_bytes, &bytes))
    return MFAB_ERR_ARGUMENT;
  bool carried = address == 0;
  if (region_id != view->region_id)
    return MFAB_ERR_STATE;
  if (verdict == MFAB_OUTCOME_LOST)
    return MFAB_ERR_PEER;
  if (carried && bytes > view->most_carried_bytes)
    return MFAB_ERR_LIMIT;
  uint64_t loan = region_id << 32 | (uint64_t)rank << MFAB_LOAN_DETAIL_SHIFT | MFAB_LOAN_IS_OUT;
  if (!mfab_swap_if(view->loans + slot, 0, carried ? loan | MFAB_LOAN_IS_CARRIED : loan))
    return MFAB_FULL;

  uint64_t tickets = mfab_fetch_add(&peer->tickets, MFAB_TICKET + carried);
  mfab_tile_entry_t *entry = (carried ? view->carried_entries : its_entries) + slot;
  mfab_item_t lent;
  mfab_item_copy(&lent, item);
  if (!carried)
    lent.tensor.data = (unsigned char *)item->tensor.data + (int64_t)(address - view->region_start);
  lent.origin = (int32_t)view->rank;
  lent.owner_tag = 0;
  mfab_item_copy(mfab_entry_item(entry), &lent);
  if (carried) {
    entry->cell = mfab_cell(tickets / MFAB_TICKET, slot) | MFAB_CELL_CARRIED;
    if ((tickets + 1) % MFAB_LAP == 0)
      mfab_add(&peer->tickets, 0 - (uint64_t)MFAB_LAP);
  }
  mfab_fence_system(); /* [cell] */
  uint64_t place = carried ? tickets : tickets / MFAB_TICKET;
  uint64_t *cell = carried ? view->carried_queues + mfab_cell_index(view, (uint32_t)rank, place)
                           : its_queue + mfab_cell_index(view, 0, place);
  mfab_store_after_system_fence(cell, mfab_cell(place, slot));
  return MFAB_OK;
}

/* A cell that was seen at the head of a lender's queue. */
typedef struct mfab_loan_offer {
  uint32_t lender;
  uint64_t head;
  uint64_t cell;
} mfab_loan_offer_t;

/* Takes the offer, unless a rival has. The cell is loaded again only for its ordering, while the swap
 * travels. */
MFAB_INLINE bool mfab_loan_take(const mfab_tiles_view_t *view, mfab_loan_offer_t offer, mfab_lease_t *lease) {
  uint32_t lender = offer.lender;
  uint64_t head = offer.head;
  uint64_t cell = offer.cell;
  bool taken = mfab_swap_if(&view->peers[lender].head, head, head + 1);
  mfab_load_acquire_system(view->queues + mfab_cell_index(view, lender, head)); /* [cell] */
  if (!taken)
    return false;
  uint32_t slot = mfab_cell_slot(cell);
  mfab_tile_entry_t *entry = view->entries + mfab_entry_index(view, lender, slot);
  mfab_item_copy(&lease->item, mfab_entry_item(entry));
  lease->id = (head + 1) << MFAB_LEASE_HEAD_SHIFT | (cell & MFAB_CELL_CARRIED ? MFAB_LEASE_CARRIED : 0U) |
              slot << MFAB_LEASE_SLOT_SHIFT | lender;
  mfab_store(&entry->lease, lease->id);
  mfab_store(&view->peers[view->ranks].head, lender + 1);
  return true;
}

/* Finds the first lender from `turn` on, going round, that has a tile waiting. Looks at MFAB_POP_BATCH of
 * them at once, in an order that does not wait for the turn. The lender is `ranks` for none. */
MFAB_INLINE mfab_loan_offer_t mfab_loan_find(const mfab_tiles_view_t *view) {
  uint64_t turn = mfab_load(&view->peers[view->ranks].head);
  mfab_loan_offer_t found = {view->ranks, 0, 0};
  for (uint32_t first = 0; first < view->ranks; first += MFAB_POP_BATCH) {
    uint32_t lenders[MFAB_POP_BATCH];
    uint64_t heads[MFAB_POP_BATCH];
    uint64_t turned_away[MFAB_POP_BATCH];
    uint64_t cells[MFAB_POP_BATCH];
    MFAB_UNROLLED
    for (uint32_t i = 0; i < MFAB_POP_BATCH; i++) {
      lenders[i] = (uint32_t)mfab_min(first + i, view->ranks - 1);
      heads[i] = mfab_load(&view->peers[lenders[i]].head);
      turned_away[i] = mfab_load_system(&view->peers[lenders[i]].turned_away);
    }
    MFAB_UNROLLED
    for (uint32_t i = 0; i < MFAB_POP_BATCH; i++)
      cells[i] = mfab_load_system(view->queues + mfab_cell_index(view, lenders[i], heads[i]));
    MFAB_UNROLLED
    for (uint32_t i = 0; i < MFAB_POP_BATCH; i++) {
      bool comes_first = found.lender == view->ranks || (found.lender < turn && lenders[i] >= turn);
      if (comes_first && !turned_away[i] && mfab_cell_is_at(cells[i], heads[i])) {
        found.lender = lenders[i];
        found.head = heads[i];
        found.cell = cells[i];
      }
    }
  }
  return found;
}

/* A pop goes round again only when a rival has got a tile, so it waits for no thread. */
MFAB_INLINE mfab_status_t mfab_loan_pop(const mfab_tiles_view_t *view, mfab_lease_t *lease) {
  for (;;) {
    mfab_loan_offer_t offer = mfab_loan_find(view);
    if (offer.lender == view->ranks)
      return MFAB_EMPTY;
    if (mfab_loan_take(view, offer, lease))
      return MFAB_OK;
  }
}

MFAB_INLINE mfab_status_t mfab_loan_release(const mfab_tiles_view_t *view, uint64_t lease_id, float insight) {
  uint32_t lender = (uint32_t)lease_id % MFAB_MAX_RANKS;
  uint32_t slot = (uint32_t)(lease_id >> MFAB_LEASE_SLOT_SHIFT) % MFAB_TILES_MAX_SLOTS;
  bool in_range = insight == MFAB_NO_INSIGHT || (insight >= 0 && insight <= 1);
  if (lease_id == 0 || lender >= view->ranks || slot >= view->slots || !in_range)
    return MFAB_ERR_ARGUMENT;
  mfab_tiles_peer_t *peer = &view->peers[lender];
  size_t index = mfab_entry_index(view, lender, slot);
  bool lost = mfab_load_system(&peer->verdict) == MFAB_OUTCOME_LOST;
  uint64_t *its_loans = peer->its_loans;
  if (!mfab_swap_if(&view->entries[index].lease, lease_id, 0))
    return MFAB_ERR_ARGUMENT;
  uint64_t ending = mfab_loan_ending(MFAB_OUTCOME_RELEASED, insight);
  if (lease_id & MFAB_LEASE_CARRIED)
    mfab_store_release_system(view->carried_endings + index, ending); /* [ending] */
  else if (!lost)
    mfab_store_release_system(its_loans + slot, ending); /* [ending] */
  mfab_fence_system(); /* a close that has counted this release cannot overtake its ending */
  mfab_add_after_release_fence(&peer->released, 1);
  return lost ? MFAB_LOST : MFAB_OK;
}

/* Whether a verdict on the borrower has ended this loan. The host ends a carried loan itself, once no copy
 * reads the tile. */
MFAB_INLINE bool mfab_loan_is_judged(uint64_t loan, uint64_t verdict) {
  return verdict != 0 && !(loan & MFAB_LOAN_IS_CARRIED);
}

MFAB_INLINE mfab_status_t mfab_loan_reclaim(const mfab_tiles_view_t *view, uint32_t slot,
                                            mfab_outcome_t *outcome, float *insight) {
  if (slot >= view->slots)
    return MFAB_ERR_ARGUMENT;
  uint64_t loan = mfab_load_acquire_system(view->loans + slot); /* [ending] */
  uint64_t ending = loan;
  if (loan == 0)
    return MFAB_EMPTY;
  if (loan & MFAB_LOAN_IS_OUT) {
    uint64_t verdict = mfab_load_acquire_system(&view->peers[mfab_loan_detail(loan)].verdict); /* [ending] */
    if (!mfab_loan_is_judged(loan, verdict))
      return MFAB_QUEUED;
    ending = mfab_loan_ending(verdict, MFAB_NO_INSIGHT);
  }
  if (!mfab_swap_if(view->loans + slot, loan, 0)) /* a rival has it, or a release came before the verdict */
    return MFAB_QUEUED;
  if (outcome)
    *outcome = (mfab_outcome_t)mfab_loan_detail(ending);
  if (insight)
    *insight = mfab_loan_insight(ending);
  return MFAB_OK;
}

#endif
