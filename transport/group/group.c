/* Opening a group, and its messages. */
#include "transport/group/background.h"
#include "transport/group/group_state.h"
#include "transport/group/launcher.h"

#include <mailfab/link.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ARRIVALS_PER_CALL = 256, PROBE_EVERY_NS = 1000000 };

static bool may_call_mpi(const mfab_group_t *group) {
  return group->mpi_allows_threads || !mfab_in_background();
}

bool mfab_group_allows_background(const mfab_group_t *group) {
  return group->mpi_allows_threads || !group->needs_mpi;
}

/* A message to or from a dead rank counts as done, though MPI may never let go of its buffer. */
static mfab_status_t test(mfab_group_t *group, mfab_message_t *message, int *done) {
  mfab_status_t status = MFAB_OK;
  *done = message->request == MPI_REQUEST_NULL;
  if (!*done && may_call_mpi(group))
    status = MFAB_MPI_WITH(group, message->peer, MPI_Test, &message->request, done, MPI_STATUS_IGNORE);
  if (!group->members[message->peer].unreachable)
    return status;
  if (message->request != MPI_REQUEST_NULL)
    message->header = NULL;
  message->request = MPI_REQUEST_NULL;
  *done = true;
  return status;
}

static void free_messages(mfab_group_t *group, mfab_messages_t *list) {
  for (mfab_message_t *next, *message = TAILQ_FIRST(list); message; message = next) {
    int done = 0;
    next = TAILQ_NEXT(message, link);
    if (test(group, message, &done) >= 0 && done) /* or MPI may still touch it, after a failure */
      free(message->header);
    free(message);
  }
}

static void free_member(mfab_group_t *group, mfab_member_t *member) {
  if (member->inbound)
    TAILQ_INSERT_HEAD(&member->backlog, member->inbound, link);
  free_messages(group, &member->backlog);
  free(member->contributions[0].gather);
  free(member->contributions[1].gather);
  free(member->assembly);
}

static void free_group(mfab_group_t *group) {
  if (group->draft)
    TAILQ_INSERT_HEAD(&group->spare, group->draft, link);
  free_messages(group, &group->sending);
  free_messages(group, &group->arriving);
  free_messages(group, &group->spare);
  for (int rank = 0; rank < group->size; rank++)
    free_member(group, &group->members[rank]);
  free(group->members);
  free(group->readers);
  free(group);
}

static mfab_status_t duplicate(mfab_group_t *group, MPI_Comm comm) {
  MPI_Request request;
  int done = 0;
  mfab_status_t status = MFAB_MPI(MPI_Comm_idup, comm, &group->comm, &request);
  mfab_deadline_t deadline = mfab_deadline_after(group->timeout_s);
  while (status >= 0 && !done) {
    status = MFAB_MPI(MPI_Test, &request, &done, MPI_STATUS_IGNORE);
    if (status >= 0 && !done && !mfab_deadline_pause(&deadline))
      return mfab_fail_wait(&deadline, "for every rank to open the fabric");
  }
  return status < 0 ? status : MFAB_MPI(MPI_Comm_set_errhandler, group->comm, MPI_ERRORS_RETURN);
}

static mfab_status_t measure(mfab_group_t *group, MPI_Comm comm, bool launched) {
  int inter = 0;
  if (comm == MPI_COMM_NULL)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the communicator is MPI_COMM_NULL");
  mfab_status_t status = MFAB_MPI(MPI_Comm_test_inter, comm, &inter);
  if (status >= 0)
    status = MFAB_MPI(MPI_Comm_rank, comm, &group->rank);
  if (status >= 0)
    status = MFAB_MPI(MPI_Comm_size, comm, &group->size);
  if (status < 0)
    return status;
  if (inter)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a fabric cannot use an intercommunicator; merge it first");
  if (group->size > MFAB_MAX_RANKS)
    return mfab_fail(MFAB_ERR_LIMIT, "there are %d ranks; the most is %d", group->size, MFAB_MAX_RANKS);
  if (launched && group->size < mfab_launched_ranks())
    return mfab_fail(
        MFAB_ERR_UNAVAILABLE,
        "the launcher started %d ranks, and MPI has joined %d; use this MPI's own mpirun, or srun --mpi=pmix",
        mfab_launched_ranks(), group->size);
  return MFAB_OK;
}

static mfab_status_t join(mfab_group_t *group, const MPI_Comm *given) {
  mfab_status_t status = mfab_mpi_acquire(group->timeout_s);
  if (status < 0)
    return status;
  MPI_Comm comm = given ? *given : MPI_COMM_WORLD;
  status = measure(group, comm, !given);
  if (status < 0 || group->size == 1) {
    mfab_mpi_release();
    return status;
  }
  group->needs_mpi = true;
  status = mfab_mpi_tolerates_death(&group->tolerates_loss);
  if (status >= 0)
    status = mfab_mpi_allows_threads(&group->mpi_allows_threads);
  return status < 0 ? status : duplicate(group, comm);
}

