#include "local/ring/split_rings.h"
#include "local/device/carve.h"
#include "local/error.h"

#include <mailfab/detail/merge.h>

#include <stdlib.h>

enum { NO_PEER = -1 };

/* Where a peer's parts lie in a rank's inbox. An offset of 0 says that there is no such part. */
typedef struct places {
  uint32_t sources[MFAB_WAYS];
  size_t records[MFAB_WAYS];
  size_t credits[MFAB_WAYS];
} places_t;

typedef struct inbox_layout {
  uint32_t ring_count;
  size_t controls;
  size_t own_records;
  size_t bytes;
  places_t peer;
} inbox_layout_t;

static mfab_pbm_view_t whole_geometry(const mfab_split_plan_t *plan, uint64_t records) {
  return mfab_ring_geometry(records, plan->record_bytes, (mfab_ring_shape_t){0});
}

/* Credits come by whole segments, so the ring has one more, and always takes `records` past the last release.
 */
static mfab_pbm_view_t split_geometry(const mfab_split_plan_t *plan, uint64_t records) {
  mfab_pbm_view_t ring = whole_geometry(plan, records);
  uint32_t size = 1U << ring.log_segment;
  ring.capacity += size - 1;
  ring.segments += size > 1;
  ring.slots = ring.segments * size;
  ring.inverse_segments = UINT64_MAX / ring.segments;
  return ring;
}

static size_t slot_bytes(const mfab_pbm_view_t *ring) {
  return (size_t)ring->slots * ring->record_bytes;
}

static size_t row_bytes(const mfab_pbm_view_t *ring, size_t rows) {
  return rows * ring->segments * sizeof(uint64_t);
}

size_t mfab_split_source_bytes(const mfab_pbm_view_t *ring) {
  return slot_bytes(ring) + ring->slots * sizeof(uint64_t) + row_bytes(ring, MFAB_SOURCE_ROWS);
}

size_t mfab_split_credit_bytes(const mfab_pbm_view_t *ring) {
  return sizeof(mfab_ring_credit_t) + row_bytes(ring, 1);
}

static bool are_mapped(const mfab_split_plan_t *plan, int rank, int peer) {
  return plan->sizes[rank].inbox > 0 && plan->sizes[peer].inbox > 0 &&
         plan->is_mapped(plan->context, rank, peer);
}

/* The records of a split ring between mapped ranks, or 0. */
static uint64_t records_between(const mfab_split_plan_t *plan, int way, int from, int to) {
  if (way == MFAB_DIRECT)
    return plan->sizes[to].direct;
  return from != to && plan->sizes[to].listens ? plan->sizes[from].outbox : 0;
}

static places_t place_peer(const mfab_split_plan_t *plan, int rank, int peer, inbox_layout_t *layout) {
  places_t places = {0};
  for (int way = 0; way < MFAB_WAYS; way++) {
    uint64_t arriving = records_between(plan, way, peer, rank);
    uint64_t leaving = records_between(plan, way, rank, peer);
    if (arriving > 0) {
      mfab_pbm_view_t ring = split_geometry(plan, arriving);
      places.sources[way] = layout->ring_count++;
      places.records[way] = mfab_carve_offset(&layout->bytes, mfab_split_source_bytes(&ring));
    }
    if (leaving > 0) {
      mfab_pbm_view_t ring = split_geometry(plan, leaving);
      places.credits[way] = mfab_carve_offset(&layout->bytes, mfab_split_credit_bytes(&ring));
    }
  }
  return places;
}

static inbox_layout_t lay_out_inbox(const mfab_split_plan_t *plan, int rank, int wanted_peer) {
  mfab_pbm_view_t own = whole_geometry(plan, plan->sizes[rank].inbox);
  inbox_layout_t layout = {.ring_count = 1};
  layout.own_records = mfab_carve_offset(&layout.bytes, slot_bytes(&own) + row_bytes(&own, MFAB_RING_SIDES));
  for (int peer = 0; peer < plan->size; peer++) {
    if (!are_mapped(plan, rank, peer))
      continue;
    places_t places = place_peer(plan, rank, peer, &layout);
    if (peer == wanted_peer)
      layout.peer = places;
  }
  mfab_carve_offset(&layout.bytes, MFAB_INBOX_FLAG_BYTES);
  layout.controls = mfab_carve_offset(&layout.bytes, layout.ring_count * sizeof(mfab_ring_control_t));
  return layout;
}

