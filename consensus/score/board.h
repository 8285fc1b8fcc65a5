/* A home's board: the readings, pins and holds of its tiles on its device, and the passes over them, one at a
 * time. Call it within the device's scope. */
#ifndef MFAB_CONSENSUS_BOARD_H
#define MFAB_CONSENSUS_BOARD_H

#include "consensus/decide/select.h"
#include "consensus/score/holds.h"
#include "consensus/score/layout.h"

MFAB_BEGIN_DECLS

typedef struct mfab_board mfab_board_t;

/* `own` has the ids of this home's producers, in the order of a map's scores. `sources` may hold NULL. The
 * config outlives it. */
mfab_status_t mfab_board_create(mfab_device_t *device, const mfab_config_t *config, const uint32_t *own,
                                uint32_t own_count, mfab_subscription_t *const sources[MFAB_SOURCES],
                                mfab_board_t **board);
/* Waits for the pass that is running. */
mfab_status_t mfab_board_destroy(mfab_board_t *board);

/* Gets ready for a config that the last decision has accepted. The board hears the signals of its rounds from
 * now on, and changes over when the first of them is shortlisted. */
mfab_status_t mfab_board_prepare(mfab_board_t *board, const mfab_config_t *coming, uint32_t home);
/* For the round that was last shortlisted, or a later one. */
const mfab_layout_t *mfab_board_layout(const mfab_board_t *board, uint64_t round);

/* Notes a decision's pins for the next shortlist, which must come before the next decision. */
void mfab_board_pin(mfab_board_t *board, const mfab_decision_t *decision);

typedef struct mfab_pass_plan {
  uint64_t round; /* the next to be shortlisted; it never goes back */
  bool hears[MFAB_SOURCES];
  uint64_t expected;               /* a guess at the records waiting */
  const mfab_selector_t *selector; /* at that round; NULL makes no shortlist */
  const float *map;                /* in place of the signals */
  mfab_holds_t *holds;             /* whose changes a shortlist takes; may be NULL */
} mfab_pass_plan_t;

/* Passes may go on different streams. */
mfab_status_t mfab_board_begin(mfab_board_t *board, const mfab_pass_plan_t *plan, mfab_stream_t stream);
/* MFAB_QUEUED while a pass is running. */
mfab_status_t mfab_board_poll(mfab_board_t *board);

/* These are as of the last pass that was seen to end. */
const mfab_counts_t *mfab_board_counts(const mfab_board_t *board);
/* The records heard that were not for a round after `round`, the last pass's or a later one. */
uint64_t mfab_board_heard_through(const mfab_board_t *board, uint64_t round);
/* Lasts while the next round is shortlisted. */
mfab_list_t mfab_board_shortlist(const mfab_board_t *board);

MFAB_END_DECLS
#endif