static mfab_status_t hear_abort(void *context, int peer, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  int length = bytes < MFAB_ERROR_TEXT_BYTES ? (int)bytes : MFAB_ERROR_TEXT_BYTES;
  group->failure = mfab_fail(MFAB_ERR_PEER, "rank %d failed: %.*s", peer, length, (const char *)body);
  (void)snprintf(group->failure_text, sizeof group->failure_text, "%s", mfab_last_error());
  return group->failure;
}

static mfab_status_t hear_piece(void *context, int peer, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  mfab_member_t *member = &group->members[peer];
  const mfab_wire_piece_t *piece = body;
  if (bytes <= sizeof *piece || piece->offset != member->assembled_bytes ||
      piece->total_bytes > sizeof(mfab_wire_header_t) + MFAB_MOST_CUT_BYTES ||
      (piece->offset > 0 && piece->total_bytes != member->assembly_bytes) ||
      piece->offset + bytes - sizeof *piece > piece->total_bytes)
    return mfab_fail_malformed(peer, "its pieces do not fit together");
  if (!member->assembly && !(member->assembly = malloc(piece->total_bytes)))
    return mfab_fail_memory("a message");
  memcpy((char *)member->assembly + piece->offset, piece->bytes, bytes - sizeof *piece);
  member->assembly_bytes = piece->total_bytes;
  member->assembled_bytes += (uint32_t)(bytes - sizeof *piece);
  if (member->assembled_bytes < member->assembly_bytes)
    return MFAB_OK;
  mfab_wire_header_t *whole = member->assembly;
  member->assembly = NULL;
  member->assembled_bytes = 0;
  mfab_status_t status = piece->total_bytes >= sizeof *whole && whole->kind == MFAB_MESSAGE_PIECE
                             ? mfab_fail_malformed(peer, "its pieces make another piece")
                             : mfab_group_deliver(group, peer, whole, piece->total_bytes);
  free(whole);
  return status;
}

mfab_status_t mfab_group_open(const void *comm, double timeout_s, mfab_group_t **group) {
  mfab_group_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a group");
  made->comm = MPI_COMM_NULL;
  made->size = 1;
  made->timeout_s = timeout_s;
  TAILQ_INIT(&made->sending);
  TAILQ_INIT(&made->arriving);
  TAILQ_INIT(&made->spare);
  mfab_status_t status = MFAB_OK;
  if (comm || mfab_launched_ranks() > 1)
    status = join(made, comm);
  if (status >= 0 && !(made->members = calloc((size_t)made->size, sizeof *made->members)))
    status = mfab_fail_memory("a group");
  if (status < 0) {
    free(made); /* which has no members yet, and no messages */
    return status;
  }
  for (int rank = 0; rank < made->size; rank++)
    TAILQ_INIT(&made->members[rank].backlog);
  mfab_group_listen(made, MFAB_MESSAGE_ABORT, hear_abort, made);
  mfab_group_listen(made, MFAB_MESSAGE_PIECE, hear_piece, made);
  mfab_collectives_listen(made);
  *group = made;
  return MFAB_OK;
}

/* A peer to which a message has yet to leave, or -1. */
static int find_unsent(const mfab_group_t *group) {
  for (int peer = 0; group->backlog_count > 0 && peer < group->size; peer++)
    if (!TAILQ_EMPTY(&group->members[peer].backlog))
      return peer;
  return TAILQ_EMPTY(&group->sending) ? -1 : TAILQ_FIRST(&group->sending)->peer;
}

mfab_status_t mfab_group_close(mfab_group_t *group) {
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
  if (group->comm != MPI_COMM_NULL && group->failure == MFAB_OK) {
    status = MFAB_MPI(MPI_Comm_free, &group->comm);
    if (status >= 0)
      mfab_mpi_release();
  }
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
  message->request = MPI_REQUEST_NULL;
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
    mfab_status_t status =
        group->members[peer].unreachable
            ? MFAB_EMPTY
            : MFAB_MPI_WITH(group, peer, MPI_Isend, message->header, (int)message->bytes, MPI_BYTE, peer,
                            MFAB_TAG_MESSAGE, group->comm, &message->request);
    if (status != MFAB_OK)
      return status < 0 ? status : MFAB_OK;
  }
  mfab_messages_t *list = peer == group->rank ? &group->arriving : &group->sending;
  TAILQ_INSERT_TAIL(list, message, link);
  group->draft = NULL;
  return MFAB_OK;
}

