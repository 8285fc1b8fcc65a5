/* Messages to and from neighbours: the ranks whose memory this one can map. Each direction changes from the
 * carrier to its ring by itself, and a marker, sent last by the carrier, keeps the messages in order across
 * the change. */
#include "local/device/memory.h"
#include "transport/group/group_state.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>
#include <string.h>

/* A long burst of descriptors should leave at once. So few ranks share the space, and many get the least. */
enum { SHARED_RING_BYTES = 2 << 20, LEAST_RING_BYTES = 64 << 10, MOST_RING_BYTES = 512 << 10 };

static uint64_t ring_capacity(const mfab_group_t *group) {
  uint64_t share = 1ULL << mfab_highest_bit(SHARED_RING_BYTES / (uint64_t)group->size);
  return mfab_min(mfab_max(share, LEAST_RING_BYTES), MOST_RING_BYTES);
}

/* Every rank has a place in the file, and only those that are used get pages. */
static uint64_t ring_offset(const mfab_group_t *group, int writer) {
  return (uint64_t)writer * (sizeof(mfab_message_ring_t) + ring_capacity(group));
}

static mfab_ring_end_t end_of(const mfab_group_t *group, void *memory, int writer) {
  return (mfab_ring_end_t){.ring = (mfab_message_ring_t *)((char *)memory + ring_offset(group, writer)),
                           .capacity = ring_capacity(group)};
}

static bool all_are_neighbours(const mfab_group_t *group) {
  for (int peer = 0; peer < group->size; peer++) {
    const mfab_member_t *member = &group->members[peer];
    if (peer != group->rank && !member->lost && !(member->writer.ring && member->reader.ring))
      return false;
  }
  return true;
}

static mfab_status_t hear_marker(void *context, int peer, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  mfab_member_t *member = &group->members[peer];
  (void)body;
  if (bytes != 0 || !group->rings || member->reader.ring || peer == group->rank)
    return mfab_fail_malformed(peer, "it changes to a ring that it cannot have");
  member->reader = end_of(group, group->rings, peer);
  group->readers[group->reader_count++] = peer;
  group->needs_carrier &= !member->linking || !all_are_neighbours(group);
  return MFAB_OK;
}

/* A GPU rank's own device shares only GPU memory. Where host memory cannot be shared, the carrier will do. */
static mfab_status_t make_rings(mfab_group_t *group, mfab_share_t *share) {
  mfab_device_options_t options = {.size = sizeof options, .backend = MFAB_BACKEND_CPU};
  size_t bytes = ring_offset(group, group->size);
  group->readers = calloc((size_t)group->size, sizeof *group->readers);
  if (!group->readers)
    return mfab_fail_memory("the neighbours");
  mfab_status_t status = mfab_device_open(&options, &group->host);
  if (status >= 0)
    status = mfab_memory_alloc(group->host, MFAB_MEMORY_SHAREABLE, bytes, &group->rings);
  if (status >= 0)
    mfab_group_share_rings(group, share);
  return status == MFAB_ERR_SYSTEM ? MFAB_OK : status;
}

static mfab_status_t change_to_ring(mfab_group_t *group, int peer, const mfab_share_t *share) {
  mfab_member_t *member = &group->members[peer];
  if (!group->host || share->offset != 0 || share->allocation_bytes != ring_offset(group, group->size))
    return MFAB_OK;
  mfab_status_t status = mfab_memory_map(group->host, share, &member->mapping);
  if (status != MFAB_OK)
    return status < 0 ? status : MFAB_OK;
  status = mfab_group_send(group, peer, MFAB_MESSAGE_RING, NULL, 0);
  if (status >= 0)
    member->writer = end_of(group, member->mapping, group->rank);
  return status;
}

void mfab_group_share_rings(const mfab_group_t *group, mfab_share_t *share) {
  if (!group->rings ||
      group->host->ops.share(group->host, group->rings, ring_offset(group, group->size), share) < 0)
    *share = (mfab_share_t){0};
}

mfab_status_t mfab_group_meet_neighbour(mfab_group_t *group, int peer, const mfab_share_t *share) {
  mfab_status_t status = change_to_ring(group, peer, share);
  group->needs_carrier = !all_are_neighbours(group);
  return status;
}

/* The last life held the rank's address until it had unmapped the rings. */
mfab_status_t mfab_neighbour_renew(mfab_group_t *group, int peer) {
  mfab_member_t *member = &group->members[peer];
  for (mfab_message_t *message; (message = TAILQ_FIRST(&member->backlog)); group->backlog_count--) {
    TAILQ_REMOVE(&member->backlog, message, link);
    TAILQ_INSERT_HEAD(&group->spare, message, link);
  }
  if (member->inbound)
    TAILQ_INSERT_HEAD(&group->spare, member->inbound, link);
  for (int i = 0; i < group->reader_count; i++)
    if (group->readers[i] == peer)
      group->readers[i] = group->readers[--group->reader_count];
  if (group->rings)
    memset(end_of(group, group->rings, peer).ring, 0, sizeof(mfab_message_ring_t));
  void *mapping = member->mapping;
  member->mapping = NULL;
  member->inbound = NULL;
  member->reader = member->writer = (mfab_ring_end_t){0};
  group->needs_carrier = true;
  return mapping ? mfab_memory_unmap(group->host, mapping) : MFAB_OK;
}

