/* The ranks of a job, and small ordered messages between them: by a carrier, which is MPI or ZeroMQ, or
 * through shared memory on one host. A group of one starts neither. One thread at a time may call. */
#ifndef MFAB_TRANSPORT_GROUP_H
#define MFAB_TRANSPORT_GROUP_H

#include "local/clock.h"

#include <mailfab/group.h>

MFAB_BEGIN_DECLS

typedef struct mfab_group mfab_group_t;

typedef enum mfab_message_kind {
  MFAB_MESSAGE_PING,
  MFAB_MESSAGE_PONG,
  MFAB_MESSAGE_ABORT,
  MFAB_MESSAGE_DEATH,
  MFAB_MESSAGE_PIECE,
  MFAB_MESSAGE_GATHER,
  MFAB_MESSAGE_REGION,
  MFAB_MESSAGE_RECORDS, /* these two are in the order of their flows */
  MFAB_MESSAGE_SIGNALS,
  MFAB_MESSAGE_TENSORS,
  MFAB_MESSAGE_RETURNS,
  MFAB_MESSAGE_NCCL,
  MFAB_MESSAGE_SIGNAL_COUNT,
  MFAB_MESSAGE_BALLOT,
  MFAB_MESSAGE_TALLY,
  MFAB_MESSAGE_RING,
  MFAB_MESSAGE_STAGING_REQUEST,
  MFAB_MESSAGE_STAGING_GRANT,
  MFAB_MESSAGE_BUFFER_REQUEST,
  MFAB_MESSAGE_BUFFER_GRANT,
  MFAB_MESSAGE_BACKLOG_QUERY,
  MFAB_MESSAGE_BACKLOG_REPORT,
  MFAB_MESSAGE_EXPORT,
  MFAB_MESSAGE_IMPORT,
  MFAB_MESSAGE_ENVELOPE,
  MFAB_MESSAGE_SEAT,
  MFAB_MESSAGE_ROUTE,
  MFAB_MESSAGE_KINDS,
} mfab_message_kind_t;

/* Open MPI sends up to 4 KiB at once, headers included. It finishes a longer send only while the sender keeps
 * calling, and that rank may have gone off to work. So the group cuts a body of middling size into pieces. */
enum { MFAB_EAGER_BYTES = 3968, MFAB_MOST_CUT_BYTES = 16 * MFAB_EAGER_BYTES };

/* Runs within mfab_group_progress. `body` is aligned to 8 bytes and valid for the call only. It comes from
 * a peer, so check it. A listener may send, but not make progress; an error that it returns stops the
 * group. */
typedef mfab_status_t (*mfab_listener_t)(void *context, int peer, const void *body, size_t bytes);

/* `comm` points at an MPI_Comm. With neither it nor `options`: the launcher's ranks, or this process alone.
 */
mfab_status_t mfab_group_open(const void *comm, const mfab_group_options_t *options, double timeout_s,
                              mfab_group_t **group);
/* Waits for what was sent to leave, unless the group has failed. */
mfab_status_t mfab_group_close(mfab_group_t *group);

/* Collective. From now on, messages to the peers that are `near`, which this rank is not, go through shared
 * memory where that can be mapped. */
mfab_status_t mfab_group_meet_neighbours(mfab_group_t *group, const bool *near);
/* Whether a thread in the background may call: if MPI takes calls from any thread, or no peer needs MPI. */
bool mfab_group_allows_background(const mfab_group_t *group);
bool mfab_group_uses_mpi(const mfab_group_t *group);

/* Rank ids never change. The epoch counts changes of membership, and every message carries it. */
int mfab_group_rank(const mfab_group_t *group);
int mfab_group_size(const mfab_group_t *group);
uint32_t mfab_group_epoch(const mfab_group_t *group);
bool mfab_group_is_member(const mfab_group_t *group, int rank);

