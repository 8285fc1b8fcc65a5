/* Opening a group, and its messages. */
#include "transport/group/background.h"
#include "transport/group/group_state.h"
#include "transport/group/launcher.h"
#include "transport/group/mpi_runtime.h"

#include <mailfab/link.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROBE_EVERY_NS = 1000000 };

static bool may_call_carrier(const mfab_group_t *group) {
  return group->carrier && !(group->bars_threads && mfab_in_background());
}

bool mfab_group_allows_background(const mfab_group_t *group) {
  return !group->bars_threads || !group->needs_carrier;
}

bool mfab_group_uses_mpi(const mfab_group_t *group) {
  return group->uses_mpi;
}

/* A message to or from a dead rank counts as done, though MPI may never let go of its buffer. */
static mfab_status_t test(mfab_group_t *group, mfab_message_t *message) {
  mfab_transfer_t *transfer = &message->transfer;
  mfab_status_t status = MFAB_OK;
  if (transfer->pending && may_call_carrier(group))
    status = group->carrier->test(group, message->peer, transfer);
  if (transfer->pending && group->members[message->peer].unreachable) {
    message->header = NULL;
    transfer->pending = false;
  }
  return status;
}

static void free_messages(mfab_group_t *group, mfab_messages_t *list) {
  for (mfab_message_t *next, *message = TAILQ_FIRST(list); message; message = next) {
    next = TAILQ_NEXT(message, link);
    if (test(group, message) >= 0 && !message->transfer.pending) /* as it may be after a failure */
      free(message->header);
    free(message);
  }
}

static void free_member(mfab_group_t *group, mfab_member_t *member) {
  if (member->inbound)
    TAILQ_INSERT_HEAD(&member->backlog, member->inbound, link);
  free_messages(group, &member->backlog);
  free(member->assembly);
}

static void free_group(mfab_group_t *group) {
  if (group->draft)
    TAILQ_INSERT_HEAD(&group->spare, group->draft, link);
  free_messages(group, &group->sending);
  free_messages(group, &group->arriving);
  free_messages(group, &group->spare);
  for (int rank = 0; group->members && rank < group->size; rank++)
    free_member(group, &group->members[rank]);
  mfab_allgather_free(group);
  free(group->members);
  free(group->readers);
  free(group->view);
  free(group->next_view);
  free(group->last_view);
  mfab_fifo_free(&group->changes);
  free(group);
}

mfab_status_t mfab_group_stop(mfab_group_t *group, mfab_status_t status) {
  group->failure = status < 0 ? status : MFAB_ERR_STATE;
  (void)snprintf(group->failure_text, sizeof group->failure_text, "%s", mfab_last_error());
  return group->failure;
}

static mfab_status_t hear_abort(void *context, int peer, const void *body, size_t bytes) {
  int length = bytes < MFAB_ERROR_TEXT_BYTES ? (int)bytes : MFAB_ERROR_TEXT_BYTES;
  return mfab_group_stop(context,
                         mfab_fail(MFAB_ERR_PEER, "rank %d failed: %.*s", peer, length, (const char *)body));
}

mfab_status_t mfab_group_make_members(mfab_group_t *group) {
  group->members = calloc((size_t)group->size, sizeof *group->members);
  if (!group->members)
    return mfab_fail_memory("a group");
  for (int rank = 0; rank < group->size; rank++) {
    group->members[rank] = (mfab_member_t){.enrolled = true, .state = MFAB_MEMBER_ADMITTED};
    TAILQ_INIT(&group->members[rank].backlog);
  }
  return MFAB_OK;
}

static mfab_status_t join(mfab_group_t *group, const void *comm, const mfab_group_options_t *options) {
  if (comm && options)
    return mfab_fail(MFAB_ERR_ARGUMENT, "give a fabric a communicator or a group, but not both");
  if (comm)
    return mfab_mpi_join(group, comm);
  if (options)
    return mfab_zmq_join(group, options);
  mfab_launched_group_t launched;
  mfab_status_t status = mfab_launched_group(&launched);
  if (status != MFAB_EMPTY)
    return status < 0 ? status : mfab_zmq_join(group, &launched.options);
  return mfab_launcher_ranks() > 1 ? mfab_mpi_join(group, NULL) : mfab_group_make_members(group);
}