mfab_status_t mfab_group_meet_neighbours(mfab_group_t *group, const bool *near) {
  static const char step[] = "to share its rings";
  bool any = false;
  for (int peer = 0; peer < group->size; peer++)
    any |= near[peer];
  mfab_share_t mine = {0};
  mfab_share_t *all = calloc((size_t)group->size, sizeof *all);
  if (!all)
    return mfab_group_abort(group, mfab_fail_memory("the neighbours"));
  mfab_group_listen(group, MFAB_MESSAGE_RING, hear_marker, group);
  mfab_status_t status = any ? make_rings(group, &mine) : MFAB_OK;
  if (status >= 0)
    status = mfab_group_allgather(group, &mine, sizeof mine, all, step);
  for (int peer = 0; status >= 0 && peer < group->size; peer++)
    if (near[peer] && !group->members[peer].lost)
      status = change_to_ring(group, peer, &all[peer]);
  free(all);
  if (status < 0)
    return mfab_group_abort(group, status);
  status = mfab_group_agree(group, MFAB_OK, step); /* it ends after each peer's marker has come */
  group->needs_carrier = !all_are_neighbours(group);
  return status;
}

mfab_status_t mfab_neighbours_close(mfab_group_t *group) {
  if (!group->host)
    return MFAB_OK;
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; peer < group->size; peer++)
    status = mfab_first_error(status, mfab_memory_unmap(group->host, group->members[peer].mapping));
  status = mfab_first_error(status, mfab_memory_free(group->host, MFAB_MEMORY_SHAREABLE, group->rings));
  return mfab_first_error(status, mfab_device_close(group->host));
}

/* MFAB_OK once the whole message is in the ring, else MFAB_QUEUED. */
static mfab_status_t write_on(mfab_group_t *group, mfab_message_t *message) {
  mfab_member_t *member = &group->members[message->peer];
  if (member->unreachable)
    return MFAB_OK;
  if (!mfab_ring_write_frame(&member->writer, message->header, message->bytes, &message->moved))
    return mfab_fail_malformed(message->peer, "it has read more of its ring than was written");
  return message->moved == mfab_frame_bytes(message->bytes) ? MFAB_OK : MFAB_QUEUED;
}

mfab_status_t mfab_neighbour_post(mfab_group_t *group) {
  mfab_message_t *message = group->draft;
  mfab_messages_t *backlog = &group->members[message->peer].backlog;
  message->moved = 0;
  mfab_status_t status = TAILQ_EMPTY(backlog) ? write_on(group, message) : MFAB_QUEUED;
  if (status != MFAB_QUEUED)
    return status;
  TAILQ_INSERT_TAIL(backlog, message, link);
  group->backlog_count++;
  group->draft = NULL;
  return MFAB_OK;
}

static mfab_status_t write_backlog(mfab_group_t *group, mfab_member_t *member) {
  for (mfab_message_t *message; (message = TAILQ_FIRST(&member->backlog));) {
    uint64_t before = message->moved;
    mfab_status_t status = write_on(group, message);
    group->movements += message->moved > before;
    if (status != MFAB_OK)
      return status < 0 ? status : MFAB_OK;
    TAILQ_REMOVE(&member->backlog, message, link);
    TAILQ_INSERT_HEAD(&group->spare, message, link);
    group->backlog_count--;
  }
  return MFAB_OK;
}

static mfab_status_t begin_message(mfab_group_t *group, int peer) {
  mfab_member_t *member = &group->members[peer];
  uint64_t bytes = 0;
  mfab_ring_read(&member->reader, &bytes, sizeof bytes);
  if (bytes > sizeof(mfab_wire_header_t) + MFAB_MOST_BODY_BYTES)
    return mfab_fail_malformed(peer, "a frame in its ring is too long");
  member->inbound = mfab_message_fit(group, NULL, mfab_frame_bytes(bytes));
  if (!member->inbound)
    return mfab_fail_memory("a message");
  member->inbound->peer = peer;
  member->inbound->bytes = bytes;
  member->inbound->moved = 0;
  return MFAB_OK;
}

/* Messages are copied out before they are checked, so their writer cannot change them afterwards. */
static mfab_status_t read_messages(mfab_group_t *group, int peer) {
  mfab_member_t *member = &group->members[peer];
  mfab_ring_end_t *reader = &member->reader;
  while (reader->position != reader->limit) {
    mfab_status_t status = member->inbound ? MFAB_OK : begin_message(group, peer);
    mfab_message_t *message = member->inbound;
    if (!message)
      return status;
    uint64_t padded = mfab_frame_bytes(message->bytes) - MFAB_FRAME_WORD;
    message->moved +=
        mfab_ring_read(reader, (char *)message->header + message->moved, padded - message->moved);
    if (message->moved < padded)
      break;
    TAILQ_INSERT_TAIL(&group->arriving, message, link);
    member->inbound = NULL;
  }
  mfab_ring_free_read(reader);
  group->movements++;
  return MFAB_OK;
}

static mfab_status_t read_ring(mfab_group_t *group, int peer) {
  mfab_ring_end_t *reader = &group->members[peer].reader;
  bool aborted = mfab_ring_is_aborted(reader);
  if (!mfab_ring_look(reader))
    return mfab_fail_malformed(peer, "it has written more than its ring holds");
  mfab_status_t status = reader->position != reader->limit ? read_messages(group, peer) : MFAB_OK;
  if (status < 0 || !aborted)
    return status;
  return mfab_message_arrive_abort(group, peer, reader->ring->cause, sizeof reader->ring->cause);
}

mfab_status_t mfab_neighbours_progress(mfab_group_t *group) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && group->backlog_count > 0 && peer < group->size; peer++)
    status = write_backlog(group, &group->members[peer]);
  for (int i = 0; status >= 0 && i < group->reader_count; i++)
    if (!group->members[group->readers[i]].unreachable)
      status = read_ring(group, group->readers[i]);
  return status;
}
