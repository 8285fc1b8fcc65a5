/* The focus mailbox's public calls: checks and locking, around a placement. */
#include "local/clock.h"
#include "local/error.h"
#include "local/focus/ftm_link.h"
#include "local/focus/ftm_state.h"
#include "local/focus/item.h"

#include <stdlib.h>

enum { DEFAULT_CAPACITY = 1024, SPARE_ENTRIES = 256, SWEEP_EVERY = 64 };

static mfab_status_t lock(mfab_ftm_t *ftm, mfab_scope_t *scope) {
  mfab_status_t status = mfab_device_enter_briefly(ftm->device, scope);
  if (status >= 0)
    pthread_mutex_lock(&ftm->lock);
  return status;
}

/* Unlike mfab_ftm_unlock, it leaves the callbacks that are due for a later call. */
static mfab_status_t unlock_quietly(mfab_ftm_t *ftm, const mfab_scope_t *scope, mfab_status_t status) {
  pthread_mutex_unlock(&ftm->lock);
  return mfab_device_leave(ftm->device, scope, status);
}

static mfab_status_t collect(mfab_ftm_t *ftm) {
  mfab_status_t status = ftm->ops->collect(ftm);
  return status < 0 ? status : mfab_entries_sweep(ftm, true);
}

static mfab_status_t read_options(mfab_device_t *device, mfab_ftm_options_t *options,
                                  const mfab_ftm_options_t *given) {
  if (mfab_options_read(options, sizeof *options, given) < 0)
    return MFAB_ERR_ARGUMENT;
  options->capacity = options->capacity ? options->capacity : DEFAULT_CAPACITY;
  if (options->capacity > MFAB_FTM_MAX_CAPACITY)
    return mfab_fail(MFAB_ERR_LIMIT, "the capacity is %u; a focus mailbox holds at most %u items",
                     options->capacity, MFAB_FTM_MAX_CAPACITY);
  if ((unsigned)options->overflow > MFAB_OVERFLOW_DEMOTE || (unsigned)options->placement > MFAB_PLACEMENT_GPU)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the overflow policy or the placement is unknown");
  if (options->overflow == MFAB_OVERFLOW_DEMOTE && !options->demote_to)
    return mfab_fail(MFAB_ERR_ARGUMENT, "MFAB_OVERFLOW_DEMOTE needs a mailbox in demote_to");
  if (options->placement == MFAB_PLACEMENT_GPU && options->overflow != MFAB_OVERFLOW_REFUSE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a focus mailbox on the GPU can only refuse when it is full");
  if (options->placement == MFAB_PLACEMENT_GPU && options->capacity_bytes > 0)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "a focus mailbox on the GPU counts items only: it has no capacity_bytes");
  if (options->placement == MFAB_PLACEMENT_GPU && !mfab_device_is_gpu(device))
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "MFAB_PLACEMENT_GPU needs the cuda backend");
  return MFAB_OK;
}

static mfab_status_t free_mailbox(mfab_ftm_t *ftm) {
  mfab_status_t status = mfab_first_error(ftm->ops->destroy(ftm), mfab_marks_free(&ftm->marks));
  status = mfab_first_error(status, mfab_watches_close(ftm));
  free(ftm->origins);
  free(ftm->entries);
  free(ftm->found_blocks);
  free(ftm);
  return status;
}

/* Multiples of the golden ratio lie far apart. */
static uint64_t choose_first_sequence(void) {
  static uint64_t mailboxes;
  return __atomic_add_fetch(&mailboxes, 1, __ATOMIC_RELAXED) * 0x9e3779b97f4a7c15U >> 22;
}

