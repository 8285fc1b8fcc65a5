/* The focus queue in host memory. Order comes from events, and no kernel is launched. */
#include "local/clock.h"
#include "local/error.h"
#include "local/focus/ftm_state.h"
#include "local/focus/item.h"
#include "local/ring/pbm_state.h"

#include <stdlib.h>

/* A lease's id is its entry's index + 1, under a sequence number that makes a stale one differ. */
enum { INDEX_BITS = 22 };
_Static_assert(3 * MFAB_FTM_MAX_CAPACITY < 1U << INDEX_BITS, "every entry has an index");

typedef struct queue {
  uint64_t sequence;
  uint32_t *held_by; /* by producer, under a cap */
  uint32_t *heap;    /* the waiting entries, the next to shed first, unless the mailbox refuses */
  mfab_pbm_writer_t *demotions;
  uint64_t mortal;     /* waiting entries that have a TTL */
  bool short_of_bytes; /* an item was refused for its size, and none has ended since */
} queue_t;

static mfab_status_t create(mfab_ftm_t *ftm) {
  queue_t *queue = ftm->placement = calloc(1, sizeof *queue);
  if (!queue ||
      (ftm->options.producer_cap && !(queue->held_by = calloc(MFAB_MAX_PRODUCERS, sizeof(uint32_t)))) ||
      (ftm->options.overflow != MFAB_OVERFLOW_REFUSE &&
       !(queue->heap = calloc(ftm->options.capacity, sizeof(uint32_t)))))
    return mfab_fail_memory("a focus mailbox");
  queue->sequence = ftm->first_sequence;
  if (ftm->options.overflow != MFAB_OVERFLOW_DEMOTE)
    return MFAB_OK;
  return mfab_pbm_writer_create(ftm->options.demote_to, 0, &queue->demotions);
}

static mfab_status_t destroy(mfab_ftm_t *ftm) {
  queue_t *queue = ftm->placement;
  if (!queue)
    return MFAB_OK;
  mfab_status_t status = queue->demotions ? mfab_pbm_writer_destroy(queue->demotions) : MFAB_OK;
  free(queue->held_by);
  free(queue->heap);
  free(queue);
  return status;
}

/* Of equal scores, the newest goes first. */
static bool sheds_before(const mfab_entry_t *a, const mfab_entry_t *b) {
  return a->item.score != b->item.score ? a->item.score < b->item.score : a->sequence > b->sequence;
}

static void heap_set(mfab_ftm_t *ftm, uint32_t at, mfab_entry_t *entry) {
  ((queue_t *)ftm->placement)->heap[at] = (uint32_t)(entry - ftm->entries);
  entry->heap_index = at;
}

static mfab_entry_t *heap_at(mfab_ftm_t *ftm, uint32_t at) {
  return &ftm->entries[((queue_t *)ftm->placement)->heap[at]];
}

/* Puts `entry` into the hole at `at`, and moves it up or down to its place. */
static void heap_settle(mfab_ftm_t *ftm, uint32_t at, mfab_entry_t *entry) {
  for (; at > 0 && sheds_before(entry, heap_at(ftm, (at - 1) / 2)); at = (at - 1) / 2)
    heap_set(ftm, at, heap_at(ftm, (at - 1) / 2));
  for (uint32_t child; (child = 2 * at + 1) < ftm->stats.depth; at = child) {
    child += child + 1 < ftm->stats.depth && sheds_before(heap_at(ftm, child + 1), heap_at(ftm, child));
    if (!sheds_before(heap_at(ftm, child), entry))
      break;
    heap_set(ftm, at, heap_at(ftm, child));
  }
  heap_set(ftm, at, entry);
}

static void enqueue(mfab_ftm_t *ftm, mfab_entry_t *entry) {
  queue_t *queue = ftm->placement;
  TAILQ_INSERT_TAIL(&ftm->waiting, entry, link);
  queue->mortal += entry->item.ttl != 0;
  ftm->stats.depth++;
  ftm->stats.waiting_bytes += entry->bytes;
  mfab_watches_count(ftm, &entry->item, 1);
  if (queue->heap)
    heap_settle(ftm, (uint32_t)ftm->stats.depth - 1, entry);
}

