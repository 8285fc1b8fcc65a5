/* What a fabric's focus mailbox holds of one sender, for that sender's back-pressure. */
#include "local/focus/ftm_holdings.h"
#include "local/focus/ftm_state.h"

mfab_holdings_t mfab_ftm_get_holdings(mfab_ftm_t *ftm, mfab_owner_t owner) {
  pthread_mutex_lock(&ftm->lock);
  mfab_holdings_t holdings = {.depth = ftm->stats.depth, .misses = ftm->misses};
  holdings.watch_unmet = mfab_watches_any_unmet(ftm);
  for (const mfab_entry_t *entry = ftm->entries; entry < ftm->entries + ftm->ever_used; entry++) {
    if (entry->lease == 0 || entry->owner.release != owner.release || entry->owner.context != owner.context)
      continue;
    holdings.leased_tensors += 1 + (entry->bundle ? entry->bundle->part_count : 0);
    holdings.leased_bytes += entry->bytes;
  }
  pthread_mutex_unlock(&ftm->lock);
  return holdings;
}
