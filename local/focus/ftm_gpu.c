/* The host's side of a focus queue in GPU memory. The queue itself is in <mailfab/detail/ftm.cuh>.
 * The waiting list holds the host's items that have an owner or a block, until their notices come. */
#include "local/clock.h"
#include "local/error.h"
#include "local/focus/ftm_kernels.h"
#include "local/focus/ftm_state.h"
#include "local/ring/pbm_state.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(mfab_ftm_record_t) <= 256, "a descriptor is one record");

typedef struct ring {
  mfab_pbm_t *pbm;
  mfab_ftm_view_t view;
  mfab_ftm_request_t *request;
  uint64_t *notices;     /* by entry, after the request */
  uint64_t *host_leases; /* by slot */
} ring_t;

static mfab_status_t create(mfab_ftm_t *ftm) {
  mfab_device_t *device = ftm->device;
  ring_t *ring = ftm->placement = calloc(1, sizeof *ring);
  if (!ring)
    return mfab_fail_memory("a focus mailbox");
  mfab_pbm_options_t options = {
      .size = sizeof options, .capacity = ftm->options.capacity, .record_bytes = 256};
  mfab_subscription_t *subscription = NULL;
  mfab_ring_shape_t shape = {.first_position = ftm->first_sequence, .single_slot_segments = true};
  mfab_status_t status = mfab_pbm_create_shaped(device, &options, shape, &ring->pbm);
  if (status >= 0)
    status = mfab_ftm_kernels_load();
  if (status >= 0)
    status = mfab_pbm_subscribe(ring->pbm, MFAB_DELIVERY_RELIABLE, &subscription, device->setup_stream);
  if (status >= 0)
    status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, sizeof *ring->view.control,
                               (void **)&ring->view.control);
  if (status >= 0)
    status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED,
                               sizeof *ring->request + ftm->entry_count * sizeof *ring->notices,
                               (void **)&ring->request);
  if (status < 0)
    return status;
  ring->notices = (uint64_t *)(ring->request + 1);
  ring->view.push = ring->pbm->ring;
  ring->view.pop = subscription->ring;
  ring->view.producer_cap = ftm->options.producer_cap;
  ring->host_leases = calloc(ring->view.pop.slots, sizeof *ring->host_leases);
  return ring->host_leases ? MFAB_OK : mfab_fail_memory("a focus mailbox");
}

static mfab_status_t destroy(mfab_ftm_t *ftm) {
  ring_t *ring = ftm->placement;
  if (!ring)
    return MFAB_OK;
  mfab_status_t status = ring->pbm ? mfab_pbm_destroy(ring->pbm) : MFAB_OK;
  status = mfab_first_error(status, mfab_memory_free(ftm->device, MFAB_MEMORY_DEVICE, ring->view.control));
  status = mfab_first_error(status, mfab_memory_free(ftm->device, MFAB_MEMORY_PINNED, ring->request));
  free(ring->host_leases);
  free(ring);
  return status;
}

static mfab_status_t collect(mfab_ftm_t *ftm) {
  const ring_t *ring = ftm->placement;
  for (mfab_entry_t *next, *entry = TAILQ_FIRST(&ftm->waiting); entry; entry = next) {
    next = TAILQ_NEXT(entry, link);
    uint64_t notice = mfab_load_acquire(&ring->notices[entry - ftm->entries]);
    if (notice == 0)
      continue;
    float insight;
    memcpy(&insight, &(uint32_t){(uint32_t)notice}, sizeof insight);
    TAILQ_REMOVE(&ftm->waiting, entry, link);
    mfab_entry_end(ftm, entry, (mfab_outcome_t)((notice >> MFAB_NOTICE_SHIFT) - 1), insight);
  }
  return MFAB_OK;
}

static void next_request(mfab_ftm_request_t *request) {
  __atomic_add_fetch(&request->serial, 1, __ATOMIC_SEQ_CST);
}

