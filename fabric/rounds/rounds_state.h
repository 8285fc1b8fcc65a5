/* The inside of the rounds, for the files of this folder. */
#ifndef MFAB_ROUNDS_STATE_H
#define MFAB_ROUNDS_STATE_H

#include "consensus/score/board.h"
#include "fabric/rounds/ballot_link.h"
#include "fabric/rounds/handover.h"
#include "fabric/rounds/relay.h"
#include "fabric/rounds/seating.h"
#include "fabric/rounds/signals.h"
#include "fabric/rounds/trace.h"

/* A round goes through these in order, but may go back from SHORTLISTING to INCOMPLETE. Only the oldest
 * undecided round is ever past HEARING. */
typedef enum mfab_phase {
  MFAB_PHASE_OPEN,         /* not closed yet; its place is free again once its decision is taken */
  MFAB_PHASE_HEARING,      /* closed, and waits for its signals and for the decision before */
  MFAB_PHASE_INCOMPLETE,   /* the last pass missed some of its signals */
  MFAB_PHASE_SHORTLISTING, /* a pass is fusing its scores */
  MFAB_PHASE_LEARNING,     /* waits for the last handover, and for the insight that its ballot carries */
  MFAB_PHASE_AGREEING,     /* its ballot is cast */
} mfab_phase_t;

typedef struct mfab_open_round {
  mfab_phase_t phase;
  bool by_map;
  const float *map;
  uint32_t flags;
  uint64_t pushed;  /* this rank's records, up to and including the round's */
  uint64_t untimed; /* the round's own, until they have been heard */
  uint64_t closed_ns;
  mfab_event_t ready; /* the work that the round was closed after */
  uint64_t range;     /* the profiler's, for the step that the round is in */
} mfab_open_round_t;

/* The deadline of a caller that polls for a decision or to settle. */
typedef struct mfab_patience {
  mfab_wait_t wait;
  uint64_t polled_ns; /* 0 until a poll has found nothing */
  uint64_t tiles_ended;
} mfab_patience_t;

struct mfab_rounds {
  mfab_fabric_t *fabric;
  mfab_stream_t stream;
  /* The first, but NULL on a rank that joined later. The decider has the one in force. */
  mfab_config_t *config;
  mfab_voter_t *voter;
  const mfab_decider_t *decider; /* NULL while a guest waits for its seat */
  mfab_seating_t seating;
  mfab_board_t *board;
  mfab_handover_t *handover;
  mfab_signals_t signals; /* counts the rounds closed, and those shortlisted */
  mfab_relay_t *relay;    /* NULL unless the fabric heals */
  mfab_ballot_link_t ballot_link;

  mfab_open_round_t open[MFAB_OPEN_ROUNDS];
  bool pass_runs; /* a shortlist in that phase, or else a pass that only hears */
  uint64_t pass_ended_ns;
  uint64_t delivered_at_pass; /* the peers' records that were known of when the last pass began */
  uint64_t idle_ns;           /* between looks for records that no closed round accounts for */
  bool outbox_in_use;
  mfab_list_t shortlist;
  mfab_labeller_t label;
  void *label_context;
  mfab_marker_t mark;
  void *mark_context;
  uint64_t *labels;   /* of the shortlist */
  uint32_t tiles_due; /* to be handed over */

  mfab_patience_t patience;
  uint64_t
      settle_cast_ns; /* when settling began, or its last ballot was cast; 0 unless the ranks are settling */

  uint64_t created_ns;
  mfab_histogram_t hearing_ns;
  mfab_producer_telemetry_t *producer_figures; /* never moves: a program holds it while a monitor renews it */
  mfab_rank_telemetry_t *rank_figures;
};

/* Within the device's scope. Orders the newest open round after `stream`, where it may start at once. */
mfab_status_t mfab_rounds_admit(mfab_rounds_t *rounds, mfab_stream_t stream);

static inline uint64_t mfab_rounds_taken(const mfab_rounds_t *rounds) {
  return mfab_decider_rounds(rounds->decider);
}

/* The oldest round whose decision is not taken. */
static inline mfab_open_round_t *mfab_rounds_oldest(mfab_rounds_t *rounds) {
  return &rounds->open[mfab_rounds_taken(rounds) % MFAB_OPEN_ROUNDS];
}

/* A rank that has yet to close the next round to be fused, or -1. */
static inline int mfab_rounds_uncounted(const mfab_rounds_t *rounds) {
  int rank = mfab_signals_uncounted(&rounds->signals);
  return rank >= 0 ? rank : mfab_relay_straggler(rounds->relay);
}

static inline bool mfab_rounds_are_settling(const mfab_rounds_t *rounds) {
  return rounds->settle_cast_ns != 0;
}

#endif