static void dequeue(mfab_ftm_t *ftm, mfab_entry_t *entry) {
  queue_t *queue = ftm->placement;
  TAILQ_REMOVE(&ftm->waiting, entry, link);
  queue->mortal -= entry->item.ttl != 0;
  ftm->stats.depth--;
  ftm->stats.waiting_bytes -= entry->bytes;
  mfab_watches_count(ftm, &entry->item, -1);
  if (queue->heap && entry->heap_index < ftm->stats.depth)
    heap_settle(ftm, entry->heap_index, heap_at(ftm, (uint32_t)ftm->stats.depth));
}

static void end(mfab_ftm_t *ftm, mfab_entry_t *entry, mfab_outcome_t outcome, float insight) {
  queue_t *queue = ftm->placement;
  if (queue->held_by)
    queue->held_by[entry->item.producer]--;
  queue->short_of_bytes = false;
  mfab_entry_end(ftm, entry, outcome, insight);
}

static void shed(mfab_ftm_t *ftm, mfab_entry_t *entry) {
  queue_t *queue = ftm->placement;
  const mfab_item_t *item = &entry->item;
  mfab_demoted_t record = {item->tag,      item->round, item->label, item->tile,
                           item->producer, item->score, item->origin};
  bool demoted =
      queue->demotions && mfab_pbm_writer_try_push(queue->demotions, &record, sizeof record) == MFAB_OK;
  ++*(demoted ? &ftm->stats.demoted : &ftm->stats.dropped);
  end(ftm, entry, demoted ? MFAB_OUTCOME_DEMOTED : MFAB_OUTCOME_DROPPED, MFAB_NO_INSIGHT);
}

static mfab_status_t flush_demotions(mfab_ftm_t *ftm) {
  queue_t *queue = ftm->placement;
  if (!queue->demotions || mfab_pbm_writer_pending(queue->demotions) == 0)
    return MFAB_OK;
  return mfab_pbm_writer_flush(queue->demotions, ftm->options.demote_to->device->setup_stream);
}

static bool is_full(const mfab_ftm_t *ftm) {
  return ftm->stats.depth + ftm->stats.leased >= ftm->options.capacity;
}

/* A tensor that is larger than the whole mailbox goes in alone, or it could never pass. */
static bool fits_beside(const mfab_ftm_t *ftm, uint64_t held_bytes, uint64_t bytes) {
  uint64_t capacity = ftm->options.capacity_bytes;
  return capacity == 0 || held_bytes == 0 || bytes <= mfab_excess(capacity, held_bytes);
}

static bool has_room(const mfab_ftm_t *ftm, uint64_t bytes) {
  return !is_full(ftm) && fits_beside(ftm, ftm->stats.waiting_bytes + ftm->stats.leased_bytes, bytes);
}

static uint64_t bytes_of(const mfab_push_t *push, uint32_t index) {
  return push->bundle ? push->bundle->held_bytes : mfab_item_bytes(&push->items[index]);
}

static bool takes(const mfab_ftm_t *ftm, const mfab_push_t *push, uint32_t index) {
  queue_t *queue = ftm->placement;
  const mfab_item_t *item = &push->items[index];
  const mfab_origin_t *origin = push->from_link ? mfab_ftm_origin(ftm, item->origin) : NULL;
  if (queue->held_by && queue->held_by[item->producer] >= ftm->options.producer_cap)
    return false;
  if (queue->heap || has_room(ftm, bytes_of(push, index)) || (origin && origin->wanted))
    return true;
  queue->short_of_bytes |= !is_full(ftm);
  return false;
}

static bool refuses_for_room(const mfab_ftm_t *ftm) {
  const queue_t *queue = ftm->placement;
  return !queue->heap && (is_full(ftm) || queue->short_of_bytes);
}

static void take(mfab_ftm_t *ftm, mfab_entry_t *entry) {
  queue_t *queue = ftm->placement;
  entry->sequence = ++queue->sequence;
  entry->pushed_tick = ftm->tick;
  if (queue->held_by)
    queue->held_by[entry->item.producer]++;
  mfab_origin_t *origin = entry->from_link ? mfab_ftm_origin(ftm, entry->item.origin) : NULL;
  if (origin)
    origin->wanted = false;
  while (queue->heap && !has_room(ftm, entry->bytes)) {
    if (ftm->stats.depth == 0 || !fits_beside(ftm, ftm->stats.leased_bytes, entry->bytes) ||
        sheds_before(entry, heap_at(ftm, 0))) {
      shed(ftm, entry);
      return;
    }
    mfab_entry_t *lowest = heap_at(ftm, 0);
    dequeue(ftm, lowest);
    shed(ftm, lowest);
  }
  enqueue(ftm, entry);
}