/* Waits for the request that was launched. After a timeout it has moved nothing, and never will. */
static mfab_status_t await_request(mfab_device_t *device, mfab_ftm_request_t *request, mfab_stream_t stream) {
  uint64_t serial = request->serial;
  mfab_status_t status = mfab_stream_drain(device, stream);
  if (!mfab_gave_up(status))
    return status;
  next_request(request);
  if (__atomic_load_n(&request->begun, __ATOMIC_SEQ_CST) != serial)
    return status;
  mfab_deadline_t deadline = mfab_deadline_after(device->info.timeout_s);
  for (uint64_t waited_ns = 0; mfab_load_acquire(&request->ended) != serial; mfab_pause(waited_ns))
    if ((waited_ns = mfab_clock_ns() - deadline.start_ns) >= deadline.span_ns)
      return mfab_fail(MFAB_ERR_CUDA, "the GPU stopped within a focus mailbox kernel");
  return request->moved > 0 ? MFAB_OK : status;
}

/* A call that times out after moving some items reports those, since an error would disown them. */
static mfab_status_t conclude(mfab_status_t status, uint32_t moved) {
  return mfab_gave_up(status) && moved > 0 ? MFAB_OK : status;
}

/* Pushes up to a batch, and leaves the number taken in the request. */
static mfab_status_t push_batch(mfab_ftm_t *ftm, const mfab_push_t *push, uint32_t first, uint32_t count) {
  ring_t *ring = ftm->placement;
  mfab_entry_t *entries[MFAB_FTM_BATCH];
  for (uint32_t i = 0; i < count; i++) {
    entries[i] = mfab_entry_begin(ftm, push, first + i);
    uint64_t *notice = &ring->notices[entries[i] - ftm->entries];
    *notice = 0;
    ring->request->leases[i].item = entries[i]->item;
    ring->request->notices[i] = mfab_entry_owes(entries[i]) ? notice : NULL;
  }
  ring->request->moved = 0;
  next_request(ring->request);
  mfab_status_t status =
      mfab_ftm_launch_push(&ring->view, ring->request, count, push->count - first, push->stream);
  if (status >= 0)
    status = await_request(ftm->device, ring->request, push->stream);
  for (uint32_t i = 0; i < count; i++) {
    if (i < ring->request->moved && mfab_entry_owes(entries[i])) {
      TAILQ_INSERT_TAIL(&ftm->waiting, entries[i], link);
      continue;
    }
    entries[i]->owner.release = NULL; /* the push itself reports a refusal */
    mfab_entry_end(ftm, entries[i], MFAB_OUTCOME_REFUSED, MFAB_NO_INSIGHT);
  }
  return status;
}

static mfab_status_t push_items(mfab_ftm_t *ftm, const mfab_push_t *push, uint32_t *pushed) {
  const ring_t *ring = ftm->placement;
  mfab_status_t status = mfab_stream_drain(ftm->device, push->stream);
  for (bool room = true; status >= 0 && room && *pushed < push->count;) {
    uint32_t count = (uint32_t)mfab_min(push->room - *pushed, MFAB_FTM_BATCH);
    status = push_batch(ftm, push, *pushed, count);
    *pushed += (uint32_t)ring->request->moved;
    room = count > 0 && ring->request->moved == count;
  }
  return conclude(status, *pushed);
}

static uint64_t *lease_cell(mfab_ftm_t *ftm, uint64_t id) {
  const ring_t *ring = ftm->placement;
  return &ring->host_leases[id % ring->view.pop.slots];
}

static mfab_status_t pop(mfab_ftm_t *ftm, mfab_lease_t *leases, uint32_t most, uint32_t *popped,
                         mfab_stream_t stream) {
  const ring_t *ring = ftm->placement;
  mfab_status_t status = mfab_stream_drain(ftm->device, stream);
  for (bool more = true; status >= 0 && more && *popped < most;) {
    uint32_t count = (uint32_t)mfab_min(most - *popped, MFAB_FTM_BATCH);
    ring->request->moved = 0;
    next_request(ring->request);
    status = mfab_ftm_launch_pop(&ring->view, ring->request, count, stream);
    if (status >= 0)
      status = await_request(ftm->device, ring->request, stream);
    if (status < 0)
      return conclude(status, *popped);
    for (uint32_t i = 0; i < ring->request->moved; i++) {
      *lease_cell(ftm, ring->request->leases[i].id) = ring->request->leases[i].id;
      leases[(*popped)++] = ring->request->leases[i];
    }
    more = ring->request->moved == count;
  }
  return status < 0 || *popped > 0 ? status : collect(ftm);
}