size_t mfab_split_inbox_bytes(const mfab_split_plan_t *plan, int rank) {
  return lay_out_inbox(plan, rank, NO_PEER).bytes;
}

static mfab_status_t create_inbox(mfab_device_t *device, const mfab_split_plan_t *plan, mfab_pbm_t **inbox) {
  inbox_layout_t layout = lay_out_inbox(plan, plan->rank, NO_PEER);
  mfab_pbm_parts_t parts = {.ring = whole_geometry(plan, plan->sizes[plan->rank].inbox),
                            .pop_layout = layout.ring_count > 1 ? MFAB_RING_INBOX : MFAB_RING_WHOLE,
                            .capacity = plan->sizes[plan->rank].inbox,
                            .memory_kind = MFAB_MEMORY_SHAREABLE,
                            .memory_bytes = layout.bytes};
  mfab_status_t status = mfab_memory_alloc(device, parts.memory_kind, layout.bytes, &parts.memory);
  if (status < 0)
    return status;
  parts.ring.control = (mfab_ring_control_t *)((unsigned char *)parts.memory + layout.controls);
  parts.ring.records = (unsigned char *)parts.memory + layout.own_records;
  parts.ring.tallies = (uint64_t *)(parts.ring.records + slot_bytes(&parts.ring));
  return mfab_pbm_assemble(device, &parts, inbox);
}

/* Gives a pushing ring its place in `memory`, or only counts its bytes if that is null. A ring with no slots
 * of its own has no subscriptions either. The list of targets follows the control. */
static void place_sender(mfab_pbm_view_t *ring, bool has_slots, size_t targets, unsigned char *memory,
                         size_t *used) {
  size_t control = mfab_carve_offset(used, sizeof *ring->control + targets * sizeof(mfab_ring_target_t));
  size_t records = mfab_carve_offset(used, has_slots ? slot_bytes(ring) : 0);
  size_t tallies = mfab_carve_offset(used, row_bytes(ring, has_slots ? MFAB_RING_SIDES : 1));
  if (!memory)
    return;
  ring->control = (mfab_ring_control_t *)(memory + control);
  ring->records = has_slots ? memory + records : NULL;
  ring->tallies = (uint64_t *)(memory + tallies);
}

static void place_sink(const mfab_split_plan_t *plan, mfab_split_sink_t *sink, unsigned char *memory,
                       size_t *used) {
  size_t record_bytes = 0;
  size_t credit_bytes = 0;
  for (int peer = 0; peer < plan->size; peer++)
    for (int turn = 0; turn < 2 * MFAB_WAYS && peer != plan->rank && are_mapped(plan, plan->rank, peer);
         turn++) {
      uint64_t records = turn < MFAB_WAYS ? records_between(plan, turn, plan->rank, peer)
                                          : records_between(plan, turn - MFAB_WAYS, peer, plan->rank);
      mfab_pbm_view_t ring = split_geometry(plan, mfab_max(records, 1));
      record_bytes = mfab_max(record_bytes, mfab_split_source_bytes(&ring));
      credit_bytes = mfab_max(credit_bytes, mfab_split_credit_bytes(&ring));
    }
  size_t records = mfab_carve_offset(used, record_bytes);
  size_t credits[MFAB_WAYS + 1];
  for (int i = 0; i <= MFAB_WAYS; i++)
    credits[i] = mfab_carve_offset(used, credit_bytes);
  if (!memory)
    return;
  sink->records = memory + records;
  for (int way = 0; way < MFAB_WAYS; way++)
    sink->gates[way] = (mfab_ring_credit_t *)(memory + credits[way]);
  sink->unread = (mfab_ring_credit_t *)(memory + credits[MFAB_WAYS]);
}

