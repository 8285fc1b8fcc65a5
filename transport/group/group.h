/* The ranks of a job, and small ordered messages between them: by a carrier, which is MPI or ZeroMQ, or
 * through shared memory on one host. A group of one starts neither. One thread at a time may call. */
#ifndef MFAB_TRANSPORT_GROUP_H
#define MFAB_TRANSPORT_GROUP_H

#include "local/clock.h"

#include <mailfab/group.h>
#include <mailfab/member.h>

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
  MFAB_MESSAGE_VIEW,
  MFAB_MESSAGE_STANDING,
  MFAB_MESSAGE_LINK,
  MFAB_MESSAGE_ADMISSION,
  MFAB_MESSAGE_PARTING,
  MFAB_MESSAGE_NOMINATION,
  MFAB_MESSAGE_SIGNAL_RELAY,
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
/* The same, but the group heals unless it is MPI's: it evicts ranks that are silent for `evict_s`, and takes
 * ranks back. If the job is running already, the group opens outside it, with no member but this rank. */
typedef struct mfab_healing {
  double evict_s;
  bool starts_with_majority;
} mfab_healing_t;
mfab_status_t mfab_group_open_to_heal(const mfab_group_options_t *options, double timeout_s,
                                      mfab_healing_t healing, mfab_group_t **group);
/* In a group that heals: tells the peers that this rank has left. Only the close may follow. */
mfab_status_t mfab_group_take_leave(mfab_group_t *group);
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
/* A rank that is present has its links. A member is also enrolled, and so takes part in collective calls. */
bool mfab_group_is_present(const mfab_group_t *group, int rank);
bool mfab_group_is_member(const mfab_group_t *group, int rank);
/* How many members this rank has lost. Unlike the epoch, it stays as it is while guests come and go. */
uint32_t mfab_group_member_losses(const mfab_group_t *group);
mfab_member_info_t mfab_group_describe(const mfab_group_t *group, int rank);
/* Takes the oldest change that has not been taken. */
bool mfab_group_next_change(mfab_group_t *group, mfab_member_change_t *change);

/* Whether the carrier lets the group outlive a rank. */
bool mfab_group_tolerates_loss(const mfab_group_t *group);
/* `forget` runs within mfab_group_progress, before any message of the new epoch. Until it is set, a death
 * stops the group. Messages to the lost are discarded, and in a gather they contribute zeros. */
void mfab_group_on_loss(mfab_group_t *group, mfab_status_t (*forget)(void *context, int rank), void *context);

bool mfab_group_heals(const mfab_group_t *group);
/* Whether a majority may have evicted this rank by now. It then delivers no message until it knows. */
bool mfab_group_is_in_doubt(const mfab_group_t *group);
/* Whether the group has stopped with MFAB_ERR_EVICTED. */
bool mfab_group_is_evicted(const mfab_group_t *group);
/* Whether the job runs without this rank. It asks to be let in once `forget` and `meet` are set. */
bool mfab_group_is_outside(const mfab_group_t *group);
/* `meet` runs as `forget` does, and has its context: for a rank that enters, and on that rank for each peer.
 * Until the linking is finished, only the messages that make links go to the peer. */
void mfab_group_on_arrival(mfab_group_t *group, mfab_status_t (*meet)(void *context, int rank));
void mfab_group_finish_linking(mfab_group_t *group, int rank);
/* `disown` has that context too. It runs once, when this rank fails and the others are to go on. */
void mfab_group_on_exit(mfab_group_t *group, void (*disown)(void *context));
/* Whether the rank has been let in, and is not yet present. */
bool mfab_group_is_entering(const mfab_group_t *group, int rank);
/* This rank has linked to every peer, and is now present. */
mfab_status_t mfab_group_finish_entering(mfab_group_t *group);
/* Differs for each life of a rank that is present, and is the same on all ranks. */
uint32_t mfab_group_generation(const mfab_group_t *group, int rank);
/* A member that listens on the same host as an absent rank would, or -1. */
int mfab_group_presumed_neighbour(const mfab_group_t *group, int rank);
/* A rank that finds a running job learns whether any rank there uses NCCL, before it makes its links. */
void mfab_group_note_nccl(mfab_group_t *group);
bool mfab_group_has_nccl(const mfab_group_t *group);
/* The two halves of mfab_group_meet_neighbours, for a rank that has arrived. */
struct mfab_share;
void mfab_group_share_rings(const mfab_group_t *group, struct mfab_share *share);
mfab_status_t mfab_group_meet_neighbour(mfab_group_t *group, int peer, const struct mfab_share *share);

/* Makes a rank that is present a member, here. Each pair must enrol each other between the same two
 * collective calls, and a guest enrols itself too. A loss undoes it. */
mfab_status_t mfab_group_enrol(mfab_group_t *group, int rank);
/* From now on, collective calls wait for no peer. */
void mfab_group_stand_alone(mfab_group_t *group);
/* Tells the peers where this rank stands. Neither value ever goes back. */
mfab_status_t mfab_group_declare(mfab_group_t *group, mfab_member_state_t state, bool leaving);
bool mfab_group_has_leavers(const mfab_group_t *group);
bool mfab_group_is_leaving(const mfab_group_t *group, int rank);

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

/* Stops the group with this thread's last error, tells the peers, and returns `status`. The peers in a group
 * that heals take that for a death and go on, unless mfab_group_abort_all() told them. */
mfab_status_t mfab_group_abort(mfab_group_t *group, mfab_status_t status);
mfab_status_t mfab_group_abort_all(mfab_group_t *group, mfab_status_t status);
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

/* In the collective calls, `step` also tells one from another: it is an error if a peer's differs. A call
 * ends only after the messages that the members sent this rank before it. Every survivor gets the part of
 * every other; that of a rank which is lost meanwhile may reach only some. */

/* Collective. `all` receives `bytes` from each rank, in rank order. */
mfab_status_t mfab_group_allgather(mfab_group_t *group, const void *mine, size_t bytes, void *all,
                                   const char *step);
/* Collective. The same with `counts[rank]` elements from each rank, or one without `counts`. */
mfab_status_t mfab_group_allgatherv(mfab_group_t *group, const void *mine, const uint32_t *counts,
                                    size_t element_bytes, void *all, const char *step);
/* Collective. Returns the error of the lowest rank that brings one, with its text, on every rank. */
mfab_status_t mfab_group_agree(mfab_group_t *group, mfab_status_t status, const char *step);

/* Collective. Fails on every rank when a value differs between ranks, and names it. */
typedef struct mfab_shared_value {
  const char *name;
  int64_t value;
} mfab_shared_value_t;
mfab_status_t mfab_group_require_same(mfab_group_t *group, const mfab_shared_value_t *values, size_t count);
/* The same for this rank and one peer, whose values have come some other way. */
mfab_status_t mfab_group_compare(const mfab_group_t *group, const mfab_shared_value_t *values, size_t count,
                                 int peer, const int64_t *theirs);

MFAB_END_DECLS
#endif
