/* The heartbeats of a group that heals. They go to every rank that is connected, in the job or outside it. */
#include "transport/group/zmq/carrier_state.h"

#include <mailfab/detail/atomics.h>

#include <string.h>

enum { BEATS_PER_DEADLINE = 8, LONGEST_BEAT_NS = 250000000 };

static uint64_t beat_period_ns(const mfab_group_t *group) {
  return mfab_min(group->evict_ns / BEATS_PER_DEADLINE, LONGEST_BEAT_NS);
}

/* Incarnations are random, so their sum tells one set of processes from another. */
uint64_t mfab_beat_digest(const mfab_group_t *group, const mfab_rank_set_t *ranks) {
  uint64_t digest = 0;
  for (int rank = 0; rank < group->size; rank++)
    if (mfab_rank_set_has(ranks, rank))
      digest += rank == group->rank ? group->zmq->incarnation : group->zmq->peers[rank].called_incarnation;
  return digest | 1;
}

const mfab_beat_t *mfab_beat_of(const mfab_group_t *group, int rank) {
  const mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  return rank != group->rank && peer->has_beat && mfab_zmq_is_connected(group, rank) ? &peer->beat : NULL;
}

/* A rank outside may be let into the job of any beat that it hears. */
static void take_promises(mfab_group_t *group, mfab_zmq_peer_t *peer) {
  const mfab_beat_t *beat = &peer->beat;
  uint64_t job = group->view->job;
  if (beat->echo_ns > 0)
    peer->lease_ns = mfab_max(peer->lease_ns, beat->echo_ns + group->evict_ns);
  if (beat->follows || (beat->job != 0 && (job == 0 || beat->job == job)))
    peer->pledged_ns = mfab_max(peer->pledged_ns, beat->echo_ns);
  for (int rank = 0; job == 0 && rank < group->size; rank++) {
    mfab_probe_t *probe = &group->zmq->peers[rank].probe;
    if (probe->lifeline == MFAB_LIFELINE_NONE && mfab_rank_set_has(&beat->closed, rank)) {
      probe->lifeline = MFAB_LIFELINE_CLOSED;
      probe->started_ns = 0;
    }
  }
}

mfab_status_t mfab_beat_take(mfab_group_t *group, int rank, const mfab_frame_in_t *frame) {
  mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  const uint64_t version = MFAB_WIRE_VERSION;
  bool is_running = group->view && group->view->job != 0; /* so no newcomer may stop it */
  if (frame->bytes != sizeof peer->beat || memcmp(frame->body, &version, sizeof version) != 0)
    return is_running ? MFAB_OK
                      : mfab_fail(MFAB_ERR_PEER,
                                  "rank %d speaks another wire version; use one mailfab on all", rank);
  memcpy(&peer->beat, frame->body, sizeof peer->beat);
  peer->has_beat = peer->beat.evict_ns == group->evict_ns;
  group->has_nccl |= peer->beat.has_nccl != 0;
  if (peer->has_beat && group->view)
    take_promises(group, peer);
  if (peer->has_beat || is_running)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_ARGUMENT,
                   "the ranks differ in evict_s (MAILFAB_EVICT): rank %d has %g, and rank %d has %g", rank,
                   (double)peer->beat.evict_ns / 1e9, group->rank, (double)group->evict_ns / 1e9);
}

mfab_status_t mfab_beats_send(mfab_group_t *group, const mfab_beat_t *beat, uint64_t now_ns) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  bool is_due = now_ns >= zmq->next_beat_ns || memcmp(beat, &zmq->last_beat, sizeof *beat) != 0;
  if (!is_due)
    return MFAB_OK;
  zmq->last_beat = *beat;
  zmq->next_beat_ns = now_ns + beat_period_ns(group);
  mfab_beat_t sent = *beat;
  sent.version = MFAB_WIRE_VERSION;
  sent.evict_ns = group->evict_ns;
  sent.clock_ns = now_ns;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < group->size; rank++) {
    const mfab_zmq_peer_t *peer = &zmq->peers[rank];
    sent.echo_ns = peer->has_beat ? peer->beat.clock_ns : 0;
    if (peer->route.length > 0 && !peer->shunned)
      status = mfab_zmq_send(group, rank, MFAB_FRAME_BEAT, &sent, sizeof sent);
  }
  return status;
}
