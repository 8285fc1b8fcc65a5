/* What a rank knows of the peers that it cannot hear, and whether it has a majority without them. */
#include "transport/group/zmq/carrier_state.h"

enum { PROBE_THE_BROKEN_NS = 10000000 };

bool mfab_zmq_probe(mfab_group_t *group, int rank, uint64_t pause_ns, bool is_broken, uint64_t now_ns) {
  mfab_probe_t *probe = &group->zmq->peers[rank].probe;
  const mfab_endpoint_t *endpoint = &group->zmq->endpoints[rank];
  if (mfab_probe_check(probe))
    return true;
  if (mfab_probe_needs_lifeline(endpoint) && pause_ns > MFAB_RENEW_LIFELINE_NS)
    pause_ns = MFAB_RENEW_LIFELINE_NS;
  if (is_broken && !probe->running)
    pause_ns = PROBE_THE_BROKEN_NS;
  bool is_due = probe->started_ns == 0 || now_ns - probe->started_ns >= pause_ns;
  return is_due && endpoint->bytes > 0 && mfab_probe_start(probe, endpoint, now_ns);
}

bool mfab_zmq_has_majority(const mfab_group_t *group, mfab_vote_of_t vote_of, uint64_t now_ns) {
  int voters = 0;
  int votes = 0;
  bool has_lowest = false;
  for (int rank = 0; rank < group->size; rank++) {
    mfab_vote_t vote = vote_of(group, rank, now_ns);
    if (vote == MFAB_VOTE_NONE)
      continue;
    has_lowest |= voters++ == 0 && vote != MFAB_VOTE_AGAINST;
    votes += vote == MFAB_VOTE_FOR;
  }
  return mfab_is_majority(votes, voters, has_lowest);
}