static mfab_status_t push_items(mfab_ftm_t *ftm, const mfab_push_t *push, uint32_t *pushed) {
  mfab_mark_t *ready = NULL;
  bool was_refusing = refuses_for_room(ftm);
  if (push->room > 0 && takes(ftm, push, 0) && !push->from_link) {
    mfab_status_t status = mfab_mark_place(&ftm->marks, push->stream, &ready);
    if (status < 0)
      return status;
  }
  uint64_t now_ns = mfab_clock_ns();
  for (; *pushed < push->room && takes(ftm, push, *pushed); ++*pushed) {
    mfab_entry_t *entry = mfab_entry_begin(ftm, push, *pushed);
    entry->mark = mfab_mark_share(ready);
    entry->pushed_ns = now_ns;
    entry->bytes = bytes_of(push, *pushed);
    if (push->bundle)
      mfab_item_unmark(&entry->item);
    take(ftm, entry);
  }
  if (refuses_for_room(ftm) && (!was_refusing || *pushed > 0))
    mfab_watches_alert(ftm);
  mfab_mark_drop(&ftm->marks, ready);
  uint32_t refused = push->from_link ? 0 : push->count - *pushed;
  ftm->stats.refused += refused;
  ftm->stats.offered += *pushed + refused;
  /* An error would tell the owner that nothing was taken. The next collect tries again, and reports it. */
  (void)flush_demotions(ftm);
  return MFAB_OK;
}

/* The first match at or after `entry`, or NULL. */
static mfab_entry_t *find_match(mfab_entry_t *entry, const mfab_match_t *match) {
  while (entry && !mfab_matches(match, &entry->item))
    entry = TAILQ_NEXT(entry, link);
  return entry;
}

mfab_status_t mfab_host_queue_pop(mfab_ftm_t *ftm, const mfab_match_t *match, mfab_lease_t *leases,
                                  uint32_t most, uint32_t *popped, mfab_stream_t stream) {
  mfab_entry_t *next = TAILQ_FIRST(&ftm->waiting);
  const mfab_mark_t *awaited = NULL;
  uint32_t count = 0;
  for (mfab_entry_t *entry = next; count < most && (entry = find_match(entry, match));
       entry = TAILQ_NEXT(entry, link)) {
    if (count++ == 0)
      next = entry;
    if (!entry->mark || entry->mark == awaited || entry->mark->reached)
      continue;
    awaited = entry->mark;
    mfab_status_t status = ftm->device->ops.stream_wait(stream, awaited->event);
    if (status < 0)
      return status;
  }
  uint64_t now_ns = count > 0 ? mfab_clock_ns() : 0;
  for (; *popped < count; ++*popped) {
    mfab_entry_t *entry = find_match(next, match);
    next = TAILQ_NEXT(entry, link);
    dequeue(ftm, entry);
    ftm->stats.leased_bytes += entry->bytes;
    mfab_mark_drop(&ftm->marks, entry->mark);
    entry->mark = NULL;
    entry->lease = entry->sequence << INDEX_BITS | (uint64_t)(entry - ftm->entries + 1);
    leases[*popped] = (mfab_lease_t){entry->item, entry->lease};
    ftm->latency_ns.counts[mfab_histogram_bucket(now_ns - entry->pushed_ns)]++;
  }
  ftm->stats.leased += count;
  mfab_watches_calm(ftm, match);
  return MFAB_OK;
}

static mfab_status_t pop(mfab_ftm_t *ftm, mfab_lease_t *leases, uint32_t most, uint32_t *popped,
                         mfab_stream_t stream) {
  return mfab_host_queue_pop(ftm, &(mfab_match_t){0}, leases, most, popped, stream);
}

/* Without `wanted`, a fast sender would fill the mailbox and lock out the one that the reader waits for. */
bool mfab_host_queue_await(mfab_ftm_t *ftm, const mfab_match_t *match) {
  mfab_origin_t *origin = match->by_origin ? mfab_ftm_origin(ftm, match->origin) : NULL;
  mfab_match_t same_origin = {.by_origin = true, .origin = match->origin};
  ftm->misses += ftm->stats.depth > 0;
  if (origin && !(match->by_tag && find_match(TAILQ_FIRST(&ftm->waiting), &same_origin))) {
    origin->wanted = true;
    return false;
  }
  return ftm->stats.depth > 0 && refuses_for_room(ftm);
}

