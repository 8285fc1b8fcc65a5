/* The mailboxes that signals travel through, and the counts by which a home knows that it has them all. */
#ifndef MFAB_ROUNDS_SIGNALS_H
#define MFAB_ROUNDS_SIGNALS_H

#include "consensus/score/pass.h"
#include "fabric/fabric_state.h"

/* Counts of records: for the rounds before the next that this home fuses, and for those from it on. */
typedef struct mfab_signal_dues {
  uint64_t earlier;
  uint64_t coming[MFAB_SHEETS];
} mfab_signal_dues_t;

typedef struct mfab_signals {
  mfab_group_t *group;
  mfab_pbm_t *outbox;
  mfab_pbm_t *inbox;       /* NULL for a rank alone */
  mfab_channel_t *channel; /* NULL for a rank alone, or that joined later */
  mfab_subscription_t *sources[MFAB_SOURCES];
  uint64_t inbox_records;
  bool *listeners;
  bool *linked; /* by the channel; see relay.h for a rank that returns */
  bool listening;

  uint64_t pushed;    /* the sum of this rank's counts */
  uint64_t announced; /* to the channel */
  uint64_t closed;    /* rounds */
  uint64_t told;      /* rounds whose count the listeners have */
  uint64_t asked;     /* rounds whose count one of them waits for */

  uint64_t round;          /* the next that this home fuses */
  uint64_t *counted;       /* by peer: rounds whose count is here */
  mfab_signal_dues_t dues; /* from all peers */
  mfab_signal_dues_t *dues_by_peer;
  /* Which rounds a dead peer's last records are for is unknown, so they count once all those have passed. */
  uint64_t strays;
  uint64_t strays_due_in;
  uint64_t relayed; /* records, into the inbox */
  bool leaving;
} mfab_signals_t;

/* Collective; any rank's error in `so_far` fails all. Agree with the peers before the first push. Close it
 * also after a failure. */
mfab_status_t mfab_signals_open(mfab_signals_t *signals, mfab_fabric_t *fabric, const bool *listeners,
                                uint64_t records_per_round, mfab_status_t so_far);
/* For a guest, which has no channel. Not collective. */
mfab_status_t mfab_signals_open_apart(mfab_signals_t *signals, mfab_fabric_t *fabric,
                                      uint64_t records_per_round);
/* For a guest, once it has its seat. */
void mfab_signals_begin_at(mfab_signals_t *signals, uint64_t round);
mfab_status_t mfab_signals_close(mfab_signals_t *signals);

/* A round that is closed with a map has no records, and does not wait for the peers'. */
mfab_status_t mfab_signals_close_round(mfab_signals_t *signals, bool by_map, uint64_t records,
                                       mfab_stream_t stream);
/* The outbox has had this many records in all, so the peers may hear them, whether or not their round is
 * closed. */
mfab_status_t mfab_signals_forward(mfab_signals_t *signals, uint64_t records);

/* A peer that has yet to give its count for `round`, or -1. */
int mfab_signals_uncounted(const mfab_signals_t *signals);
/* The peers' records up to and including `round`. */
uint64_t mfab_signals_due(const mfab_signals_t *signals);
/* The peers' records that have reached the inbox. */
uint64_t mfab_signals_delivered(const mfab_signals_t *signals);
/* The relay has put a record with this round into the inbox. */
void mfab_signals_count_relayed(mfab_signals_t *signals, uint32_t round);
void mfab_signals_next_round(mfab_signals_t *signals);

/* Expects no more of a dead peer than it has sent. */
mfab_status_t mfab_signals_forget(mfab_signals_t *signals, int rank);

/* Sends every peer a last message. Once no rank has a straggler, nothing of these rounds is in flight. */
mfab_status_t mfab_signals_leave(mfab_signals_t *signals, mfab_stream_t stream);
/* A peer that has yet to leave, or to take this rank's records; or -1. */
int mfab_signals_straggler(const mfab_signals_t *signals);

#endif
