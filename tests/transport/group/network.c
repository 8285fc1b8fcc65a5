#include "tests/transport/group/network.h"

#include <stdlib.h>

enum { JOB = 7, MOST_DEAD = 8 };
/* Some of the other messages take longer than a whole allgather. */
enum { STRAGGLER_FACTOR = 30 };

typedef struct packet {
  STAILQ_ENTRY(packet) link;
  int from;
  uint64_t due;
  size_t bytes;
  mfab_wire_header_t header[];
} packet_t;

typedef STAILQ_HEAD(packets, packet) packets_t;

network_t network;
static packets_t *on_the_way; /* by receiver */
static uint32_t *last_due;    /* by sender and receiver */
static int dead[MOST_DEAD];
static int dead_count;

uint32_t network_random(uint32_t count) {
  return (uint32_t)(test_random(&network.chance) % count);
}

void network_kill(int rank) {
  ck_assert_int_lt(dead_count, MOST_DEAD);
  dead[dead_count++] = rank;
  network.nodes[rank].died = network.tick;
  for (int peer = 0; peer < network.ranks; peer++) {
    uint64_t cut = network.tick + network_random(2 * network.most_delay);
    for (packet_t *packet = STAILQ_FIRST(&on_the_way[peer]); packet; packet = STAILQ_NEXT(packet, link))
      if (packet->from == rank && packet->due > cut)
        packet->due = UINT64_MAX;
  }
}

static mfab_status_t send_load(mfab_group_t *group, int peer, mfab_load_t load, const void *from,
                               size_t bytes, mfab_transfer_t *transfer) {
  (void)load;
  node_t *node = &network.nodes[group->rank];
  bool counts = ((const mfab_wire_header_t *)from)->kind == MFAB_MESSAGE_GATHER;
  *transfer = (mfab_transfer_t){0};
  if (counts && ++node->sent == node->dies_at && !node->died)
    network_kill(group->rank);
  if (node->died || peer == network.ranks)
    return MFAB_OK;
  packet_t *packet = malloc(sizeof *packet + bytes);
  if (!packet)
    return mfab_fail_memory("a packet");
  uint32_t *due = &last_due[(size_t)group->rank * (size_t)network.ranks + (size_t)peer];
  uint32_t most_delay = network.most_delay * (counts || network_random(8) ? 1 : STRAGGLER_FACTOR);
  uint32_t soonest = (uint32_t)network.tick + 1 + network_random(most_delay);
  *due = soonest > *due ? soonest : *due;
  *packet = (packet_t){.from = group->rank, .due = *due, .bytes = bytes};
  memcpy(packet->header, from, bytes);
  STAILQ_INSERT_TAIL(&on_the_way[peer], packet, link);
  network.nodes[peer].received += counts ? bytes : 0;
  return MFAB_OK;
}

static mfab_status_t poll_packets(mfab_group_t *group) {
  packets_t *packets = &on_the_way[group->rank];
  packets_t later = STAILQ_HEAD_INITIALIZER(later);
  for (packet_t *packet; (packet = STAILQ_FIRST(packets));) {
    STAILQ_REMOVE_HEAD(packets, link);
    if (packet->due > network.tick) {
      STAILQ_INSERT_TAIL(&later, packet, link);
      continue;
    }
    mfab_message_t *message = mfab_message_arrive(group, packet->from, packet->bytes);
    if (message)
      memcpy(message->header, packet->header, packet->bytes);
    free(packet);
    if (!message)
      return mfab_fail_memory("a message");
  }
  STAILQ_CONCAT(packets, &later);
  return MFAB_OK;
}

static bool notices(void) {
  return network_random(4 * network.most_delay) == 0;
}

static mfab_status_t find_deaths(mfab_group_t *group) {
  for (int i = 0; i < dead_count; i++)
    group->members[dead[i]].unreachable |= dead[i] != group->rank && notices();
  return dead_count > 0 ? MFAB_OK : MFAB_EMPTY;
}

static mfab_status_t evict(mfab_group_t *group) {
  for (int i = 0; i < dead_count; i++)
    if (dead[i] != group->rank && notices())
      mfab_view_remove(group, dead[i], MFAB_RANK_EVICTED);
  return mfab_view_commit(group);
}

void network_let_guest_in(int rank) {
  mfab_group_t *group = network.nodes[rank].group;
  mfab_view_add(group, network.ranks, UINT32_MAX);
  assert_ok(mfab_view_commit(group));
}

static void welcome(mfab_group_t *group, int rank) {
  (void)group;
  (void)rank;
}

static mfab_status_t close_carrier(mfab_group_t *group) {
  (void)group;
  return MFAB_OK;
}

static mfab_status_t take_note(void *context, int rank) {
  (void)context;
  (void)rank;
  return MFAB_OK;
}

static mfab_group_t *open_group(int rank, bool heals) {
  static const mfab_carrier_t carrier = {.send = send_load,
                                         .find_deaths = find_deaths,
                                         .poll = poll_packets,
                                         .close = close_carrier,
                                         .tend = evict,
                                         .welcome = welcome};
  mfab_group_t *group = NULL;
  assert_ok(mfab_group_open(NULL, NULL, 1, &group));
  free(group->members);
  group->rank = rank;
  group->size = network.ranks + heals;
  group->carrier = &carrier;
  group->needs_carrier = group->tolerates_loss = true;
  assert_ok(mfab_group_make_members(group));
  mfab_group_on_loss(group, take_note, NULL);
  mfab_group_on_arrival(group, take_note);
  if (!heals)
    return group;
  assert_ok(mfab_view_open(group, (uint64_t)rank + 1));
  for (int peer = 0; peer < network.ranks; peer++)
    mfab_view_list_founder(group, peer, (uint64_t)peer + 1);
  mfab_view_found(group, JOB);
  return group;
}

void network_open(int ranks, bool heals, uint64_t seed, uint32_t most_delay) {
  network = (network_t){ranks, 1, seed, most_delay, calloc((size_t)ranks, sizeof *network.nodes)};
  on_the_way = calloc((size_t)ranks, sizeof *on_the_way);
  last_due = calloc((size_t)ranks * (size_t)ranks, sizeof *last_due);
  dead_count = 0;
  ck_assert(network.nodes && on_the_way && last_due);
  for (int rank = 0; rank < ranks; rank++) {
    STAILQ_INIT(&on_the_way[rank]);
    network.nodes[rank].group = open_group(rank, heals);
  }
}

void network_close(void) {
  for (int rank = 0; rank < network.ranks; rank++) {
    mfab_group_t *group = network.nodes[rank].group;
    mfab_group_stop(group, MFAB_ERR_STATE); /* or its close would make progress */
    assert_ok(mfab_group_close(group));
    for (packet_t *next, *packet = STAILQ_FIRST(&on_the_way[rank]); packet; packet = next) {
      next = STAILQ_NEXT(packet, link);
      free(packet);
    }
  }
  free(network.nodes);
  free(on_the_way);
  free(last_due);
}
