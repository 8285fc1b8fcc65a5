#include "tests/local/split_rig.h"

#include <stdlib.h>

static bool is_mapped(const void *context, int rank, int peer) {
  (void)context;
  (void)rank;
  (void)peer;
  return true;
}

static mfab_split_plan_t plan_of(const node_t *node, int rank) {
  return (mfab_split_plan_t){.rank = rank,
                             .size = node->ranks,
                             .record_bytes = node->record_bytes,
                             .first_position = node->first_position,
                             .sizes = node->sizes,
                             .is_mapped = is_mapped};
}

void node_open(node_t *node) {
  void *inboxes[MOST_RANKS];
  mfab_scope_t scope;
  assert_ok(mfab_device_enter(test_device, &scope));
  for (int rank = 0; rank < node->ranks; rank++) {
    mfab_split_plan_t plan = plan_of(node, rank);
    assert_ok(mfab_split_create(test_device, &plan, &node->rings[rank]));
    inboxes[rank] = node->rings[rank].inbox->memory;
  }
  for (int rank = 0; rank < node->ranks; rank++) {
    mfab_split_plan_t plan = plan_of(node, rank);
    assert_ok(mfab_split_connect(&node->rings[rank], &plan, inboxes));
  }
  assert_ok(mfab_device_leave(test_device, &scope, MFAB_OK));
}

node_t node_of_equals(int ranks, uint64_t capacity, uint32_t record_bytes, uint64_t first_position) {
  node_t node = {.ranks = ranks, .record_bytes = record_bytes, .first_position = first_position};
  for (int rank = 0; rank < ranks; rank++)
    node.sizes[rank] = (mfab_split_sizes_t){capacity, capacity, capacity, true};
  node_open(&node);
  return node;
}

void node_close(node_t *node) {
  for (int rank = 0; rank < node->ranks; rank++) {
    assert_ok(mfab_pbm_destroy(node->rings[rank].outbox));
    assert_ok(mfab_pbm_destroy(node->rings[rank].inbox));
    free(node->rings[rank].peers);
  }
}

const mfab_pbm_view_t *node_ring(const node_t *node, route_t route) {
  const mfab_split_rings_t *rings = &node->rings[route.from];
  if (route.to == TO_ALL)
    return &rings->outbox->ring;
  return route.to == TO_OWN_INBOX ? &rings->inbox->ring : &rings->peers[route.to].direct;
}

caller_t caller_open(const node_t *node, uint64_t most_records) {
  caller_t caller = {.node = node,
                     .records = test_alloc(MFAB_MEMORY_PINNED, most_records * node->record_bytes),
                     .moved = test_alloc(MFAB_MEMORY_PINNED, sizeof *caller.moved)};
  assert_ok(mfab_stream_create(test_device, MFAB_STREAM_PERIPHERAL, &caller.stream));
  return caller;
}

void caller_close(caller_t *caller) {
  assert_ok(mfab_stream_destroy(test_device, caller->stream));
  test_free(MFAB_MEMORY_PINNED, caller->records);
  test_free(MFAB_MEMORY_PINNED, caller->moved);
}

/* A ring to one rank is no mailbox, so the backend is called as a mailbox's push would call it. */
static mfab_status_t push_directly(const caller_t *caller, route_t route, size_t payload_bytes,
                                   uint64_t count) {
  mfab_pbm_t *outbox = caller->node->rings[route.from].outbox;
  mfab_transfer_t job = {.ring = *node_ring(caller->node, route),
                         .buffer = caller->records,
                         .payload_bytes = (uint32_t)payload_bytes,
                         .count = count,
                         .moved = caller->moved};
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(test_device, &scope);
  if (status < 0)
    return status;
  return mfab_device_leave(test_device, &scope, outbox->ops->transfer(outbox, &job, caller->stream));
}

mfab_status_t caller_push(const caller_t *caller, route_t route, size_t payload_bytes, uint64_t count) {
  const mfab_split_rings_t *rings = &caller->node->rings[route.from];
  mfab_status_t status =
      route.to < TO_ALL
          ? push_directly(caller, route, payload_bytes, count)
          : mfab_pbm_try_push_bulk(route.to == TO_ALL ? rings->outbox : rings->inbox, caller->records,
                                   payload_bytes, count, caller->moved, caller->stream);
  return status < 0 ? status : mfab_stream_finish(test_device, caller->stream);
}

mfab_status_t caller_pop(const caller_t *caller, mfab_subscription_t *subscription, uint64_t most) {
  mfab_status_t status =
      mfab_pbm_try_pop_bulk(subscription, caller->records, most, caller->moved, caller->stream);
  return status < 0 ? status : mfab_stream_finish(test_device, caller->stream);
}
