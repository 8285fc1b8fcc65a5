/* Who stays in a group that heals, such that no two parts of it go on apart.
 *
 * A rank accuses a member that has been silent for the deadline, and from then on neither hears nor answers
 * it. The accused go once all the others accuse them too, if those others are a majority of the members. A
 * rank that cannot be part of one stops. A broken connection is only silence. Where two members cannot hear
 * each other, the rest side with the lower, by shunning the higher until they too find it silent.
 *
 * A death needs no vote, and makes the next majority smaller. It is believed only if the rank's address is
 * vacant (see probe.h) or has a new process, and only within a lease: a peer that has echoed this rank's
 * clock accuses it no sooner than one deadline after that time. So the dead rank cannot have helped to evict
 * this one.
 *
 * Where a majority may found a job, the ranks outside one that has shrunk could found another. A founder
 * first listens for one and a half deadlines. So an echo from a member or from a rank that is joining, and a
 * vacant address, are each a pledge that nothing is founded there for that long. An address that merely
 * listens pledges nothing: its rank may be too starved to hear this one. A job needs pledges from a majority
 * of all ranks. Once those have lapsed, it goes on only if its own members are such a majority. */
#include "transport/group/zmq/carrier_state.h"

#include <mailfab/detail/atomics.h>

enum { PROBES_PER_DEADLINE = 4 };

static bool is_peer(const mfab_group_t *group, int rank) {
  return rank != group->rank && !group->members[rank].lost;
}

static bool is_settled(const mfab_group_t *group) {
  return group->on_loss && group->view->job != 0 && !group->members[group->rank].entering;
}

static void shun(mfab_group_t *group, int rank) {
  group->zmq->peers[rank].shunned = group->members[rank].unreachable = true;
}

void mfab_zmq_welcome(mfab_group_t *group, int rank) {
  mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  group->members[rank].heard_ns = mfab_clock_ns();
  peer->route_closed_ns = 0;
  if (!mfab_zmq_is_connected(group, rank) ||
      peer->called_incarnation != group->view->ranks[rank].incarnation) {
    shun(group, rank);
    return;
  }
  peer->lease_ns = group->members[rank].heard_ns + group->evict_ns;
  if (mfab_view_stage(group->view, group->rank) == MFAB_STAGE_ENTERING) /* the peer has yet to link to it */
    peer->pledged_ns = group->members[rank].heard_ns;
}

/* A rank that was itself away has heard nobody, and must not hold that against them. */
static void note_signs_of_life(mfab_group_t *group, uint64_t now_ns) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  uint64_t away_ns = now_ns - zmq->tended_ns > group->evict_ns / 2 ? now_ns - zmq->tended_ns : 0;
  zmq->tended_ns = now_ns;
  for (int rank = 0; rank < group->size; rank++) {
    uint64_t *heard_ns = &group->members[rank].heard_ns;
    if (zmq->peers[rank].heard || (!group->on_loss && is_peer(group, rank)))
      *heard_ns = now_ns;
    else if (*heard_ns > 0)
      *heard_ns = mfab_min(*heard_ns + away_ns, now_ns);
    zmq->peers[rank].heard = false;
  }
}

static void probe(mfab_group_t *group, int rank, uint64_t now_ns) {
  mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  uint64_t pause_ns = group->evict_ns / PROBES_PER_DEADLINE;
  bool is_broken = peer->state == MFAB_CALL_ENDED && now_ns < peer->lease_ns;
  bool is_in_doubt =
      group->members[rank].lost || is_broken || now_ns - group->members[rank].heard_ns > pause_ns;
  if (!mfab_zmq_probe(group, rank, is_in_doubt ? pause_ns : UINT64_MAX, is_broken, now_ns))
    return;
  peer->pledged_ns = mfab_max(peer->pledged_ns, peer->probe.started_ns);
  peer->is_gone |= peer->state == MFAB_CALL_ENDED;
}