/* Whether the carrier lets the group outlive a rank. */
bool mfab_group_tolerates_loss(const mfab_group_t *group);
/* `forget` runs within mfab_group_progress, before any message of the new epoch. Until it is set, a death
 * stops the group. Messages to the lost are discarded, and in a gather they contribute zeros. */
void mfab_group_on_loss(mfab_group_t *group, mfab_status_t (*forget)(void *context, int rank), void *context);

/* Messages of a kind that has no listener are discarded, so agree with the peers after setting one. */
void mfab_group_listen(mfab_group_t *group, mfab_message_kind_t kind, mfab_listener_t listener,
                       void *context);

/* Copies the body and returns. Messages to one peer, which may be this rank, arrive in order. */
mfab_status_t mfab_group_send(mfab_group_t *group, int peer, mfab_message_kind_t kind, const void *body,
                              size_t bytes);

/* The same without the copy: fill `*body`, then post its first `bytes`, with no other send in between. */
mfab_status_t mfab_group_draft(mfab_group_t *group, size_t most_bytes, void **body);
mfab_status_t mfab_group_post(mfab_group_t *group, int peer, mfab_message_kind_t kind, size_t bytes);

/* Delivers what has arrived. Does not wait. Once the group has failed, it returns that error. In the
 * background it leaves pings unanswered, since they ask whether the program is alive. */
mfab_status_t mfab_group_progress(mfab_group_t *group);

/* A count that grows with each message. Pollers sleep longer the longer it has stood still, so the layers
 * above add to it when they move data without a message. */
uint64_t mfab_group_movements(const mfab_group_t *group);
void mfab_group_note_movement(mfab_group_t *group);

/* Stops the group with this thread's last error, tells the peers, and returns `status`. */
mfab_status_t mfab_group_abort(mfab_group_t *group, mfab_status_t status);
/* MFAB_OK, or the error that stopped the group, with its text. */
mfab_status_t mfab_group_health(const mfab_group_t *group);

/* The error for a message that fails its checks. */
mfab_status_t mfab_fail_malformed(int peer, const char *what);

/* A wait on peers. `step` completes "timed out waiting for rank 2 ...", as in "to cast its ballot". */
typedef struct mfab_wait {
  mfab_deadline_t deadline;
  const char *step;
  bool pinged;
  uint64_t movements;
  uint64_t moved_ns; /* a wait sleeps only once nothing has moved for a while */
} mfab_wait_t;

mfab_wait_t mfab_wait_begin(const mfab_group_t *group, const char *step);
/* Call between polls. At the deadline it stops the group, naming the ranks that did not answer a ping, or
 * else `suspect` (negative for none). */
mfab_status_t mfab_wait_pause(mfab_group_t *group, mfab_wait_t *wait, int suspect);
/* The same without the pause, for a call that must not sleep. */
mfab_status_t mfab_wait_check(mfab_group_t *group, mfab_wait_t *wait, int suspect);

/* Collective waits keep calling this, so that the layers above move too. */
void mfab_group_on_wait(mfab_group_t *group, mfab_status_t (*progress)(void *context), void *context);

/* Every wait calls this before it pauses, once it has lasted a millisecond. */
void mfab_group_on_pause(mfab_group_t *group, mfab_status_t (*call)(void *context), void *context);

/* In the collective calls, `step` also tells one from another: it is an error if a peer's differs. */

/* Collective. `all` receives `bytes` from each rank, in rank order. */
mfab_status_t mfab_group_allgather(mfab_group_t *group, const void *mine, size_t bytes, void *all,
                                   const char *step);
/* Collective. Returns the error of the lowest rank that brings one, with its text, on every rank. */
mfab_status_t mfab_group_agree(mfab_group_t *group, mfab_status_t status, const char *step);

/* Collective. Fails on every rank when a value differs between ranks, and names it. */
typedef struct mfab_shared_value {
  const char *name;
  int64_t value;
} mfab_shared_value_t;
mfab_status_t mfab_group_require_same(mfab_group_t *group, const mfab_shared_value_t *values, size_t count);

MFAB_END_DECLS
#endif