static mfab_status_t open_group(const void *comm, const mfab_group_options_t *options, double timeout_s,
                                mfab_healing_t healing, mfab_group_t **group) {
  mfab_group_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a group");
  made->size = 1;
  made->timeout_s = timeout_s;
  made->evict_ns = (uint64_t)(healing.evict_s * 1e9);
  made->starts_with_majority = healing.starts_with_majority;
  made->changes = MFAB_FIFO_OF(mfab_member_change_t);
  TAILQ_INIT(&made->sending);
  TAILQ_INIT(&made->arriving);
  TAILQ_INIT(&made->spare);
  mfab_status_t status = join(made, comm, options);
  if (status < 0) {
    free_group(made);
    return status;
  }
  made->needs_carrier = made->carrier != NULL;
  mfab_group_listen(made, MFAB_MESSAGE_ABORT, hear_abort, made);
  mfab_group_listen(made, MFAB_MESSAGE_PIECE, mfab_pieces_hear, made);
  mfab_group_listen(made, MFAB_MESSAGE_STANDING, mfab_membership_hear_standing, made);
  mfab_collectives_listen(made);
  *group = made;
  return MFAB_OK;
}

mfab_status_t mfab_group_open(const void *comm, const mfab_group_options_t *options, double timeout_s,
                              mfab_group_t **group) {
  return open_group(comm, options, timeout_s, (mfab_healing_t){0}, group);
}

mfab_status_t mfab_group_open_to_heal(const mfab_group_options_t *options, double timeout_s,
                                      mfab_healing_t healing, mfab_group_t **group) {
  return open_group(NULL, options, timeout_s, healing, group);
}

/* A peer to which a message has yet to leave, or -1. */
static int find_unsent(const mfab_group_t *group) {
  for (int peer = 0; group->backlog_count > 0 && peer < group->size; peer++)
    if (!TAILQ_EMPTY(&group->members[peer].backlog))
      return peer;
  return TAILQ_EMPTY(&group->sending) ? -1 : TAILQ_FIRST(&group->sending)->peer;
}

static mfab_status_t finish_sending(mfab_group_t *group) {
  mfab_status_t status = MFAB_OK;
  mfab_wait_t wait = {.deadline = mfab_deadline_after(group->timeout_s), .step = "to close", .pinged = true};
  for (int rank = 0; rank < group->size; rank++)
    group->members[rank].answered = true;
  memset(group->listeners, 0, sizeof group->listeners);
  while (group->failure == MFAB_OK) {
    status = mfab_group_progress(group);
    if (status < 0 || find_unsent(group) < 0)
      break;
    status = mfab_wait_pause(group, &wait, find_unsent(group));
  }
  return status;
}

mfab_status_t mfab_group_take_leave(mfab_group_t *group) {
  mfab_status_t status = finish_sending(group);
  return status < 0 || group->failure < 0 ? status : group->carrier->take_leave(group);
}

mfab_status_t mfab_group_close(mfab_group_t *group) {
  mfab_status_t status = group->view ? MFAB_OK : finish_sending(group);
  if (group->carrier)
    status = mfab_first_error(status, group->carrier->close(group));
  status = mfab_first_error(status, mfab_neighbours_close(group));
  free_group(group);
  return status;
}

int mfab_group_rank(const mfab_group_t *group) {
  return group->rank;
}

int mfab_group_size(const mfab_group_t *group) {
  return group->size;
}

void mfab_group_listen(mfab_group_t *group, mfab_message_kind_t kind, mfab_listener_t listener,
                       void *context) {
  group->listeners[kind].call = listener;
  group->listeners[kind].context = context;
}

