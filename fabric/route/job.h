/* The memory of a router, and the steps that a backend runs on it.
 *
 * Each rank has a window, with a share for every sender. A dispatch stores rows into the sender's share at
 * each receiver. A combine reads the answers from that same share. A peer that is not mapped is stood in for
 * by a local window of one share, which the hosts carry across, so the steps are the same on every link. */
#ifndef MFAB_ROUTE_JOB_H
#define MFAB_ROUTE_JOB_H

#include "fabric/route/numbers.h"

#include <mailfab/route.h>

MFAB_BEGIN_DECLS

#ifdef __CUDACC__
#define ROUTE_SHARED static __host__ __device__ __forceinline__
#else
#define ROUTE_SHARED static inline
#endif

typedef enum route_phase { ROUTE_DISPATCH, ROUTE_COMBINE, ROUTE_PHASES } route_phase_t;

/* In the order in which they are reported. */
typedef enum route_fault {
  ROUTE_FINE,
  ROUTE_TOO_MANY,
  ROUTE_OVERFLOW,
  ROUTE_OTHER_FORM,
  ROUTE_BAD_ID,
  ROUTE_FAULTS
} route_fault_t;

typedef enum route_part {
  ROUTE_ROWS,
  ROUTE_SCALES,
  ROUTE_EXPERTS,
  ROUTE_WEIGHTS,
  ROUTE_ORIGINS,
  ROUTE_ANSWERS,
  ROUTE_PARTS
} route_part_t;

/* What one peer writes at the start of a window. See notes.h. */
typedef struct route_post {
  uint64_t notes[MFAB_ROUTE_MAX_FLIGHTS][ROUTE_PHASES];
  uint64_t gone;    /* not 0 once the peer has given this rank up, or the fabric has lost the peer */
  uint64_t stalled; /* changes when the peer has waited half of the deadline for another */
  uint64_t padding[10];
} route_post_t;

enum { ROUTE_POSTS_BYTES = MFAB_ROUTE_MAX_RANKS * sizeof(route_post_t) };

/* A flight's state on the device. It advances there, so that a graph can be replayed. */
typedef struct route_flight {
  uint64_t bad_id;   /* the fault of the first row that has one, with the row inverted; or 0 */
  uint32_t overflow; /* the rows that the groups needed, if that is past their capacity; or 0 */
  uint32_t stamps[MFAB_ROUTE_MAX_RANKS];
  uint32_t sent[MFAB_ROUTE_MAX_RANKS];
  int32_t counts[MFAB_ROUTE_MAX_RANKS];
  uint32_t answers[MFAB_ROUTE_MAX_RANKS]; /* not 0 while that rank's answers are to be had */
  uint64_t stalls[MFAB_ROUTE_MAX_RANKS];  /* its `stalled`, when its last note was heard */
  uint64_t traffic[MFAB_ROUTE_MAX_RANKS][3];
} route_flight_t;

enum { ROUTE_TRAFFIC_ROWS, ROUTE_TRAFFIC_OUT, ROUTE_TRAFFIC_BACK };

typedef struct route_state {
  uint64_t absent; /* a bit for each rank. None is ever cleared */
  route_flight_t flights[MFAB_ROUTE_MAX_FLIGHTS];
} route_state_t;

/* Pinned memory, where the steps and the host meet. */
typedef struct route_board {
  uint64_t faults[ROUTE_FAULTS]; /* the first of each kind that the host has yet to report */
  uint64_t absent[MFAB_ROUTE_MAX_RANKS];
  uint64_t outgoing[MFAB_ROUTE_MAX_FLIGHTS][MFAB_ROUTE_MAX_RANKS]; /* the notes that hosts carry */
  uint64_t incoming[MFAB_ROUTE_MAX_FLIGHTS][ROUTE_PHASES][MFAB_ROUTE_MAX_RANKS];
  uint64_t one; /* the source of the copies that set `gone` */
  uint64_t traffic[3];
} route_board_t;

/* An id's place: its owner, and its row's slot there. ROUTE_REPEAT marks all but a row's first at an owner.
 */
enum {
  ROUTE_NOWHERE = -1,
  ROUTE_OWNER_SHIFT = 24,
  ROUTE_REPEAT = 1 << 23,
  ROUTE_SLOT_MASK = ROUTE_REPEAT - 1
};

