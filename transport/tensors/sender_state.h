/* The inside of the sender. sender.c takes tensors and sees them return; dispatch.c gets them to the peers,
 * with pieces.c for those in receive buffers; backlog.c tells what holds the space. */
#ifndef MFAB_TRANSPORT_SENDER_STATE_H
#define MFAB_TRANSPORT_SENDER_STATE_H

#include "local/device/marks.h"
#include "local/focus/borrowed.h"
#include "transport/links/gather.h"
#include "transport/tensors/buffers.h"
#include "transport/tensors/exports.h"
#include "transport/tensors/sender.h"
#include "transport/tensors/wire.h"

#include <sys/queue.h>

/* A load is what a reader takes at once: one tensor, or all those of a message. This many always pass,
 * whatever their size, so that a reader can hold one while it takes the next. */
enum { UNBOUNDED_LOADS = 2 };

typedef struct send {
  STAILQ_ENTRY(send) link;
  uint64_t id; /* 0 unless the tensor is out */
  int peer;
  mfab_item_t item;
  mfab_owner_t owner;
  uint32_t cell; /* as in mfab_wire_tensor_t */
  mfab_block_t block;
  mfab_forward_t forward; /* until the tensor is copied, or else until it returns */
  mfab_region_t *region;  /* the pool or registered region that it lies in, or null */
  mfab_region_t *loan;    /* the region or export that the peer is to read it in; else null, for `reason` */
  mfab_copy_reason_t reason;
  mfab_extent_t extent;
  uint64_t bytes;
  uint64_t counted_bytes; /* against `most_bytes` */
  bool ends_load;
  mfab_mark_t *ready;
  bool announced;
  mfab_room_t parcel; /* empty unless the tensor is copied */
  uint64_t offset;    /* within the parcel */
  mfab_outcome_t outcome;
  float insight;
} send_t;

typedef STAILQ_HEAD(sends, send) sends_t;

/* What is known since a tensor last left for a peer or returned from it. */
typedef struct stall {
  uint64_t since_ns; /* 0 until somebody is held up */
  uint64_t query_ns;
  bool reported;
  mfab_wire_backlog_t report;
} stall_t;

typedef struct peer {
  sends_t queued;
  uint32_t in_flight;
  uint32_t loads;
  uint32_t announced_loads;
  uint64_t bytes;
  uint64_t counted_bytes;
  stall_t stall;
  bool queried; /* and has yet to report */
  /* The first `packing` of the queued are being gathered. Later ones wait, so that all keep their order. */
  uint32_t packing;
  uint32_t jobs; /* as many, if there is a gather */
  mfab_room_t parcel;
  const void *parcel_source; /* null if each tensor ships from where it lies */
  mfab_mark_t *packed;
  /* Of the first queued send, while it goes into a receive buffer. */
  uint64_t moved_bytes;
  uint64_t piece_bytes; /* of the piece under way, or 0 */
} peer_t;

struct mfab_sender {
  mfab_mesh_t *mesh;
  mfab_regions_t *regions;
  mfab_exports_t *exports;
  mfab_staging_t *staging;
  mfab_buffers_t *buffers;
  uint32_t credits;
  uint64_t most_bytes;
  bool counts_regions; /* their tensors count against `most_bytes` too */
  bool always_copy;
  peer_t *peers;
  send_t *sends;
  uint32_t send_count;
  uint32_t ever_used; /* the others are free, and in no list */
  uint32_t free_count;
  uint32_t queued_count;
  uint32_t returned_count;
  sends_t free;
  sends_t returned;
  uint64_t sequence;
  mfab_marks_t marks;
  /* A circular buffer. Gathers run in order, so the jobs that are still needed are the newest. */
  mfab_gather_job_t *jobs;
  uint32_t job_count;
  uint32_t jobs_in_use;
  uint32_t next_job;
};

typedef enum way { WAY_NOT_YET, WAY_LEND, WAY_COPY } way_t;

static inline way_t way_of(const mfab_sender_t *sender, const send_t *send) {
  if (send->peer == sender->mesh->rank)
    return WAY_LEND;
  mfab_loan_t loan = send->loan ? send->loan->loans[send->peer] : MFAB_LOAN_NONE;
  return loan == MFAB_LOAN_MAPPED ? WAY_LEND : loan == MFAB_LOAN_PENDING ? WAY_NOT_YET : WAY_COPY;
}

/* The link would read a forwarded tensor until it returned, and a ring of ranks would hold every lease. */
static inline bool can_ship_in_place(const send_t *send) {
  return send->extent.dense && !send->forward.borrowed;
}

/* The send is in no list. */
void mfab_sender_end(mfab_sender_t *sender, send_t *send, mfab_outcome_t outcome, float insight);
/* Lends or copies the tensors that are queued for a peer, in order, as far as they are ready and have room.
 */
mfab_status_t mfab_sender_dispatch(mfab_sender_t *sender, int rank);
/* Moves the first queued send into its receive buffer. MFAB_OK once all of it is on its way. */
mfab_status_t mfab_sender_move_pieces(mfab_sender_t *sender, const send_t *send);
mfab_status_t mfab_sender_hear_report(void *context, int rank, const void *body, size_t bytes);

#endif