mfab_message_t *mfab_message_fit(mfab_group_t *group, mfab_message_t *message, size_t bytes) {
  if (!message && (message = TAILQ_FIRST(&group->spare)))
    TAILQ_REMOVE(&group->spare, message, link);
  if (!message && !(message = calloc(1, sizeof *message)))
    return NULL;
  message->transfer = (mfab_transfer_t){0};
  message->dropped = false;
  if (message->capacity < bytes || !message->header) {
    free(message->header);
    message->capacity = bytes + bytes / 2 + 256;
    if (!(message->header = malloc(message->capacity))) {
      free(message);
      return NULL;
    }
  }
  return message;
}

mfab_message_t *mfab_message_arrive(mfab_group_t *group, int peer, size_t bytes) {
  mfab_message_t *message = mfab_message_fit(group, NULL, bytes);
  if (!message)
    return NULL;
  message->peer = peer;
  message->bytes = bytes;
  TAILQ_INSERT_TAIL(&group->arriving, message, link);
  return message;
}

mfab_status_t mfab_message_arrive_abort(mfab_group_t *group, int peer, const void *cause, size_t bytes) {
  mfab_message_t *message = mfab_message_arrive(group, peer, sizeof(mfab_wire_header_t) + bytes);
  if (!message)
    return mfab_fail_memory("a message");
  *message->header = mfab_wire_header(group, MFAB_MESSAGE_ABORT);
  memcpy(message->header + 1, cause, bytes);
  return MFAB_OK;
}

void mfab_group_drop_arrivals(mfab_group_t *group, int rank) {
  for (mfab_message_t *message = TAILQ_FIRST(&group->arriving); message; message = TAILQ_NEXT(message, link))
    message->dropped |= message->peer == rank;
}

mfab_status_t mfab_group_draft(mfab_group_t *group, size_t most_bytes, void **body) {
  if (most_bytes > MFAB_MOST_BODY_BYTES)
    return mfab_fail(MFAB_ERR_LIMIT, "a message of %zu bytes is too long", most_bytes);
  group->draft = mfab_message_fit(group, group->draft, sizeof(mfab_wire_header_t) + most_bytes);
  if (!group->draft)
    return mfab_fail_memory("a message");
  *body = group->draft->header + 1;
  return MFAB_OK;
}

static mfab_status_t post_whole(mfab_group_t *group, int peer, mfab_message_kind_t kind, size_t bytes) {
  mfab_message_t *message = group->draft;
  *message->header = mfab_wire_header(group, kind);
  message->peer = peer;
  message->bytes = sizeof *message->header + bytes;
  if (group->members[peer].writer.ring)
    return mfab_neighbour_post(group);
  if (peer != group->rank) {
    mfab_status_t status = MFAB_OK;
    if (!group->members[peer].unreachable)
      status = group->carrier->send(group, peer, MFAB_LOAD_MESSAGE, message->header, message->bytes,
                                    &message->transfer);
    if (!message->transfer.pending)
      return status < 0 ? status : MFAB_OK;
  }
  mfab_messages_t *list = peer == group->rank ? &group->arriving : &group->sending;
  TAILQ_INSERT_TAIL(list, message, link);
  group->draft = NULL;
  return MFAB_OK;
}

/* Any other message to a rank that is being linked is an answer to its last life. */
static bool passes_while_linking(mfab_message_kind_t kind) {
  return kind == MFAB_MESSAGE_PING || kind == MFAB_MESSAGE_PONG || kind == MFAB_MESSAGE_ABORT ||
         kind == MFAB_MESSAGE_NCCL || kind == MFAB_MESSAGE_RING || kind == MFAB_MESSAGE_VIEW ||
         kind == MFAB_MESSAGE_STANDING || kind == MFAB_MESSAGE_LINK;
}