static mfab_status_t post_in_pieces(mfab_group_t *group, int peer, mfab_message_kind_t kind, size_t bytes) {
  enum { ROOM = MFAB_EAGER_BYTES - sizeof(mfab_wire_piece_t) };
  mfab_message_t *whole = group->draft;
  size_t total = sizeof *whole->header + bytes;
  mfab_status_t status = MFAB_OK;
  *whole->header = mfab_wire_header(group, kind);
  group->draft = NULL;
  for (size_t offset = 0; status >= 0 && offset < total; offset += ROOM) {
    size_t part = total - offset < ROOM ? total - offset : ROOM;
    mfab_wire_piece_t *piece = NULL;
    status = mfab_group_draft(group, sizeof *piece + part, (void **)&piece);
    if (!piece)
      break;
    *piece = (mfab_wire_piece_t){(uint32_t)total, (uint32_t)offset};
    memcpy(piece->bytes, (const char *)whole->header + offset, part);
    status = post_whole(group, peer, MFAB_MESSAGE_PIECE, sizeof *piece + part);
  }
  TAILQ_INSERT_HEAD(&group->spare, whole, link);
  return status;
}

mfab_status_t mfab_group_post(mfab_group_t *group, int peer, mfab_message_kind_t kind, size_t bytes) {
  bool by_mpi = peer != group->rank && !group->members[peer].writer.ring;
  bool cut = by_mpi && bytes > MFAB_EAGER_BYTES && bytes <= MFAB_MOST_CUT_BYTES;
  return (cut ? post_in_pieces : post_whole)(group, peer, kind, bytes);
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
    int done = 0;
    next = TAILQ_NEXT(message, link);
    mfab_status_t status = test(group, message, &done);
    if (status < 0)
      return status;
    if (done) {
      TAILQ_REMOVE(&group->sending, message, link);
      TAILQ_INSERT_HEAD(&group->spare, message, link);
    }
  }
  return MFAB_OK;
}

static mfab_status_t start_arrivals(mfab_group_t *group) {
  for (int started = 0; started < ARRIVALS_PER_CALL; started++) {
    MPI_Message match;
    MPI_Status facts;
    int found = 0;
    int bytes = 0;
    mfab_status_t status = MFAB_MPI_WITH(group, -1, MPI_Improbe, MPI_ANY_SOURCE, MFAB_TAG_MESSAGE,
                                         group->comm, &found, &match, &facts);
    if (status != MFAB_OK || !found)
      return status;
    status = MFAB_MPI(MPI_Get_count, &facts, MPI_BYTE, &bytes);
    if (status < 0)
      return status;
    mfab_message_t *message = mfab_message_fit(group, NULL, (size_t)bytes);
    if (!message)
      return mfab_fail_memory("a message");
    message->peer = facts.MPI_SOURCE;
    message->bytes = (size_t)bytes;
    TAILQ_INSERT_TAIL(&group->arriving, message, link);
    status = MFAB_MPI_WITH(group, message->peer, MPI_Imrecv, message->header, bytes, MPI_BYTE, &match,
                           &message->request);
    if (status < 0)
      return status;
  }
  return MFAB_OK;
}

static mfab_status_t deliver_arrivals(mfab_group_t *group) {
  group->pass++;
  for (mfab_message_t *next, *message = TAILQ_FIRST(&group->arriving); message; message = next) {
    mfab_member_t *sender = &group->members[message->peer];
    int done = 0;
    mfab_status_t status = sender->stalled_in_pass == group->pass ? MFAB_OK : test(group, message, &done);
    if (status >= 0 && done && message->header && !sender->unreachable)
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

/* Where every peer has a ring, MPI is still what tells of a death. */
static bool is_time_for_mpi(mfab_group_t *group) {
  if (group->size == 1 || !may_call_mpi(group))
    return false;
  if (group->needs_mpi || !TAILQ_EMPTY(&group->sending) || mfab_mpi_has_ended())
    return true;
  uint64_t now_ns = mfab_clock_ns();
  if (now_ns < group->next_probe_ns)
    return false;
  group->next_probe_ns = now_ns + PROBE_EVERY_NS;
  return true;
}

static mfab_status_t poll_mpi(mfab_group_t *group) {
  mfab_status_t status = mfab_membership_progress(group);
  if (status >= 0)
    status = reap_sent(group);
  return status < 0 ? status : start_arrivals(group);
}

mfab_status_t mfab_group_progress(mfab_group_t *group) {
  mfab_status_t status = mfab_group_health(group);
  if (status < 0)
    return status;
  if (is_time_for_mpi(group))
    status = poll_mpi(group);
  if (status >= 0)
    status = mfab_neighbours_progress(group);
  if (status >= 0)
    status = deliver_arrivals(group);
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
    group->failure = status < 0 ? status : MFAB_ERR_STATE;
    (void)snprintf(group->failure_text, sizeof group->failure_text, "%s", mfab_last_error());
    for (int peer = 0; peer < group->size; peer++)
      if (peer != group->rank)
        tell_of_failure(group, peer);
  }
  return mfab_group_health(group);
}
