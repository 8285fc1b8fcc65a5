/* The inside of a channel, for the files of this folder. */
#ifndef MFAB_TRANSPORT_CHANNEL_STATE_H
#define MFAB_TRANSPORT_CHANNEL_STATE_H

#include "local/device/marks.h"
#include "transport/fifo.h"
#include "transport/records/channel.h"
#include "transport/records/ring_set.h"
#include "transport/records/wire.h"

enum { MFAB_DIRECT_SENDS = 1024, MFAB_BROADCAST_FORWARDS = 2, MFAB_MOST_NOTES = 4 };

/* A transfer's count is this until its kernel has ended. */
#define MFAB_STILL_MOVING UINT64_MAX

/* A ring that this rank pushes to, as far as the host knows it. */
typedef struct mfab_outlet {
  const mfab_pbm_view_t *ring;
  uint64_t *bell;             /* null while no push can happen without the host's knowledge */
  mfab_ring_answer_t *answer; /* to a count */
  uint64_t counts;            /* begun */
  bool counting;
  uint64_t counted_ns;
  uint64_t pause_ns; /* between counts while a claim stays open */

  uint64_t claimed;
  uint64_t published;
  uint64_t since_ns;      /* when the host learnt of the records that it last found published */
  uint64_t flush_count;   /* the count whose claims a flush waits for, or 0 */
  uint64_t flush_records; /* and those */
} mfab_outlet_t;

/* A pop from an outlet into the windows of nccl, mpi and zmq peers. */
typedef struct mfab_forward {
  uint64_t most; /* records; 0 while none runs */
  uint64_t started_ns;
  uint64_t *moved; /* pinned */
} mfab_forward_t;

typedef struct mfab_departure {
  mfab_range_t parcel;
  uint64_t records[MFAB_WAYS];
  uint64_t started_ns;
} mfab_departure_t;

typedef struct mfab_arrival {
  mfab_range_t parcel; /* what is left of it */
  uint64_t ticket;
} mfab_arrival_t;

/* A host's send, until its kernel has published it. */
typedef struct mfab_direct_send {
  int peer;
  bool follows_on; /* the host made every claim before it, so its end is how far the ring is published */
  uint64_t end;
  uint64_t started_ns;
} mfab_direct_send_t;

/* The ring to a peer that its present link does not use. */
typedef struct mfab_idle_outlet {
  const mfab_pbm_view_t *ring;
  uint64_t claimed;
  uint64_t published;
  uint64_t sent;
} mfab_idle_outlet_t;

typedef struct mfab_channel_peer {
  bool lost;
  bool pauses_broadcasts;
  bool mapped;
  bool listens;
  mfab_outlet_t direct;
  mfab_idle_outlet_t idle;
  uint64_t limit; /* to which a host that is the ring's only producer may count slots out */
  bool watched;   /* by a lossy reader, within that limit */

  uint64_t sent[MFAB_WAYS];
  uint64_t answered[MFAB_WAYS];
  mfab_fifo_t unanswered; /* departures */
  mfab_forward_t forward;
  uint64_t forward_offsets[MFAB_BROADCAST_FORWARDS + 1]; /* the last is for its own */

  mfab_fifo_t arrivals;
  uint64_t *delivery; /* its count; pinned */
  bool delivering;
  uint64_t delivered_ns; /* when that was seen to end; 0 until then */
  uint64_t records;      /* that it has announced */
} mfab_channel_peer_t;

typedef struct mfab_voucher {
  uint64_t total;
  uint64_t started_ns;
  mfab_mark_t *mark;
} mfab_voucher_t;

struct mfab_channel {
  mfab_mesh_t *mesh;
  mfab_channel_options_t options;
  mfab_ring_set_t set;
  mfab_channel_peer_t *peers;
  void *pinned;
  mfab_channel_stats_t stats;

  mfab_outlet_t outbox;
  uint64_t first_broadcast; /* its position */
  int listeners;
  int *attached; /* the peers that kernels push to */
  int attached_count;
  mfab_marks_t marks;
  mfab_fifo_t vouchers;
  bool has_news; /* some peer may have records or a credit due */

  mfab_fifo_t direct_sends;
  uint64_t sends_ended;
  uint64_t flush_sends; /* those that a flush waits for */
  uint64_t *sends_done; /* pinned, by the send's number */

  mfab_subscription_t *subscription; /* to the outbox, for the nccl, mpi and zmq listeners */
  int far_listeners;
  int newcomers; /* that are about to be far listeners */
  mfab_forward_t forwards[MFAB_BROADCAST_FORWARDS];
  size_t oldest_forward;
  uint64_t forwarded;
  size_t forwarding;              /* how many run, of any outlet */
  bool broadcasts_first;          /* the ways take turns for the room in a lane */
  unsigned char **mirrors;        /* pinned: a list for each of the outbox's forwards */
  unsigned char **device_mirrors; /* their copy */

  size_t arrivals;
  size_t delivering;
  bool discards;
  int first_served;
  uint64_t delivered;
  uint64_t newest_delivery_ns;
  uint64_t full_pause_ns; /* 0 unless the last delivery found no room */
  uint64_t found_full_ns;
};

/* The host cannot see a kernel end its claim, or make room. So it looks again, ever more slowly. */
static inline uint64_t mfab_longer_pause(uint64_t pause_ns) {
  enum { FIRST_PAUSE_NS = 2000, LONGEST_PAUSE_NS = 200000 };
  return mfab_min(2 * pause_ns + FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
}

/* The side by which the host pops a ring to one nccl, mpi or zmq peer. */
static inline mfab_pbm_view_t mfab_outlet_reader(const mfab_outlet_t *outlet) {
  mfab_pbm_view_t reader = *outlet->ring;
  reader.layout = MFAB_RING_WHOLE;
  reader.side = 1;
  return reader;
}

static inline mfab_arena_t *mfab_channel_arena(const mfab_channel_t *channel, int peer) {
  return &channel->mesh->links[peer].arenas[channel->options.flow];
}

mfab_status_t mfab_channel_hear(void *context, int rank, const void *body, size_t bytes);
mfab_status_t mfab_channel_tell(mfab_channel_t *channel, int peer, mfab_wire_records_t message);
/* Tells the peer of a parcel, and waits for its answer from then on. */
mfab_status_t mfab_channel_depart(mfab_channel_t *channel, int rank, mfab_departure_t departure);
void mfab_outlet_learn(mfab_channel_t *channel, mfab_outlet_t *outlet, uint64_t published, uint64_t since_ns);

/* The parts of the channel's progress. */
mfab_status_t mfab_outlets_progress(mfab_channel_t *channel);
void mfab_direct_sends_progress(mfab_channel_t *channel);
mfab_status_t mfab_forwards_start(mfab_channel_t *channel);
mfab_status_t mfab_forwards_finish(mfab_channel_t *channel);
mfab_status_t mfab_arrivals_add(mfab_channel_t *channel, int rank, mfab_range_t parcel);
mfab_status_t mfab_arrivals_progress(mfab_channel_t *channel);
mfab_status_t mfab_arrivals_forget(mfab_channel_t *channel, int rank);

#endif
