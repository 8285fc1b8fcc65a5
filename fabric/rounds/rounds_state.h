/* The inside of the rounds, for the files of this folder. A round is closed, shortlisted, cast and taken. */
#ifndef MFAB_ROUNDS_STATE_H
#define MFAB_ROUNDS_STATE_H

#include "consensus/score/board.h"
#include "fabric/rounds/ballot_link.h"
#include "fabric/rounds/handover.h"
#include "fabric/rounds/signals.h"
#include "fabric/rounds/trace.h"

typedef struct mfab_open_round {
  bool by_map;
  const float *map;
  uint32_t flags;
  uint64_t pushed;  /* this rank's records, up to and including the round's */
  uint64_t untimed; /* the round's own, until they have been heard */
  uint64_t closed_ns;
  mfab_event_t ready;
  bool unordered; /* no pass has waited for `ready` yet */
  bool attempted;
  uint64_t range; /* of the step that it is in */
} mfab_open_round_t;

typedef enum mfab_pass_kind { MFAB_PASS_NONE, MFAB_PASS_HEAR, MFAB_PASS_SHORTLIST } mfab_pass_kind_t;

struct mfab_rounds {
  mfab_fabric_t *fabric;
  uint32_t tiles;
  mfab_stream_t stream;
  mfab_config_t *config;
  mfab_voter_t *voter;
  const mfab_decider_t *decider;
  mfab_board_t *board;
  mfab_handover_t *handover;
  mfab_signals_t signals; /* counts the rounds closed, and those shortlisted */
  mfab_ballot_link_t ballot_link;

  mfab_open_round_t open[MFAB_OPEN_ROUNDS];
  mfab_pass_kind_t running;
  uint64_t pass_ended_ns;
  uint64_t idle_ns; /* between looks for records that no closed round accounts for */
  bool outbox_in_use;
  mfab_list_t shortlist;
  mfab_labeller_t label;
  void *label_context;
  uint64_t *labels;   /* of the shortlist */
  uint32_t tiles_due; /* to be handed over */
  bool handing_over;

  bool deciding; /* within a call that takes a decision or settles */
  bool settling;
  bool waiting;
  mfab_wait_t wait;
  uint64_t polled_ns;
  uint64_t ended_at_poll;
  uint64_t settle_cast_ns;

  uint64_t created_ns;
  mfab_histogram_t hearing_ns;
  mfab_producer_telemetry_t *producer_figures;
  mfab_rank_telemetry_t *rank_figures;
};

/* Within the device's scope. Orders the newest open round after `stream`, where it may start at once. */
mfab_status_t mfab_rounds_admit(mfab_rounds_t *rounds, mfab_stream_t stream);

static inline uint64_t mfab_rounds_taken(const mfab_rounds_t *rounds) {
  return mfab_decider_rounds(rounds->decider);
}

#endif
