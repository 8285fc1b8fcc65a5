#include "local/ring/split_relink.h"
#include "local/error.h"

#include <mailfab/detail/merge.h>

static const mfab_pbm_view_t *sender_of(const mfab_split_rings_t *rings, int rank, int way) {
  return way == MFAB_BROADCAST ? &rings->outbox->ring : &rings->peers[rank].direct;
}

static mfab_status_t aim(mfab_split_rings_t *rings, int rank, int way, mfab_ring_target_t target, bool open,
                         mfab_stream_t stream) {
  mfab_ring_change_t change = {.ring = *sender_of(rings, rank, way),
                               .order = MFAB_RING_AIM,
                               .position = open,
                               .index = way == MFAB_BROADCAST ? rings->peers[rank].target : 0,
                               .target = target};
  if (way == MFAB_DIRECT)
    rings->peers[rank].direct_slots = target.records;
  return mfab_pbm_change(rings->outbox, change, stream);
}

static mfab_status_t seal(mfab_split_rings_t *rings, int rank, int way, mfab_stream_t stream) {
  mfab_split_peer_t *peer = &rings->peers[rank];
  mfab_ring_change_t change = {
      .ring = peer->sources[way], .order = MFAB_RING_SEAL, .target.credit = rings->sink.unread};
  peer->sources[way].layout = MFAB_RING_SEALED;
  peer->its_credits[way] = NULL;
  return mfab_pbm_change(rings->inbox, change, stream);
}

mfab_status_t mfab_split_cut(mfab_split_rings_t *rings, int rank, mfab_stream_t stream) {
  const mfab_split_peer_t *peer = &rings->peers[rank];
  mfab_status_t status = MFAB_OK;
  for (int way = 0; status >= 0 && way < MFAB_WAYS; way++) {
    if (peer->sources[way].layout)
      status = seal(rings, rank, way, stream);
    if (status >= 0 && peer->credits[way])
      status = aim(rings, rank, way, mfab_split_sink_target(rings, way), way == MFAB_BROADCAST, stream);
  }
  return status;
}

static mfab_status_t vacate_source(mfab_split_rings_t *rings, int rank, int way, uint64_t *end,
                                   mfab_stream_t stream) {
  const mfab_pbm_view_t *source = &rings->peers[rank].sources[way];
  mfab_ring_answer_t answer = {0};
  mfab_status_t status = seal(rings, rank, way, stream);
  if (status >= 0)
    status = mfab_pbm_ask(rings->inbox, (mfab_ring_query_t){.ring = *source, .question = MFAB_RING_COUNT},
                          &answer, NULL, stream);
  *end = answer.published;
  return status < 0
             ? status
             : mfab_pbm_change(
                   rings->inbox,
                   (mfab_ring_change_t){.ring = *source, .order = MFAB_RING_WIPE, .position = *end}, stream);
}

mfab_status_t mfab_split_vacate(mfab_split_rings_t *rings, int rank, mfab_split_places_t *places,
                                mfab_stream_t stream) {
  const mfab_split_peer_t *peer = &rings->peers[rank];
  const unsigned char *inbox = rings->inbox->memory;
  mfab_status_t status = MFAB_OK;
  *places = (mfab_split_places_t){0};
  for (int way = 0; status >= 0 && way < MFAB_WAYS && peer->sources[way].layout; way++) {
    places->records[way] = (uint64_t)(peer->sources[way].records - inbox);
    places->credits[way] = (uint64_t)((const unsigned char *)peer->credits[way] - inbox);
    status = vacate_source(rings, rank, way, &places->ends[way], stream);
  }
  return status;
}

static bool fits(uint64_t offset, uint64_t bytes, uint64_t room) {
  return offset > 0 && offset % 256 == 0 && bytes <= room && offset <= room - bytes;
}

bool mfab_split_places_fit(const mfab_split_rings_t *rings, int rank, const mfab_split_places_t *theirs,
                           uint64_t inbox_bytes) {
  const mfab_split_peer_t *peer = &rings->peers[rank];
  for (int way = 0; way < MFAB_WAYS; way++)
    if (!peer->sources[way].layout ||
        !fits(theirs->records[way], mfab_split_source_bytes(sender_of(rings, rank, way)), inbox_bytes) ||
        !fits(theirs->credits[way], mfab_split_credit_bytes(&peer->sources[way]), inbox_bytes))
      return false;
  return true;
}

mfab_status_t mfab_split_aim(mfab_split_rings_t *rings, int rank, unsigned char *inbox,
                             const mfab_split_places_t *theirs, bool gated, mfab_stream_t stream) {
  mfab_status_t status = MFAB_OK;
  for (int way = 0; status >= 0 && way < MFAB_WAYS; way++) {
    mfab_ring_target_t target = mfab_split_sink_target(rings, way); /* the peer sets its own flag */
    target.records = inbox + theirs->records[way];
    target.credit = rings->peers[rank].credits[way];
    status = aim(rings, rank, way, target, way == MFAB_BROADCAST && !gated, stream);
  }
  return status;
}

mfab_status_t mfab_split_restart(mfab_split_rings_t *rings, const mfab_pbm_view_t *sender, uint64_t position,
                                 mfab_stream_t stream) {
  return mfab_pbm_change(
      rings->outbox, (mfab_ring_change_t){.ring = *sender, .order = MFAB_RING_RESTART, .position = position},
      stream);
}

static mfab_status_t resume(mfab_split_rings_t *rings, int rank, int way, mfab_ring_credit_t *credit,
                            uint64_t position, mfab_stream_t stream) {
  mfab_split_peer_t *peer = &rings->peers[rank];
  const mfab_pbm_view_t *inbox = &rings->inbox->ring;
  mfab_ring_change_t change = {.ring = peer->sources[way], .order = MFAB_RING_RESUME, .position = position};
  change.target.credit = credit;
  change.target.in_use = mfab_inbox_flags(inbox) + (peer->sources[way].control - inbox->control);
  mfab_status_t status = mfab_pbm_change(rings->inbox, change, stream);
  if (status < 0)
    return status == MFAB_ERR_STATE ? MFAB_QUEUED : status;
  peer->sources[way].layout = MFAB_RING_SOURCE;
  peer->its_credits[way] = credit;
  return MFAB_OK;
}

mfab_status_t mfab_split_resume(mfab_split_rings_t *rings, int rank, unsigned char *inbox,
                                const mfab_split_places_t *theirs, const uint64_t positions[MFAB_WAYS],
                                mfab_stream_t stream) {
  if (pthread_mutex_trylock(&rings->inbox->lock) != 0)
    return MFAB_QUEUED;
  mfab_status_t status = MFAB_OK;
  for (int way = 0; status == MFAB_OK && way < MFAB_WAYS; way++)
    if (rings->peers[rank].sources[way].layout == MFAB_RING_SEALED)
      status = resume(rings, rank, way, (mfab_ring_credit_t *)(inbox + theirs->credits[way]), positions[way],
                      stream);
  pthread_mutex_unlock(&rings->inbox->lock);
  return status;
}
