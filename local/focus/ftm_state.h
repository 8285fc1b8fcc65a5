/* The inside of a focus mailbox. ftm.c checks, locks and calls owners back; a placement keeps the queue. */
#ifndef MFAB_LOCAL_FTM_STATE_H
#define MFAB_LOCAL_FTM_STATE_H

#include "local/device/marks.h"
#include "local/device/pool_holds.h"
#include "local/focus/borrowed.h"
#include "local/focus/bundle.h"

#include <mailfab/detail/histogram.h>
#include <mailfab/ftm.h>

#include <sys/queue.h>

/* What is owed to an item's owner, from the push until the callback. */
typedef struct mfab_entry {
  TAILQ_ENTRY(mfab_entry) link;
  mfab_item_t item;
  mfab_owner_t owner;
  mfab_block_t block;
  mfab_forward_t forward;
  mfab_bundle_t *bundle; /* of a message, else NULL */
  uint64_t bytes;
  mfab_mark_t *mark; /* while waiting, the producer's work; once ended, the work that still needs it */
  mfab_outcome_t outcome;
  float insight;
  uint64_t lease; /* its id while it is leased, else 0 */
  uint64_t sequence;
  uint64_t pushed_ns;
  uint64_t pushed_tick;
  uint32_t heap_index;
  bool from_link;
  bool orphaned; /* its sender has died */
} mfab_entry_t;

typedef TAILQ_HEAD(mfab_entries, mfab_entry) mfab_entries_t;

typedef struct mfab_push {
  const mfab_item_t *items;
  const mfab_block_t *blocks; /* for the first `room` items; NULL for memory that a link brought */
  uint32_t count;
  uint32_t room; /* no more than these can be taken */
  mfab_owner_t owner;
  bool from_link; /* the tensors are ready, and what is not taken will be offered again */
  mfab_stream_t stream;
  mfab_bundle_t *bundle; /* for a push of one message, whose entry takes it over */
} mfab_push_t;

/* What a fabric's mailbox keeps for each rank. */
typedef struct mfab_origin {
  STAILQ_HEAD(, mfab_bundle) bundles; /* whose messages are not yet in the queue, oldest first */
  mfab_owner_t owner;                 /* of the parts that are set aside in the first */
  bool wanted;                        /* a reader waits for this rank, which has no item in the queue */
} mfab_origin_t;

typedef LIST_HEAD(mfab_watches, mfab_watch) mfab_watches_t;

/* Each operation runs with the lock held, within the device's scope. */
typedef struct mfab_placement_ops {
  mfab_status_t (*create)(mfab_ftm_t *ftm);
  mfab_status_t (*destroy)(mfab_ftm_t *ftm);
  mfab_status_t (*push)(mfab_ftm_t *ftm, const mfab_push_t *push, uint32_t *pushed);
  mfab_status_t (*pop)(mfab_ftm_t *ftm, mfab_lease_t *leases, uint32_t most, uint32_t *popped,
                       mfab_stream_t stream);
  /* Where the id of a lease that the host holds is kept. Any id gives a place that may be read. */
  uint64_t *(*lease_cell)(mfab_ftm_t *ftm, uint64_t id);
  mfab_status_t (*release)(mfab_ftm_t *ftm, const mfab_lease_t *leases, uint32_t count, const float *insights,
                           mfab_stream_t stream);
  mfab_status_t (*tick)(mfab_ftm_t *ftm);
  /* Ends what has ended elsewhere. */
  mfab_status_t (*collect)(mfab_ftm_t *ftm);
  mfab_status_t (*refresh_stats)(mfab_ftm_t *ftm);
  void (*close_waiting)(mfab_ftm_t *ftm);
} mfab_placement_ops_t;

extern const mfab_placement_ops_t mfab_placement_host;
extern const mfab_placement_ops_t mfab_placement_gpu;

void mfab_host_queue_orphan(mfab_ftm_t *ftm, mfab_owner_t owner);
mfab_status_t mfab_host_queue_pop(mfab_ftm_t *ftm, const mfab_match_t *match, mfab_lease_t *leases,
                                  uint32_t most, uint32_t *popped, mfab_stream_t stream);