static size_t lay_out_senders(const mfab_split_plan_t *plan, unsigned char *memory, mfab_pbm_view_t *outbox,
                              mfab_split_rings_t *rings) {
  mfab_split_peer_t *peers = rings->peers;
  size_t used = 0;
  size_t targets = 0;
  bool is_heard = false;
  for (int peer = 0; peer < plan->size; peer++) {
    bool mapped = are_mapped(plan, plan->rank, peer);
    bool listens = records_between(plan, MFAB_BROADCAST, plan->rank, peer) > 0;
    uint64_t records = mapped ? plan->sizes[peer].direct : plan->forwarded;
    is_heard |= listens;
    targets += mapped && listens;
    if (records == 0 || plan->sizes[peer].inbox == 0)
      continue;
    peers[peer].direct = (mapped ? split_geometry : whole_geometry)(plan, records);
    peers[peer].direct.layout = MFAB_RING_SENDER;
    place_sender(&peers[peer].direct, !mapped, mapped, memory, &used);
    if (!plan->relinks || !mapped || peer == plan->rank || plan->forwarded == 0)
      continue;
    peers[peer].spare = whole_geometry(plan, plan->forwarded);
    peers[peer].spare.layout = MFAB_RING_SENDER;
    place_sender(&peers[peer].spare, true, 0, memory, &used);
  }
  if (plan->relinks)
    place_sink(plan, &rings->sink, memory, &used);
  *outbox = (targets > 0 ? split_geometry : whole_geometry)(plan, plan->sizes[plan->rank].outbox);
  if (targets > 0 || (is_heard && plan->bells))
    outbox->layout = MFAB_RING_SENDER;
  place_sender(outbox, true, targets, memory, &used);
  return used;
}

static mfab_status_t create_outbox(mfab_device_t *device, const mfab_split_plan_t *plan,
                                   mfab_split_rings_t *rings) {
  mfab_pbm_parts_t parts = {.pop_layout = MFAB_RING_WHOLE, .capacity = plan->sizes[plan->rank].outbox};
  parts.memory_kind = MFAB_MEMORY_DEVICE;
  parts.memory_bytes = lay_out_senders(plan, NULL, &parts.ring, rings);
  mfab_status_t status = mfab_memory_alloc(device, parts.memory_kind, parts.memory_bytes, &parts.memory);
  if (status < 0)
    return status;
  lay_out_senders(plan, parts.memory, &parts.ring, rings);
  return mfab_pbm_assemble(device, &parts, &rings->outbox);
}

mfab_status_t mfab_split_create(mfab_device_t *device, const mfab_split_plan_t *plan,
                                mfab_split_rings_t *rings) {
  const mfab_split_sizes_t *sizes = &plan->sizes[plan->rank];
  mfab_pbm_options_t largest = {
      sizeof largest, mfab_max(mfab_max(sizes->inbox, sizes->outbox), sizes->direct), plan->record_bytes};
  mfab_pbm_options_t chosen;
  *rings = (mfab_split_rings_t){0};
  mfab_status_t status = mfab_pbm_read_options(&chosen, &largest);
  if (status < 0)
    return status;
  rings->peers = calloc((size_t)plan->size, sizeof *rings->peers);
  if (!rings->peers)
    return mfab_fail_memory("the rings to the peers");
  status = create_inbox(device, plan, &rings->inbox);
  return status < 0 ? status : create_outbox(device, plan, rings);
}

static mfab_status_t store_links(mfab_device_t *device, const mfab_pbm_view_t *ring,
                                 const mfab_ring_links_t *links) {
  return device->ops.copy(&ring->control->links, links, sizeof *links, device->setup_stream);
}

static mfab_status_t start_ring(mfab_pbm_t *pbm, const mfab_split_plan_t *plan, mfab_pbm_view_t ring) {
  mfab_ring_change_t start = {.ring = ring, .order = MFAB_RING_START, .position = plan->first_position};
  return mfab_pbm_change(pbm, start, pbm->device->setup_stream);
}

static mfab_status_t start_sender(mfab_pbm_t *outbox, const mfab_split_plan_t *plan,
                                  const mfab_pbm_view_t *ring, const mfab_ring_target_t *targets,
                                  size_t count, int bell) {
  mfab_device_t *device = outbox->device;
  mfab_ring_target_t *list = (mfab_ring_target_t *)(ring->control + 1);
  mfab_ring_links_t links = {
      .fan.count = count, .targets = list, .view = *ring, .bell = plan->bells ? plan->bells + bell : NULL};
  for (size_t i = 0; i < count && i < MFAB_NEAR_TARGETS; i++)
    links.fan.near[i] = targets[i].records;
  mfab_status_t status = store_links(device, ring, &links);
  if (status >= 0 && count > 0)
    status = device->ops.copy(list, targets, count * sizeof *targets, device->setup_stream);
  return status < 0 ? status : start_ring(outbox, plan, *ring);
}

