/* How ranks get into a group that heals. Those that find no running job found one together. One that finds a
 * job makes its fabric, and then knocks. The lowest member lets it in once it is connected to every member,
 * one rank at a time. */
#include "transport/group/zmq/carrier_state.h"

/* A job that has lost touch with these ranks stops before then; see eviction.c. */
static bool has_waited_out_other_jobs(const mfab_group_t *group, uint64_t now_ns) {
  return now_ns >= group->zmq->stirred_ns + group->evict_ns / 2 * 3;
}

/* This rank, and the connected ranks that are in `job`, or outside any for 0. Returns their number. */
static int list_ranks_of(const mfab_group_t *group, uint64_t job, mfab_beat_t *beat) {
  int count = 0;
  for (int rank = 0; rank < group->size; rank++) {
    const mfab_beat_t *theirs = mfab_beat_of(group, rank);
    if (rank != group->rank && (!theirs || theirs->job != job))
      continue;
    mfab_rank_set_add(&beat->ranks, rank);
    count++;
  }
  beat->digest = mfab_beat_digest(group, &beat->ranks);
  return count;
}

static const mfab_beat_t *find_running_job(const mfab_group_t *group) {
  for (int rank = 0; rank < group->size; rank++) {
    const mfab_beat_t *theirs = mfab_beat_of(group, rank);
    if (theirs && theirs->job != 0)
      return theirs;
  }
  return NULL;
}

static void found(mfab_group_t *group, const mfab_rank_set_t *founders) {
  const mfab_zmq_carrier_t *zmq = group->zmq;
  for (int rank = 0; rank < group->size; rank++)
    if (mfab_rank_set_has(founders, rank)) {
      mfab_view_list_founder(group, rank,
                             rank == group->rank ? zmq->incarnation : zmq->peers[rank].called_incarnation);
      zmq->peers[rank].pledged_ns = mfab_clock_ns(); /* the open cannot end without this rank */
      zmq->peers[rank].lease_ns = zmq->peers[rank].pledged_ns + group->evict_ns;
    }
  mfab_view_found(group, mfab_beat_digest(group, founders));
}

static bool are_all_ready(const mfab_group_t *group, const mfab_beat_t *ours) {
  for (int rank = 0; rank < group->size; rank++) {
    const mfab_beat_t *theirs = mfab_beat_of(group, rank);
    if (theirs && (!theirs->ready || theirs->digest != ours->digest))
      return false;
  }
  return ours->ready;
}

mfab_status_t mfab_entry_look_for_job(mfab_group_t *group, uint64_t now_ns) {
  const mfab_beat_t *running = find_running_job(group);
  if (running) {
    /* A job is named by its founders, and a peer may have founded it a moment before this rank. */
    if (mfab_rank_set_has(&running->ranks, group->rank) &&
        running->job == mfab_beat_digest(group, &running->ranks))
      found(group, &running->ranks);
    return MFAB_OK;
  }
  mfab_beat_t beat = {0};
  int count = list_ranks_of(group, 0, &beat);
  beat.ready =
      count == group->size || (group->starts_with_majority && has_waited_out_other_jobs(group, now_ns) &&
                               mfab_is_majority(count, group->size, mfab_rank_set_has(&beat.ranks, 0)));
  mfab_status_t status = mfab_beats_send(group, &beat, now_ns);
  if (status < 0 || !are_all_ready(group, &beat))
    return status < 0 ? status : MFAB_EMPTY;
  found(group, &beat.ranks);
  return MFAB_OK;
}

mfab_status_t mfab_entry_knock(mfab_group_t *group, uint64_t now_ns) {
  const mfab_beat_t *running = find_running_job(group);
  mfab_beat_t beat = {.follows = true};
  if (running) {
    group->zmq->job_seen_ns = now_ns;
    list_ranks_of(group, running->job, &beat);
    beat.knocks = group->on_loss != NULL;
  }
  /* After a long set-up the members may be calling afresh, so the job gets a deadline to be heard again. */
  if (!group->on_loss || group->zmq->job_seen_ns == 0)
    group->zmq->job_seen_ns = now_ns;
  if (now_ns - group->zmq->job_seen_ns > group->evict_ns)
    return mfab_fail(MFAB_ERR_EVICTED, "the job that this rank was joining has gone");
  return mfab_beats_send(group, &beat, now_ns);
}

static bool may_sponsor(const mfab_group_t *group, const mfab_beat_t *ours) {
  for (int rank = 0; rank < group->size; rank++) {
    if (rank == group->rank || group->members[rank].lost)
      continue;
    const mfab_beat_t *theirs = mfab_beat_of(group, rank);
    if (rank < group->rank || group->members[rank].entering || group->zmq->peers[rank].shunned || !theirs ||
        !theirs->ready)
      return false;
  }
  return ours->ready && !group->holds;
}

void mfab_entry_sponsor(mfab_group_t *group, const mfab_beat_t *ours) {
  for (int rank = 0; rank < group->size; rank++) {
    const mfab_beat_t *theirs = group->members[rank].lost ? mfab_beat_of(group, rank) : NULL;
    if (!theirs || !theirs->knocks || !may_sponsor(group, ours))
      continue;
    mfab_rank_set_t all = ours->ranks;
    mfab_rank_set_add(&all, rank);
    if (theirs->digest == mfab_beat_digest(group, &all)) {
      mfab_view_add(group, rank, group->zmq->peers[rank].called_incarnation);
      return;
    }
  }
}
