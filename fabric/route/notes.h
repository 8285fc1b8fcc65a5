/* How the ranks meet, twice in a step: each tells every other a note, and hears theirs.
 *
 * No other flow control is needed. A rank writes rows again only after its combine, whose notes say that the
 * last ones were read. It writes answers again only after a dispatch, whose notes say the same of those.
 *
 * A rank whose note does not come is absent from then on: it is sent nothing, and nothing of it is believed.
 * It may still be reading answers, so it is told before they are overwritten, and looks again once it has
 * read them. */
#ifndef MFAB_ROUTE_NOTES_H
#define MFAB_ROUTE_NOTES_H

#include "fabric/route/job.h"

#include <mailfab/detail/atomics.h>

/* A note is a stamp of 12 bits, a form of 20, a fault of 2 and a count of 30. */
enum { ROUTE_STAMP_MASK = 0xfff, ROUTE_FORM_MASK = 0xfffff, ROUTE_COUNT_MASK = 0x3fffffff };
#define ROUTE_NO_NOTE UINT64_MAX

/* A fault's record is its kind in 8 bits, a rank or a row in 24, and a count or an id in 32. */
enum { ROUTE_SUBJECT_MASK = 0xffffff };

ROUTE_SHARED uint32_t route_note_stamp(uint64_t note) {
  return (uint32_t)(note >> 52);
}

ROUTE_SHARED uint32_t route_note_form(uint64_t note) {
  return (uint32_t)(note >> 32) & ROUTE_FORM_MASK;
}

ROUTE_SHARED route_fault_t route_note_fault(uint64_t note) {
  return (route_fault_t)(note >> 30 & 3);
}

ROUTE_SHARED uint32_t route_note_count(uint64_t note) {
  return (uint32_t)note & ROUTE_COUNT_MASK;
}

/* A peer that a third has held up since its last note gets a second deadline, so that one death parts no
 * survivors. */
ROUTE_SHARED bool route_is_late(const route_job_t *job, uint64_t waited_ns, bool peer_stalled) {
  return waited_ns >= (peer_stalled ? 2 : 1) * job->timeout_ns;
}

ROUTE_INLINE uint64_t route_record(route_fault_t fault, uint32_t subject, uint32_t value) {
  return (uint64_t)fault << 56 | (uint64_t)subject << 32 | value;
}

ROUTE_INLINE void route_report(const route_job_t *job, uint64_t record) {
  uint64_t *first = &job->board->faults[record >> 56];
  if (mfab_load_system(first) == 0)
    mfab_store_system(first, record);
}

ROUTE_INLINE void route_note_bad_id(const route_job_t *job, uint32_t row, int64_t id) {
  int32_t shown = id > INT32_MAX ? INT32_MAX : id < INT32_MIN ? INT32_MIN : (int32_t)id;
  mfab_fetch_max(&route_flight(job)->bad_id,
                 route_record(ROUTE_BAD_ID, row ^ ROUTE_SUBJECT_MASK, (uint32_t)shown));
}

ROUTE_INLINE void route_give_up(const route_job_t *job, uint32_t peer) {
  uint64_t *absent = &job->state->absent;
  for (uint64_t seen = mfab_load(absent); !mfab_swap_if(absent, seen, seen | 1ULL << peer);)
    seen = mfab_load(absent);
  mfab_store_system(&job->board->absent[peer], 1);
  if (route_is_mapped(job, peer))
    mfab_store_system(&route_post(job, peer, job->rank)->gone, 1);
  mfab_fence_total(); /* [gone] before any later answer */
}

/* Gives the flight's stamp. */
ROUTE_INLINE uint32_t route_tell(const route_job_t *job, uint32_t peer, bool absent) {
  route_flight_t *flight = route_flight(job);
  bool dispatches = job->phase == ROUTE_DISPATCH;
  uint32_t stamp = (flight->stamps[peer] + dispatches) & ROUTE_STAMP_MASK;
  uint32_t excess = dispatches ? job->refused : job->grouped ? flight->overflow : 0;
  uint32_t sent = dispatches ? flight->sent[peer] : (uint32_t)flight->counts[peer];
  uint64_t bad_id = dispatches && peer == job->rank ? flight->bad_id : 0;
  uint64_t fault = excess == 0 ? ROUTE_FINE : dispatches ? ROUTE_TOO_MANY : ROUTE_OVERFLOW;
  uint64_t count = excess > 0 ? mfab_min(excess, ROUTE_COUNT_MASK) : sent;
  uint64_t note = (uint64_t)stamp << 52 | (uint64_t)job->form << 32 | fault << 30 | count;
  if (job->hosted)
    mfab_store_system(&job->board->outgoing[job->flight][peer], note);
  else if (!absent) /* [note] */
    mfab_store_release_system(&route_post(job, peer, job->rank)->notes[job->flight][job->phase], note);
  flight->stamps[peer] = stamp;
  if (bad_id != 0) {
    route_report(job, bad_id ^ (uint64_t)ROUTE_SUBJECT_MASK << 32);
    flight->bad_id = 0;
  }
  if (dispatches) {
    uint64_t bytes = 0;
    for (int part = ROUTE_ROWS; part < ROUTE_ANSWERS; part++)
      bytes += route_slot_bytes(job, (route_part_t)part);
    mfab_add(&flight->traffic[peer][ROUTE_TRAFFIC_ROWS], sent);
    mfab_add(&flight->traffic[peer][ROUTE_TRAFFIC_OUT], sent * bytes);
  }
  return stamp;
}

/* `absent` is what this rank knew of the peer before. */
ROUTE_INLINE void route_hear(const route_job_t *job, uint32_t peer, bool absent, uint64_t note) {
  route_flight_t *flight = route_flight(job);
  bool came = !absent && note != ROUTE_NO_NOTE;
  bool fits = came && route_note_form(note) == job->form;
  route_fault_t fault = !came ? ROUTE_FINE : fits ? route_note_fault(note) : ROUTE_OTHER_FORM;
  if (!came && !absent)
    route_give_up(job, peer);
  if (fault != ROUTE_FINE)
    route_report(job, route_record(fault, peer, route_note_count(note)));
  bool good = came && fault == ROUTE_FINE;
  if (job->phase == ROUTE_DISPATCH) {
    flight->counts[peer] = good ? (int32_t)mfab_min(route_note_count(note), job->max_rows) : 0;
    flight->answers[peer] = fits;
  } else if (good) {
    mfab_add(&flight->traffic[peer][ROUTE_TRAFFIC_BACK],
             (uint64_t)route_note_count(note) * job->answer_bytes);
  } else {
    flight->answers[peer] = 0;
  }
}

/* Whether the peer's answers, which have been read, may have been overwritten meanwhile. Partner: [gone]. */
ROUTE_INLINE bool route_was_given_up(const route_job_t *job, uint32_t peer) {
  return mfab_load_system(&route_post(job, job->rank, peer)->gone) != 0;
}

#endif