static mfab_status_t fill_mailbox(mfab_ftm_t *ftm) {
  ftm->first_sequence = choose_first_sequence();
  TAILQ_INIT(&ftm->free);
  TAILQ_INIT(&ftm->waiting);
  TAILQ_INIT(&ftm->ending);
  TAILQ_INIT(&ftm->due);
  ftm->stats.capacity = ftm->options.capacity;
  ftm->stats.capacity_bytes = ftm->options.capacity_bytes;
  ftm->free_count = ftm->entry_count = 2 * ftm->options.capacity + SPARE_ENTRIES;
  ftm->entries = calloc(ftm->entry_count, sizeof *ftm->entries);
  ftm->found_blocks = calloc(ftm->entry_count, sizeof *ftm->found_blocks);
  if (!ftm->entries || !ftm->found_blocks)
    return mfab_fail_memory("a focus mailbox");
  mfab_scope_t scope;
  mfab_status_t status = mfab_marks_init(&ftm->marks, ftm->device, ftm->entry_count);
  if (status >= 0)
    status = mfab_device_enter(ftm->device, &scope);
  if (status < 0)
    return status;
  return mfab_device_leave(ftm->device, &scope, ftm->ops->create(ftm));
}

mfab_status_t mfab_ftm_create(mfab_device_t *device, const mfab_ftm_options_t *options, mfab_ftm_t **ftm) {
  mfab_ftm_options_t chosen;
  if (!device || !ftm)
    return mfab_fail_null(__func__, device ? "the place for the mailbox" : "the device");
  mfab_status_t status = read_options(device, &chosen, options);
  if (status < 0)
    return status;
  mfab_ftm_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a focus mailbox");
  made->device = device;
  made->options = chosen;
  made->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  made->ops = &mfab_placement_host;
#if MAILFAB_HAS_CUDA
  if (chosen.placement == MFAB_PLACEMENT_GPU)
    made->ops = &mfab_placement_gpu;
#endif
  status = fill_mailbox(made);
  if (status < 0)
    return mfab_first_error(status, free_mailbox(made));
  *ftm = made;
  return MFAB_OK;
}

/* MFAB_OK once every entry is free, else MFAB_QUEUED. */
static mfab_status_t try_empty(mfab_ftm_t *ftm, uint64_t *leased) {
  mfab_scope_t scope;
  mfab_status_t status = lock(ftm, &scope);
  if (status < 0)
    return status;
  status = ftm->ops->refresh_stats(ftm);
  if (status >= 0)
    status = collect(ftm);
  if (status >= 0) {
    *leased = ftm->stats.leased;
    if (*leased == 0)
      ftm->ops->close_waiting(ftm);
    status = *leased == 0 && ftm->free_count == ftm->entry_count ? MFAB_OK : MFAB_QUEUED;
  }
  return mfab_ftm_unlock(ftm, &scope, status);
}

mfab_status_t mfab_ftm_abandon(mfab_ftm_t *ftm) {
  ftm->ops->close_waiting(ftm);
  mfab_entries_abandon(ftm);
  return free_mailbox(ftm);
}

mfab_status_t mfab_ftm_empty(mfab_ftm_t *ftm) {
  mfab_deadline_t deadline = mfab_deadline_after(ftm->device->info.timeout_s);
  uint64_t leased = 0;
  do {
    mfab_status_t status = try_empty(ftm, &leased);
    if (status != MFAB_QUEUED)
      return status;
  } while (mfab_deadline_pause(&deadline));
  mfab_status_t status = mfab_fail_wait(&deadline, "for the focus mailbox to empty");
  return mfab_fail(status, "%s; it stays open, and %llu leases or work on their tensors remain",
                   mfab_last_error(), (unsigned long long)leased);
}

mfab_status_t mfab_ftm_destroy(mfab_ftm_t *ftm) {
  if (!ftm)
    return mfab_fail_null(__func__, "the mailbox");
  mfab_status_t status = mfab_ftm_empty(ftm);
  /* After any other error the GPU runs no more work, so nothing is left to wait for. */
  return mfab_gave_up(status) ? status : mfab_first_error(status, mfab_ftm_abandon(ftm));
}

static mfab_status_t check_push(mfab_ftm_t *ftm, const mfab_push_t *push) {
  mfab_status_t status = mfab_refuse_capture(ftm->device, push->stream, "a focus push");
  for (uint32_t i = 0; status >= 0 && i < push->count; i++) {
    mfab_block_t block = {0};
    status = mfab_item_check_all(ftm->device, &push->items[i], &block);
    if (i < push->room)
      ftm->found_blocks[i] = block;
  }
  return status;
}