static void follow_accusations(mfab_group_t *group, int accuser) {
  const mfab_beat_t *theirs = &group->zmq->peers[accuser].beat;
  for (int rank = accuser + 1; theirs->epoch == group->epoch && rank < group->size; rank++)
    if (is_peer(group, rank) && mfab_rank_set_has(&theirs->accused, rank))
      shun(group, rank);
}

/* What the last poll brought from the rank has been delivered since. */
static mfab_status_t judge(mfab_group_t *group, int rank, uint64_t now_ns) {
  mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  if (peer->state == MFAB_CALL_ENDED && peer->last_words)
    return mfab_zmq_deliver_last_words(group, rank);
  if (peer->state == MFAB_CALL_ENDED)
    shun(group, rank);
  if (peer->state == MFAB_CALL_LEFT)
    mfab_view_remove(group, rank, peer->has_failed ? MFAB_RANK_DIED : MFAB_RANK_LEFT);
  else if (peer->is_gone && mfab_clock_ns() < peer->lease_ns) /* `now_ns` is older than the probe's answer */
    mfab_view_remove(group, rank, MFAB_RANK_DIED);
  else if (now_ns - group->members[rank].heard_ns >= group->evict_ns)
    peer->accused = true;
  if (peer->accused)
    shun(group, rank);
  if (!peer->shunned && peer->has_beat)
    follow_accusations(group, rank);
  return MFAB_OK;
}

/* Silence is not held against a founder, whose set-up may be long. One that has turned away never comes. */
static mfab_status_t require_founder(const mfab_group_t *group, int rank) {
  const mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  if (!peer->shunned && !peer->beat.follows && (peer->beat.job == 0 || peer->beat.job == group->view->job))
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_EVICTED, "rank %d has gone while the fabric was opening", rank);
}

/* At time 0 every lease holds, so only accusations count. */
static mfab_vote_t lease_among_all(const mfab_group_t *group, int rank, uint64_t now_ns) {
  const mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  bool agrees = rank == group->rank || (is_peer(group, rank) && !peer->accused && peer->lease_ns >= now_ns);
  return agrees ? MFAB_VOTE_FOR : MFAB_VOTE_AGAINST;
}

/* A rank that is entering is known only to some, so it can only break a tie. */
static mfab_vote_t lease_among_members(const mfab_group_t *group, int rank, uint64_t now_ns) {
  mfab_vote_t vote = group->members[rank].lost ? MFAB_VOTE_NONE : lease_among_all(group, rank, now_ns);
  return vote == MFAB_VOTE_FOR && group->members[rank].entering ? MFAB_VOTE_IN_A_TIE : vote;
}

/* The last quarter of a deadline is for clocks that differ in rate. */
static mfab_vote_t pledge(const mfab_group_t *group, int rank, uint64_t now_ns) {
  uint64_t pledged_ns = group->zmq->peers[rank].pledged_ns;
  bool holds = rank == group->rank || (pledged_ns > 0 && now_ns < pledged_ns + group->evict_ns / 4 * 5);
  return holds ? MFAB_VOTE_FOR : MFAB_VOTE_AGAINST;
}

static bool has_lapsed(const mfab_group_t *group, uint64_t now_ns) {
  return group->zmq->has_lapsed ||
         (group->starts_with_majority && is_settled(group) && !mfab_zmq_has_majority(group, pledge, now_ns));
}

bool mfab_zmq_is_in_doubt(const mfab_group_t *group, uint64_t now_ns) {
  return is_settled(group) &&
         (has_lapsed(group, now_ns) || !mfab_zmq_has_majority(group, lease_among_members, now_ns));
}

static mfab_status_t recover_from_lapse(mfab_group_t *group, uint64_t now_ns) {
  group->zmq->has_lapsed = !mfab_zmq_has_majority(group, lease_among_all, now_ns);
  if (mfab_zmq_has_majority(group, lease_among_all, 0))
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_EVICTED,
                   "this rank is in a minority, and has been out of touch with the rest for "
                   "so long that another job may run");
}