static mfab_status_t release(mfab_ftm_t *ftm, const mfab_lease_t *leases, uint32_t count,
                             const float *insights, mfab_stream_t stream) {
  const ring_t *ring = ftm->placement;
  mfab_ftm_returns_t returns = {0};
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < count; i++) {
    returns.ids[returns.count] = leases[i].id;
    returns.insights[returns.count++] = insights ? insights[i] : MFAB_NO_INSIGHT;
    if (returns.count == MFAB_FTM_BATCH || i + 1 == count) {
      status = mfab_ftm_launch_release(&ring->view, &returns, stream);
      returns.count = 0;
    }
  }
  return status;
}

static mfab_status_t copy_now(mfab_device_t *device, void *to, const void *from, size_t bytes) {
  mfab_status_t status = device->ops.copy(to, from, bytes, device->setup_stream);
  return status < 0 ? status : mfab_stream_drain(device, device->setup_stream);
}

static mfab_status_t tick(mfab_ftm_t *ftm) {
  const ring_t *ring = ftm->placement;
  ring->request->counters.tick = ftm->tick;
  return copy_now(ftm->device, &ring->view.control->counters.tick, &ring->request->counters.tick,
                  sizeof ftm->tick);
}

static mfab_status_t refresh_stats(mfab_ftm_t *ftm) {
  const ring_t *ring = ftm->placement;
  mfab_ftm_counters_t *counters = &ring->request->counters;
  mfab_status_t status = copy_now(ftm->device, counters, &ring->view.control->counters, sizeof *counters);
  if (status < 0)
    return status;
  /* Running kernels may tear the copy; the totals are built so that they add up all the same. */
  mfab_ftm_stats_t *stats = &ftm->stats;
  stats->released = counters->released;
  stats->expired = counters->expired;
  stats->refused = counters->refused;
  stats->leased = mfab_excess(counters->popped, counters->released);
  stats->depth = mfab_excess(counters->accepted, stats->leased + stats->released + stats->expired);
  stats->offered = stats->refused + stats->depth + stats->leased + stats->released + stats->expired;
  ftm->latency_ns = counters->latency_ns;
  return MFAB_OK;
}

static void close_waiting(mfab_ftm_t *ftm) {
  for (mfab_entry_t *entry; (entry = TAILQ_FIRST(&ftm->waiting));) {
    TAILQ_REMOVE(&ftm->waiting, entry, link);
    mfab_entry_end(ftm, entry, MFAB_OUTCOME_CLOSED, MFAB_NO_INSIGHT);
  }
}

const mfab_placement_ops_t mfab_placement_gpu = {
    .create = create,
    .destroy = destroy,
    .push = push_items,
    .pop = pop,
    .lease_cell = lease_cell,
    .release = release,
    .tick = tick,
    .collect = collect,
    .refresh_stats = refresh_stats,
    .close_waiting = close_waiting,
};

mfab_status_t mfab_ftm_attach(mfab_ftm_t *ftm, uint32_t layout, mfab_ftm_view_t *view) {
  if (!ftm || !view)
    return mfab_fail_null(__func__, ftm ? "the place for the view" : "the mailbox");
  if (ftm->options.placement != MFAB_PLACEMENT_GPU)
    return mfab_fail(MFAB_ERR_STATE, "kernels need a focus mailbox that was made with MFAB_PLACEMENT_GPU");
  if (mfab_check_layout(layout) < 0)
    return MFAB_ERR_ARGUMENT;
  *view = ((const ring_t *)ftm->placement)->view;
  return MFAB_OK;
}