mfab_status_t mfab_group_post(mfab_group_t *group, int peer, mfab_message_kind_t kind, size_t bytes) {
  if (group->members[peer].linking && !passes_while_linking(kind))
    return MFAB_OK;
  group->members[peer].allgather.unfenced |= kind != MFAB_MESSAGE_GATHER && kind != MFAB_MESSAGE_PIECE;
  bool cut = bytes > MFAB_EAGER_BYTES && bytes <= MFAB_MOST_CUT_BYTES && peer != group->rank &&
             !group->members[peer].writer.ring && group->carrier->cuts_messages;
  return (cut ? mfab_pieces_post : post_whole)(group, peer, kind, bytes);
}

mfab_status_t mfab_group_send(mfab_group_t *group, int peer, mfab_message_kind_t kind, const void *body,
                              size_t bytes) {
  void *draft = NULL;
  mfab_status_t status = mfab_group_draft(group, bytes, &draft);
  if (!draft)
    return status;
  if (bytes > 0)
    memcpy(draft, body, bytes);
  return mfab_group_post(group, peer, kind, bytes);
}

mfab_status_t mfab_fail_malformed(int peer, const char *what) {
  return mfab_fail(MFAB_ERR_PEER, "rank %d sent a malformed message: %s", peer, what);
}

/* Votes and NCCL's exchanges are begun afresh in each epoch. */
static bool dies_with_its_epoch(mfab_message_kind_t kind) {
  return kind == MFAB_MESSAGE_BALLOT || kind == MFAB_MESSAGE_TALLY || kind == MFAB_MESSAGE_NCCL;
}

mfab_status_t mfab_group_deliver(mfab_group_t *group, int peer, const mfab_wire_header_t *header,
                                 size_t bytes) {
  if (bytes < sizeof *header || header->magic != MFAB_WIRE_MAGIC)
    return mfab_fail_malformed(peer, "it has no header");
  if (header->version != MFAB_WIRE_VERSION)
    return mfab_fail(MFAB_ERR_PEER,
                     "rank %d speaks wire version %u, and this rank %u; use one mailfab on all", peer,
                     header->version, MFAB_WIRE_VERSION);
  if (header->kind == MFAB_MESSAGE_DEATH)
    return mfab_membership_hear(group, peer, header + 1, bytes - sizeof *header);
  if (header->kind == MFAB_MESSAGE_VIEW)
    return mfab_view_hear(group, peer, header + 1, bytes - sizeof *header);
  if (header->kind >= MFAB_MESSAGE_KINDS || header->epoch > group->epoch)
    return mfab_fail_malformed(peer, "its kind or epoch is unknown");
  if ((header->epoch < group->epoch && dies_with_its_epoch(header->kind)) ||
      !group->listeners[header->kind].call)
    return MFAB_OK;
  return group->listeners[header->kind].call(group->listeners[header->kind].context, peer, header + 1,
                                             bytes - sizeof *header);
}

static mfab_status_t reap_sent(mfab_group_t *group) {
  for (mfab_message_t *next, *message = TAILQ_FIRST(&group->sending); message; message = next) {
    next = TAILQ_NEXT(message, link);
    mfab_status_t status = test(group, message);
    if (status < 0)
      return status;
    if (!message->transfer.pending) {
      TAILQ_REMOVE(&group->sending, message, link);
      TAILQ_INSERT_HEAD(&group->spare, message, link);
    }
  }
  return MFAB_OK;
}

/* A view may come from a rank that this one has yet to hear is back. */
static bool is_view(const mfab_group_t *group, const mfab_message_t *message) {
  return group->view && message->bytes >= sizeof *message->header &&
         message->header->kind == MFAB_MESSAGE_VIEW;
}

/* A view may show that this rank has a majority after all. */
static mfab_status_t deliver_views(mfab_group_t *group) {
  mfab_status_t status = MFAB_OK;
  for (mfab_message_t *message = TAILQ_FIRST(&group->arriving); status >= 0 && message;
       message = TAILQ_NEXT(message, link))
    if (!message->dropped && is_view(group, message)) {
      message->dropped = true;
      status = mfab_group_deliver(group, message->peer, message->header, message->bytes);
    }
  return status;
}