static bool do_all_accuse(const mfab_group_t *group, int accused) {
  for (int rank = 0; rank < group->size; rank++) {
    const mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
    if (!is_peer(group, rank) || peer->accused || group->members[rank].entering)
      continue;
    if (peer->shunned || peer->beat.epoch != group->epoch || !mfab_rank_set_has(&peer->beat.accused, accused))
      return false;
  }
  return true;
}

static mfab_status_t vote(mfab_group_t *group) {
  int accused = -1;
  bool unanimous = true;
  for (int rank = group->size - 1; rank >= 0; rank--)
    if (is_peer(group, rank) && group->zmq->peers[rank].accused) {
      accused = rank;
      unanimous &= do_all_accuse(group, rank);
    }
  if (accused < 0)
    return MFAB_OK;
  if (group->members[group->rank].entering || !mfab_zmq_has_majority(group, lease_among_members, 0))
    return mfab_fail(MFAB_ERR_EVICTED, "this rank is in a minority: it has not heard rank %d for %g s",
                     accused, (double)group->evict_ns / 1e9);
  for (int rank = accused; unanimous && rank < group->size; rank++)
    if (group->zmq->peers[rank].accused)
      mfab_view_remove(group, rank, MFAB_RANK_EVICTED);
  return mfab_view_commit(group);
}

/* A peer pings halfway through its wait. A program that hangs must not outlast the ranks that wait for it. */
static mfab_status_t require_program(const mfab_group_t *group, uint64_t now_ns) {
  double patience_s = group->timeout_s * 0.45;
  if (group->awaited_ns == 0 || !mfab_in_background() ||
      (double)mfab_excess(now_ns, group->awaited_ns) / 1e9 < patience_s)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_EVICTED, "this rank's program made no call for %g s while a peer waited",
                   patience_s);
}

static mfab_beat_t describe_member(const mfab_group_t *group) {
  mfab_beat_t beat = {.job = group->view->job, .epoch = group->epoch, .has_nccl = group->has_nccl};
  beat.ready = is_settled(group);
  for (int rank = 0; rank < group->size; rank++) {
    if (!group->members[rank].lost)
      mfab_rank_set_add(&beat.ranks, rank);
    if (group->zmq->peers[rank].accused)
      mfab_rank_set_add(&beat.accused, rank);
    if (group->zmq->peers[rank].probe.lifeline == MFAB_LIFELINE_CLOSED)
      mfab_rank_set_add(&beat.closed, rank);
  }
  return beat;
}

static mfab_status_t keep_members(mfab_group_t *group, uint64_t now_ns) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < group->size; rank++)
    if (is_peer(group, rank))
      status = judge(group, rank, now_ns);
  for (int rank = 0; status >= 0 && !group->on_loss && rank < group->size; rank++)
    if (is_peer(group, rank))
      status = require_founder(group, rank);
  if (status >= 0)
    status = mfab_view_commit(group);
  if (status >= 0)
    status = vote(group);
  if (status >= 0 && group->zmq->has_lapsed)
    status = recover_from_lapse(group, now_ns);
  if (status >= 0)
    status = require_program(group, now_ns);
  if (status < 0)
    return status;
  group->holds = mfab_zmq_is_in_doubt(group, now_ns);
  mfab_beat_t beat = describe_member(group);
  mfab_entry_sponsor(group, &beat);
  status = mfab_beats_send(group, &beat, now_ns);
  return status < 0 ? status : mfab_view_commit(group);
}

mfab_status_t mfab_zmq_tend(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  uint64_t now_ns = mfab_clock_ns();
  if (now_ns - zmq->tended_ns < MFAB_LOOK_EVERY_NS || zmq->guard.inherited || zmq->has_parted)
    return MFAB_OK;
  zmq->has_lapsed = has_lapsed(group, now_ns); /* before new pledges can hide a gap */
  note_signs_of_life(group, now_ns);
  for (int rank = 0; rank < group->size; rank++)
    if (rank != group->rank)
      probe(group, rank, now_ns);
  mfab_status_t status = mfab_zmq_call_outsiders(group);
  if (status < 0)
    return status;
  return group->view->job == 0 ? mfab_entry_knock(group, now_ns) : keep_members(group, now_ns);
}