/* Joins this rank's sources to a mapped peer's credits, and describes the peer as a target of each way. */
static mfab_status_t connect_peer(mfab_split_rings_t *rings, const mfab_split_plan_t *plan, int rank,
                                  unsigned char *there, mfab_ring_target_t targets[MFAB_WAYS]) {
  mfab_split_peer_t *peer = &rings->peers[rank];
  unsigned char *here = rings->inbox->memory;
  places_t ours = lay_out_inbox(plan, plan->rank, rank).peer;
  inbox_layout_t theirs = lay_out_inbox(plan, rank, plan->rank);
  mfab_status_t status = MFAB_OK;
  for (int way = 0; status >= 0 && way < MFAB_WAYS; way++) {
    if (ours.credits[way]) {
      peer->credits[way] = (mfab_ring_credit_t *)(here + ours.credits[way]);
      targets[way] = mfab_split_sink_target(rings, way);
    }
    if (ours.credits[way] && there) {
      uint8_t *flags = there + theirs.controls - MFAB_INBOX_FLAG_BYTES;
      targets[way] = (mfab_ring_target_t){there + theirs.peer.records[way], flags + theirs.peer.sources[way],
                                          peer->credits[way]};
    }
    if (!ours.sources[way])
      continue;
    mfab_pbm_view_t *source = &peer->sources[way];
    *source = split_geometry(plan, records_between(plan, way, rank, plan->rank));
    source->layout = MFAB_RING_SOURCE;
    source->control = rings->inbox->ring.control + ours.sources[way];
    source->records = here + ours.records[way];
    source->tallies = mfab_source_row(source, source->records, 0);
    peer->its_credits[way] =
        there ? (mfab_ring_credit_t *)(there + theirs.peer.credits[way]) : rings->sink.unread;
    status = store_links(rings->inbox->device, source,
                         &(mfab_ring_links_t){.view = *source, .credit = peer->its_credits[way]});
  }
  return status;
}

static mfab_status_t start_inbox(mfab_pbm_t *inbox, const mfab_split_plan_t *plan) {
  mfab_ring_links_t links = {.view = inbox->ring,
                             .ring_count = lay_out_inbox(plan, plan->rank, NO_PEER).ring_count};
  mfab_pbm_view_t ring = inbox->ring;
  ring.layout = inbox->pop_layout;
  mfab_status_t status = store_links(inbox->device, &ring, &links);
  return status < 0 ? status : start_ring(inbox, plan, ring);
}

mfab_status_t mfab_split_connect(mfab_split_rings_t *rings, const mfab_split_plan_t *plan,
                                 void *const *inboxes) {
  mfab_ring_target_t *listeners = calloc((size_t)plan->size, sizeof *listeners);
  if (!listeners)
    return mfab_fail_memory("the rings to the peers");
  size_t listener_count = 0;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < plan->size; rank++) {
    const mfab_pbm_view_t *direct = &rings->peers[rank].direct;
    mfab_ring_target_t targets[MFAB_WAYS] = {0};
    if (are_mapped(plan, plan->rank, rank))
      status = connect_peer(rings, plan, rank, inboxes[rank], targets);
    rings->peers[rank].target = (uint32_t)listener_count;
    if (targets[MFAB_BROADCAST].records)
      listeners[listener_count++] = targets[MFAB_BROADCAST];
    rings->peers[rank].direct_slots = targets[MFAB_DIRECT].records;
    if (status >= 0 && direct->layout)
      status = start_sender(rings->outbox, plan, direct, &targets[MFAB_DIRECT], !direct->records, rank);
    if (status >= 0 && rings->peers[rank].spare.layout)
      status = start_sender(rings->outbox, plan, &rings->peers[rank].spare, targets, 0, rank);
  }
  if (status >= 0)
    status = start_sender(rings->outbox, plan, &rings->outbox->ring, listeners, listener_count, plan->size);
  free(listeners);
  return status < 0 ? status : start_inbox(rings->inbox, plan);
}

mfab_status_t mfab_split_open_gate(mfab_device_t *device, mfab_ring_credit_t *credit, mfab_stream_t stream) {
  static const uint64_t open = 1;
  if (credit && mfab_device_is_gpu(device))
    return device->ops.copy(&credit->open, &open, sizeof open, stream);
  if (credit)
    mfab_store_release(&credit->open, open);
  return MFAB_OK;
}