/* One flight as the steps see it. The calls fill in what the user brings. */
typedef struct route_job {
  uint32_t rank;
  uint32_t ranks;
  uint32_t experts;
  uint32_t top_k;
  uint32_t max_rows;
  uint32_t local_experts;
  uint32_t flight;
  uint32_t multiprocessors; /* this rank's share of its GPU's */
  route_phase_t phase;
  bool hosted; /* the hosts carry the notes, and have waited for them */
  bool tells;  /* which halves of the meeting this call makes */
  bool hears;
  bool grouped;
  bool starts_early;  /* a kernel may be launched while the last one ends */
  uint32_t form;      /* a digest of the rows' or the answers' shape */
  uint32_t refused;   /* the rows that were brought, if they are too many; `rows.count` is then 0 */
  uint32_t row_bytes; /* as a row travels, with so many scales */
  uint32_t scale_count;
  uint32_t width; /* of an answer */
  uint32_t answer_bytes;
  route_type_t type;
  uint64_t mapped; /* a bit for each rank */
  uint64_t timeout_ns;
  route_state_t *state;
  route_board_t *board;
  int32_t *places;    /* [max_rows, top_k] */
  int32_t *positions; /* [ranks, max_rows, top_k]: where each id's row lies in the groups, or -1 */
  const void *answers;
  void *sums;
  uint32_t *missing;
  uint64_t part_offsets[ROUTE_PARTS]; /* in a window of one share */
  uint64_t share_bytes[ROUTE_PARTS];
  mfab_rows_t rows;
  mfab_groups_t groups;
  unsigned char *windows[MFAB_ROUTE_MAX_RANKS];
} route_job_t;

ROUTE_SHARED uint32_t route_first_expert(const route_job_t *job, uint32_t rank) {
  return (rank * job->experts + job->ranks - 1) / job->ranks;
}

ROUTE_SHARED bool route_is_mapped(const route_job_t *job, uint32_t rank) {
  return job->mapped >> rank & 1;
}

/* Answers are dense across the shares, since only their window's owner writes them. The other parts keep
 * their places whatever the form, so that a late sender cannot write over another's. */
ROUTE_SHARED unsigned char *route_share_in(const route_job_t *job, unsigned char *window, uint32_t shares,
                                           uint32_t share, route_part_t part) {
  uint64_t bytes =
      part == ROUTE_ANSWERS ? (uint64_t)job->max_rows * job->answer_bytes : job->share_bytes[part];
  return window + ROUTE_POSTS_BYTES + shares * job->part_offsets[part] + share * bytes;
}

/* A sender's share at this rank. */
ROUTE_SHARED unsigned char *route_share_of(const route_job_t *job, uint32_t sender, route_part_t part) {
  return route_share_in(job, job->windows[job->rank], job->ranks, sender, part);
}

/* This rank's share at a peer. */
ROUTE_SHARED unsigned char *route_share_at(const route_job_t *job, uint32_t peer, route_part_t part) {
  bool mapped = route_is_mapped(job, peer);
  return route_share_in(job, job->windows[peer], mapped ? job->ranks : 1, mapped ? job->rank : 0, part);
}

ROUTE_SHARED route_post_t *route_post(const route_job_t *job, uint32_t at, uint32_t from) {
  return (route_post_t *)job->windows[at] + from;
}

/* The bytes of one row in a part. */
ROUTE_SHARED uint64_t route_slot_bytes(const route_job_t *job, route_part_t part) {
  switch (part) {
  case ROUTE_ROWS:
    return job->row_bytes;
  case ROUTE_SCALES:
    return job->scale_count * sizeof(float);
  case ROUTE_ORIGINS:
    return sizeof(int32_t);
  case ROUTE_ANSWERS:
    return job->answer_bytes;
  default:
    return job->top_k * sizeof(int32_t);
  }
}

ROUTE_SHARED route_flight_t *route_flight(const route_job_t *job) {
  return &job->state->flights[job->flight];
}

ROUTE_INLINE int64_t route_id(const route_job_t *job, uint32_t row, uint32_t k) {
  size_t index = (size_t)row * job->top_k + k;
  return job->rows.wide_ids ? ((const int64_t *)job->rows.ids)[index]
                            : ((const int32_t *)job->rows.ids)[index];
}

/* -1 for an id that names no expert. */
ROUTE_INLINE int route_owner(const route_job_t *job, int64_t id) {
  return (uint64_t)id < job->experts ? (int)((uint32_t)id * job->ranks / job->experts) : -1;
}

/* Each does its part of a call, in stream order. Those that meet go by the job's `tells` and `hears`. */
typedef struct route_steps {
  mfab_status_t (*send)(const route_job_t *job, mfab_stream_t stream); /* stores the rows, and then meets */
  mfab_status_t (*meet)(const route_job_t *job, mfab_stream_t stream);
  mfab_status_t (*group)(const route_job_t *job, mfab_stream_t stream);
  mfab_status_t (*answer)(const route_job_t *job, mfab_stream_t stream); /* fills the window's answers */
  mfab_status_t (*sum)(const route_job_t *job, mfab_stream_t stream);    /* meets, and then sums */
  mfab_status_t (*load)(bool *starts_early);
  mfab_status_t (*finish)(void); /* waits for every stream */
} route_steps_t;

extern const route_steps_t mfab_route_cpu;
extern const route_steps_t mfab_route_cuda;

MFAB_END_DECLS
#endif