static mfab_entry_t *entry_of(mfab_ftm_t *ftm, uint64_t id) {
  uint64_t index = (id & ((1U << INDEX_BITS) - 1)) - 1;
  return &ftm->entries[index < ftm->entry_count ? index : 0];
}

const mfab_entry_t *mfab_host_queue_leased(mfab_ftm_t *ftm, uint64_t id) {
  const mfab_entry_t *entry = entry_of(ftm, id);
  return id != 0 && entry->lease == id ? entry : NULL;
}

static uint64_t *lease_cell(mfab_ftm_t *ftm, uint64_t id) {
  return &entry_of(ftm, id)->lease;
}

static mfab_status_t release(mfab_ftm_t *ftm, const mfab_lease_t *leases, uint32_t count,
                             const float *insights, mfab_stream_t stream) {
  mfab_mark_t *read = NULL;
  bool owed = false;
  bool orphaned = false;
  for (uint32_t i = 0; i < count; i++)
    owed |= mfab_entry_owes(entry_of(ftm, leases[i].id));
  mfab_status_t status = owed ? mfab_mark_place(&ftm->marks, stream, &read) : MFAB_OK;
  if (status < 0)
    return status;
  for (uint32_t i = 0; i < count; i++) {
    mfab_entry_t *entry = entry_of(ftm, leases[i].id);
    orphaned |= entry->orphaned;
    ftm->stats.leased_bytes -= entry->bytes;
    entry->mark = mfab_mark_share(read);
    end(ftm, entry, MFAB_OUTCOME_RELEASED, insights ? insights[i] : MFAB_NO_INSIGHT);
  }
  mfab_mark_drop(&ftm->marks, read);
  ftm->stats.leased -= count;
  ftm->stats.released += count;
  return orphaned ? MFAB_LOST : MFAB_OK;
}

static mfab_status_t tick(mfab_ftm_t *ftm) {
  const queue_t *queue = ftm->placement;
  for (mfab_entry_t *next, *entry = TAILQ_FIRST(&ftm->waiting); entry && queue->mortal > 0; entry = next) {
    next = TAILQ_NEXT(entry, link);
    if (entry->item.ttl != 0 && ftm->tick - entry->pushed_tick >= entry->item.ttl) {
      dequeue(ftm, entry);
      ftm->stats.expired++;
      end(ftm, entry, MFAB_OUTCOME_EXPIRED, MFAB_NO_INSIGHT);
    }
  }
  return MFAB_OK;
}

static mfab_status_t refresh_stats(mfab_ftm_t *ftm) {
  (void)ftm; /* each push, pop and release keeps the figures up to date */
  return MFAB_OK;
}

static void close_waiting(mfab_ftm_t *ftm) {
  for (int32_t rank = 0; rank < ftm->origin_count; rank++)
    mfab_bundles_discard(&ftm->origins[rank], MFAB_OUTCOME_CLOSED);
  for (mfab_entry_t *entry; (entry = TAILQ_FIRST(&ftm->waiting));) {
    dequeue(ftm, entry);
    ftm->stats.dropped++;
    end(ftm, entry, MFAB_OUTCOME_CLOSED, MFAB_NO_INSIGHT);
  }
}

void mfab_host_queue_orphan(mfab_ftm_t *ftm, mfab_owner_t owner) {
  mfab_watches_alert(ftm);
  for (mfab_entry_t *entry = ftm->entries; entry < ftm->entries + ftm->ever_used; entry++)
    entry->orphaned |= entry->owner.release == owner.release && entry->owner.context == owner.context;
  for (mfab_entry_t *next, *entry = TAILQ_FIRST(&ftm->waiting); entry; entry = next) {
    next = TAILQ_NEXT(entry, link);
    if (!entry->orphaned)
      continue;
    dequeue(ftm, entry);
    ftm->stats.dropped++;
    end(ftm, entry, MFAB_OUTCOME_LOST, MFAB_NO_INSIGHT);
  }
}

const mfab_placement_ops_t mfab_placement_host = {
    .create = create,
    .destroy = destroy,
    .push = push_items,
    .pop = pop,
    .lease_cell = lease_cell,
    .release = release,
    .tick = tick,
    .collect = flush_demotions,
    .refresh_stats = refresh_stats,
    .close_waiting = close_waiting,
};