/* The entry of a lease that is out, or NULL. */
const mfab_entry_t *mfab_host_queue_leased(mfab_ftm_t *ftm, uint64_t id);
/* For a reader that has found no match: asks for its origin's next item. True if other items bar the way. */
bool mfab_host_queue_await(mfab_ftm_t *ftm, const mfab_match_t *match);

struct mfab_ftm {
  mfab_device_t *device;
  mfab_ftm_options_t options;
  const mfab_placement_ops_t *ops;
  void *placement;
  pthread_mutex_t lock;
  mfab_marks_t marks;

  /* There are more entries than slots, since an ended item keeps its entry until its callback. */
  mfab_entry_t *entries;
  uint32_t entry_count;
  uint32_t ever_used; /* the others are free, in no list, and their memory is untouched */
  uint32_t free_count;
  mfab_entries_t free;
  mfab_entries_t waiting;
  mfab_entries_t ending; /* until their marks are reached */
  mfab_entries_t due;
  mfab_block_t *found_blocks; /* scratch for one push */
  uint32_t unswept;           /* entries that began ending since the last sweep */

  uint64_t first_sequence; /* differs between mailboxes, so that each refuses the others' leases */
  uint64_t tick;
  mfab_ftm_stats_t stats;
  mfab_histogram_t latency_ns;

  mfab_origin_t *origins; /* NULL unless the mailbox is a fabric's */
  int32_t origin_count;
  uint64_t misses; /* times that a reader found no match while other items waited */
  mfab_watches_t watches;
  bool stopped; /* its fabric has failed */
};

/* Takes a free entry for item `index` of a push. */
mfab_entry_t *mfab_entry_begin(mfab_ftm_t *ftm, const mfab_push_t *push, uint32_t index);
/* The entry is in no list. Its owner hears once its mark is reached. */
void mfab_entry_end(mfab_ftm_t *ftm, mfab_entry_t *entry, mfab_outcome_t outcome, float insight);
/* Makes the ending entries whose marks are reached due. Unless `thorough`, it stops at a busy one. */
mfab_status_t mfab_entries_sweep(mfab_ftm_t *ftm, bool thorough);
/* Ends the leased entries too, and runs every callback. Nobody else is using the mailbox. */
void mfab_entries_abandon(mfab_ftm_t *ftm);
/* Unlocks the mailbox, leaves the scope, and runs the callbacks that are due. Passes `status` on. */
mfab_status_t mfab_ftm_unlock(mfab_ftm_t *ftm, const mfab_scope_t *scope, mfab_status_t status);

/* ftm_messages.c. Pushes what a link brought: sets the parts of messages aside, and queues all else. */
mfab_status_t mfab_bundles_admit(mfab_ftm_t *ftm, const mfab_push_t *push, uint32_t *taken);
/* Ends the messages from `origin` that are not yet in the queue. */
void mfab_bundles_discard(mfab_origin_t *origin, mfab_outcome_t outcome);
/* Tells the owner of each part, and frees the bundle. */
void mfab_bundle_end(mfab_bundle_t *bundle, mfab_owner_t owner, mfab_outcome_t outcome);

/* ftm_watch.c. `change` is 1 for an item that joins the queue, and -1 for one that leaves it. */
void mfab_watches_count(mfab_ftm_t *ftm, const mfab_item_t *item, int change);
/* Makes every descriptor readable, until its reader pops. */
void mfab_watches_alert(mfab_ftm_t *ftm);
/* A reader has popped with this match. */
void mfab_watches_calm(mfab_ftm_t *ftm, const mfab_match_t *match);
bool mfab_watches_any_unmet(const mfab_ftm_t *ftm);
mfab_status_t mfab_watches_close(mfab_ftm_t *ftm);

static inline bool mfab_matches(const mfab_match_t *match, const mfab_item_t *item) {
  return (!match->by_tag || item->tag == match->tag) && (!match->by_origin || item->origin == match->origin);
}

/* NULL if the mailbox is no fabric's, or that has no such rank. */
static inline mfab_origin_t *mfab_ftm_origin(const mfab_ftm_t *ftm, int32_t rank) {
  return rank >= 0 && rank < ftm->origin_count ? &ftm->origins[rank] : NULL;
}

static inline bool mfab_entry_owes(const mfab_entry_t *entry) {
  return entry->owner.release || entry->block.pool || entry->forward.borrowed;
}

#endif