static mfab_status_t deliver_arrivals(mfab_group_t *group) {
  group->pass++;
  for (mfab_message_t *next, *message = TAILQ_FIRST(&group->arriving); message; message = next) {
    mfab_member_t *sender = &group->members[message->peer];
    bool stalled = sender->stalled_in_pass == group->pass;
    mfab_status_t status = stalled ? MFAB_OK : test(group, message);
    bool done = !stalled && !message->transfer.pending;
    if (status >= 0 && done && message->header && !message->dropped &&
        (!sender->unreachable || is_view(group, message)))
      status = mfab_group_deliver(group, message->peer, message->header, message->bytes);
    if (status < 0)
      return status;
    next = TAILQ_NEXT(message, link);
    if (!done) {
      sender->stalled_in_pass = group->pass;
      continue;
    }
    group->movements++;
    TAILQ_REMOVE(&group->arriving, message, link);
    TAILQ_INSERT_HEAD(&group->spare, message, link);
  }
  return MFAB_OK;
}

/* Where every peer has a ring, the carrier is still what tells of a death. */
static bool is_time_for_carrier(mfab_group_t *group) {
  if (!may_call_carrier(group))
    return false;
  if (group->needs_carrier || !TAILQ_EMPTY(&group->sending) || (group->uses_mpi && mfab_mpi_has_ended()))
    return true;
  uint64_t now_ns = mfab_clock_ns();
  if (now_ns < group->next_probe_ns)
    return false;
  group->next_probe_ns = now_ns + PROBE_EVERY_NS;
  return true;
}

static mfab_status_t poll_carrier(mfab_group_t *group) {
  mfab_status_t status = mfab_membership_progress(group);
  if (status >= 0)
    status = reap_sent(group);
  return status < 0 ? status : group->carrier->poll(group);
}

mfab_status_t mfab_group_progress(mfab_group_t *group) {
  mfab_status_t status = mfab_group_health(group);
  if (status < 0)
    return status;
  if (is_time_for_carrier(group))
    status = poll_carrier(group);
  if (status >= 0)
    status = mfab_neighbours_progress(group);
  if (status >= 0)
    status = group->holds ? deliver_views(group) : deliver_arrivals(group);
  if (status >= 0 && group->asked && !mfab_in_background())
    status = mfab_collectives_answer_pings(group);
  return status < 0 ? mfab_group_abort(group, status) : MFAB_OK;
}

uint64_t mfab_group_movements(const mfab_group_t *group) {
  return group->movements;
}

void mfab_group_note_movement(mfab_group_t *group) {
  group->movements++;
}

mfab_status_t mfab_group_health(const mfab_group_t *group) {
  return group->failure < 0 ? mfab_fail(group->failure, "%s", group->failure_text) : MFAB_OK;
}

/* A peer that cannot be told meets its deadline instead. */
static void tell_of_failure(mfab_group_t *group, int peer) {
  if (group->members[peer].writer.ring)
    mfab_ring_write_abort(&group->members[peer].writer, group->failure_text);
  else
    (void)mfab_group_send(group, peer, MFAB_MESSAGE_ABORT, group->failure_text, strlen(group->failure_text));
}

mfab_status_t mfab_group_abort(mfab_group_t *group, mfab_status_t status) {
  if (group->failure == MFAB_OK) {
    mfab_group_stop(group, status);
    for (int peer = 0; peer < group->size; peer++)
      if (peer != group->rank && (!group->view || group->stops_all))
        tell_of_failure(group, peer);
  }
  void (*disown)(void *context) = group->on_exit;
  group->on_exit = NULL;
  if (disown && !group->stops_all)
    disown(group->loss_context);
  if (group->carrier && group->carrier->flush)
    group->carrier->flush(group);
  return mfab_group_health(group);
}

mfab_status_t mfab_group_abort_all(mfab_group_t *group, mfab_status_t status) {
  group->stops_all |= group->failure == MFAB_OK;
  return mfab_group_abort(group, status);
}