static uint32_t room_for(const mfab_ftm_t *ftm, uint32_t count) {
  return count < ftm->free_count ? count : ftm->free_count;
}

static mfab_status_t offer(mfab_ftm_t *ftm, mfab_push_t *push, uint32_t *pushed) {
  mfab_scope_t scope;
  mfab_status_t status = lock(ftm, &scope);
  if (status >= 0 && ftm->free_count < push->count) {
    /* Entries come free only after their callbacks, which run unlocked. */
    status = mfab_ftm_unlock(ftm, &scope, collect(ftm));
    if (status >= 0)
      status = lock(ftm, &scope);
  }
  if (status < 0)
    return status;
  push->room = room_for(ftm, push->count);
  status = check_push(ftm, push);
  if (status >= 0)
    status = ftm->ops->push(ftm, push, pushed);
  return mfab_ftm_unlock(ftm, &scope, status);
}

mfab_status_t mfab_ftm_try_push_bulk(mfab_ftm_t *ftm, const mfab_item_t *items, uint32_t count,
                                     const mfab_owner_t *owner, uint32_t *pushed, mfab_stream_t stream) {
  if (!ftm || !items || !pushed)
    return mfab_fail_null("mfab_ftm_try_push", !ftm ? "the mailbox" : !items ? "the item" : "the count");
  if (count == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the count is 0, which moves nothing", __func__);
  mfab_push_t push = {.items = items, .blocks = ftm->found_blocks, .count = count, .stream = stream};
  push.owner = owner ? *owner : push.owner;
  *pushed = 0;
  mfab_status_t status = offer(ftm, &push, pushed);
  return status < 0 ? status : mfab_refuse_rest(items, count, *pushed, push.owner);
}

mfab_status_t mfab_ftm_try_push(mfab_ftm_t *ftm, const mfab_item_t *item, const mfab_owner_t *owner,
                                mfab_stream_t stream) {
  uint32_t pushed;
  return mfab_ftm_try_push_bulk(ftm, item, 1, owner, &pushed, stream);
}

mfab_status_t mfab_ftm_admit(mfab_ftm_t *ftm, const mfab_item_t *items, uint32_t count, mfab_owner_t owner,
                             uint32_t *taken) {
  mfab_scope_t scope;
  *taken = 0;
  mfab_status_t status = lock(ftm, &scope);
  if (status < 0)
    return status;
  mfab_push_t push = {.items = items, .count = count, .owner = owner, .from_link = true};
  return unlock_quietly(ftm, &scope, mfab_bundles_admit(ftm, &push, taken));
}

static mfab_status_t report_no_match(mfab_ftm_t *ftm, const mfab_match_t *match) {
  if (!mfab_host_queue_await(ftm, match))
    return MFAB_EMPTY;
  return mfab_fail(MFAB_FULL,
                   "no item matches, and none can come: the focus mailbox is full, with %llu other items "
                   "waiting and %llu leased; pop those, or raise its capacity",
                   (unsigned long long)ftm->stats.depth, (unsigned long long)ftm->stats.leased);
}

mfab_status_t mfab_ftm_try_pop_matching(mfab_ftm_t *ftm, const mfab_match_t *match, mfab_lease_t *leases,
                                        uint32_t most, uint32_t *popped, mfab_stream_t stream) {
  bool selects = match && (match->by_tag || match->by_origin);
  if (!ftm || !leases || !popped)
    return mfab_fail_null("mfab_ftm_try_pop", !ftm ? "the mailbox" : !leases ? "the lease" : "the count");
  if (most == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "mfab_ftm_try_pop: the count is 0, which moves nothing");
  if (selects && ftm->options.placement != MFAB_PLACEMENT_HOST)
    return mfab_fail(MFAB_ERR_STATE, "a focus mailbox on the GPU pops in order only, not by tag or origin");
  mfab_scope_t scope;
  *popped = 0;
  mfab_status_t status = lock(ftm, &scope);
  if (status < 0)
    return status;
  status = mfab_refuse_capture(ftm->device, stream, "a focus pop");
  if (status >= 0)
    status = selects ? mfab_host_queue_pop(ftm, match, leases, most, popped, stream)
                     : ftm->ops->pop(ftm, leases, most, popped, stream);
  if (status >= 0 && *popped == 0)
    status = mfab_first_error(MFAB_EMPTY, mfab_entries_sweep(ftm, false));
  if (status == MFAB_EMPTY && selects)
    status = report_no_match(ftm, match);
  return mfab_ftm_unlock(ftm, &scope, status);
}

mfab_status_t mfab_ftm_try_pop_bulk(mfab_ftm_t *ftm, mfab_lease_t *leases, uint32_t most, uint32_t *popped,
                                    mfab_stream_t stream) {
  return mfab_ftm_try_pop_matching(ftm, NULL, leases, most, popped, stream);
}

mfab_status_t mfab_ftm_try_pop(mfab_ftm_t *ftm, mfab_lease_t *lease, mfab_stream_t stream) {
  uint32_t popped;
  return mfab_ftm_try_pop_bulk(ftm, lease, 1, &popped, stream);
}

/* Strikes each lease off as it goes, which also catches one that is listed twice. */
static mfab_status_t strike_leases(mfab_ftm_t *ftm, const mfab_lease_t *leases, uint32_t count,
                                   const float *insights, uint32_t *struck) {
  for (; *struck < count; ++*struck) {
    uint64_t id = leases[*struck].id;
    uint64_t *cell = ftm->ops->lease_cell(ftm, id);
    float insight = insights ? insights[*struck] : MFAB_NO_INSIGHT;
    if (id == 0 || *cell != id)
      return mfab_fail(MFAB_ERR_STATE,
                       "the lease is stale: it was released already, or is not this mailbox's");
    if (insight != MFAB_NO_INSIGHT && !(insight >= 0 && insight <= 1))
      return mfab_fail(MFAB_ERR_ARGUMENT, "the insight is %g; it runs from 0 to 1", insight);
    *cell = 0;
  }
  return MFAB_OK;
}

mfab_status_t mfab_ftm_release_bulk(mfab_ftm_t *ftm, const mfab_lease_t *leases, uint32_t count,
                                    const float *insights, mfab_stream_t stream) {
  if (!ftm || !leases)
    return mfab_fail_null("mfab_ftm_release", ftm ? "the lease" : "the mailbox");
  if (count == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the count is 0, which moves nothing", __func__);
  mfab_scope_t scope;
  uint32_t struck = 0;
  mfab_status_t status = lock(ftm, &scope);
  if (status < 0)
    return status;
  status = mfab_refuse_capture(ftm->device, stream, "a release");
  if (status >= 0)
    status = strike_leases(ftm, leases, count, insights, &struck);
  if (status >= 0)
    status = ftm->ops->release(ftm, leases, count, insights, stream);
  if (status < 0) {
    for (uint32_t i = 0; i < struck; i++)
      *ftm->ops->lease_cell(ftm, leases[i].id) = leases[i].id;
  } else if (ftm->unswept >= SWEEP_EVERY) {
    status = mfab_first_error(status, mfab_entries_sweep(ftm, false));
  }
  return mfab_ftm_unlock(ftm, &scope, status);
}

mfab_status_t mfab_ftm_release(mfab_ftm_t *ftm, const mfab_lease_t *lease, float insight,
                               mfab_stream_t stream) {
  return mfab_ftm_release_bulk(ftm, lease, 1, &insight, stream);
}

mfab_status_t mfab_ftm_tick(mfab_ftm_t *ftm, uint32_t ticks) {
  mfab_scope_t scope;
  mfab_status_t status = ftm ? lock(ftm, &scope) : mfab_fail_null(__func__, "the mailbox");
  if (status < 0)
    return status;
  ftm->tick += ticks;
  return mfab_ftm_unlock(ftm, &scope, ftm->ops->tick(ftm));
}

mfab_status_t mfab_ftm_age(mfab_ftm_t *ftm) {
  mfab_scope_t scope;
  mfab_status_t status = lock(ftm, &scope);
  if (status < 0)
    return status;
  ftm->tick++;
  return unlock_quietly(ftm, &scope, ftm->ops->tick(ftm));
}

mfab_status_t mfab_ftm_progress(mfab_ftm_t *ftm) {
  mfab_scope_t scope;
  mfab_status_t status = ftm ? lock(ftm, &scope) : mfab_fail_null(__func__, "the mailbox");
  return status < 0 ? status : mfab_ftm_unlock(ftm, &scope, collect(ftm));
}

mfab_status_t mfab_ftm_collect(mfab_ftm_t *ftm) {
  mfab_scope_t scope;
  mfab_status_t status = lock(ftm, &scope);
  return status < 0 ? status : unlock_quietly(ftm, &scope, collect(ftm));
}

bool mfab_ftm_owes_callbacks(mfab_ftm_t *ftm) {
  pthread_mutex_lock(&ftm->lock);
  bool owes = !TAILQ_EMPTY(&ftm->due);
  pthread_mutex_unlock(&ftm->lock);
  return owes;
}

mfab_status_t mfab_ftm_close_waiting(mfab_ftm_t *ftm) {
  mfab_scope_t scope;
  mfab_status_t status = lock(ftm, &scope);
  if (status < 0)
    return status;
  ftm->ops->close_waiting(ftm);
  return unlock_quietly(ftm, &scope, MFAB_OK);
}

mfab_status_t mfab_ftm_orphan(mfab_ftm_t *ftm, mfab_owner_t owner) {
  mfab_scope_t scope;
  mfab_status_t status = lock(ftm, &scope);
  if (status < 0)
    return status;
  mfab_host_queue_orphan(ftm, owner);
  return unlock_quietly(ftm, &scope, MFAB_OK);
}

static mfab_status_t write_stats(mfab_ftm_t *ftm, mfab_ftm_stats_t *stats) {
  mfab_status_t status = ftm->ops->refresh_stats(ftm);
  if (status < 0)
    return status;
  ftm->stats.latency_p50_us = mfab_histogram_quantile(&ftm->latency_ns, 0.50) / 1e3;
  ftm->stats.latency_p95_us = mfab_histogram_quantile(&ftm->latency_ns, 0.95) / 1e3;
  ftm->stats.latency_p99_us = mfab_histogram_quantile(&ftm->latency_ns, 0.99) / 1e3;
  ftm->stats.latency_sum_us = mfab_histogram_sum(&ftm->latency_ns) / 1e3;
  return mfab_sized_write(stats, &ftm->stats, sizeof ftm->stats);
}

mfab_status_t mfab_ftm_get_stats(mfab_ftm_t *ftm, mfab_ftm_stats_t *stats) {
  mfab_scope_t scope;
  mfab_status_t status = ftm ? lock(ftm, &scope) : mfab_fail_null(__func__, "the mailbox");
  return status < 0 ? status : mfab_ftm_unlock(ftm, &scope, write_stats(ftm, stats));
}

mfab_status_t mfab_ftm_peek_stats(mfab_ftm_t *ftm, mfab_ftm_stats_t *stats) {
  mfab_scope_t scope;
  mfab_status_t status = lock(ftm, &scope);
  return status < 0 ? status : unlock_quietly(ftm, &scope, write_stats(ftm, stats));
}

uint64_t mfab_ftm_depth(mfab_ftm_t *ftm) {
  pthread_mutex_lock(&ftm->lock);
  uint64_t depth = ftm->stats.depth;
  pthread_mutex_unlock(&ftm->lock);
  return depth;
}

#if !MAILFAB_HAS_CUDA
mfab_status_t mfab_ftm_attach(mfab_ftm_t *ftm, uint32_t layout, mfab_ftm_view_t *view) {
  (void)ftm;
  (void)layout;
  (void)view;
  return mfab_fail(MFAB_ERR_STATE, "kernels need MFAB_PLACEMENT_GPU, and this build has no CUDA");
}
#endif
