/* A pass is one batch of a home's work on its device: it may hear signals, may shortlist, and ends with a
 * receipt that the host polls. Each backend fills the table below. */
#ifndef MFAB_CONSENSUS_PASS_H
#define MFAB_CONSENSUS_PASS_H

#include "consensus/tile.h"

#include <mailfab/ftm.h>

MFAB_BEGIN_DECLS

enum {
  /* Signals count for the round to be shortlisted next and the two after it. The fourth sheet of readings
   * is being wiped meanwhile. */
  MFAB_HEARD_ROUNDS = 3,
  MFAB_SHEETS = 4,

  /* The kernels deal the tiles into sets of groups of strands, and keep their maxima. */
  MFAB_STRANDS_PER_GROUP = 32,
  MFAB_GROUPS_PER_SET = 4096,
  MFAB_FOCUS_PER_SET = 1024,
};

/* This rank's outbox, and its inbox. */
enum { MFAB_SOURCE_OWN, MFAB_SOURCE_PEERS, MFAB_SOURCES };

/* Since the start. */
typedef struct mfab_counts {
  uint64_t heard[MFAB_SOURCES];
  uint64_t on_sheet[MFAB_SHEETS]; /* records, by their round's sheet */
  uint64_t ignored;
} mfab_counts_t;

typedef struct mfab_receipt {
  mfab_counts_t counts;
  uint64_t shortlisted;
  uint64_t pass; /* stored last, with release at system scope */
} mfab_receipt_t;

/* In device memory. The last two are zero between passes. */
typedef struct mfab_workspace {
  mfab_counts_t counts;
  uint32_t survivors;
  uint32_t blocks_done;
} mfab_workspace_t;

typedef struct mfab_pin_change {
  uint32_t index;
  uint32_t rank;
  uint64_t until; /* 0 leaves it as it is */
} mfab_pin_change_t;

typedef struct mfab_hold_change {
  uint32_t index;
  uint32_t hold;
} mfab_hold_change_t;

/* Where the signals of some rounds go. */
typedef struct mfab_table {
  const mfab_plot_t *plots;
  const int16_t *plot_of;
  uint32_t *sheets;
  uint32_t tiles;
} mfab_table_t;

typedef struct mfab_pass {
  mfab_rules_t rules;
  mfab_field_t field;
  uint32_t *sheets;
  mfab_workspace_t *workspace;
  uint64_t *keys;      /* for each tile */
  uint64_t *survivors; /* the same */
  uint64_t *maxima;
  uint64_t *staged;    /* for a list, as is the next; both have room for a tile more */
  uint64_t *shortlist; /* pinned, as is the receipt */
  mfab_receipt_t *receipt;
  uint64_t number;
  uint32_t multiprocessors;
  bool overlaps_launches; /* set by `prepare` */
  uint32_t coming_round;  /* the low bits of a reconfiguration's first round, */
  mfab_table_t coming;    /* and where signals go from then on. Zeroed unless one is coming */
} mfab_pass_t;

typedef struct mfab_hearing {
  mfab_subscription_t *subscriptions[MFAB_SOURCES]; /* NULL where there is nothing to pop */
  mfab_pbm_view_t views[MFAB_SOURCES];
  uint64_t expected; /* a guess at the records */
  bool wipes;        /* the sheet that no heard round uses */
} mfab_hearing_t;

/* All run within the device's scope, in stream order. */
typedef struct mfab_pass_ops {
  mfab_status_t (*prepare)(mfab_pass_t *pass);
  mfab_status_t (*pin)(mfab_pin_t *pins, const mfab_pin_change_t *changes, uint32_t count,
                       mfab_stream_t stream);
  mfab_status_t (*hold)(uint32_t *holds, const mfab_hold_change_t *changes, uint32_t count,
                        mfab_stream_t stream);
  mfab_status_t (*hear)(const mfab_pass_t *pass, const mfab_hearing_t *hearing, mfab_stream_t stream);
  /* A pass ends with one of these. */
  mfab_status_t (*shortlist)(const mfab_pass_t *pass, mfab_stream_t stream);
  mfab_status_t (*report)(const mfab_pass_t *pass, mfab_stream_t stream);
} mfab_pass_ops_t;

extern const mfab_pass_ops_t mfab_pass_ops_cpu;
extern const mfab_pass_ops_t mfab_pass_ops_cuda;

/* A pass ends though observers keep pushing. An inbox's capacity counts only its own ring, so the outbox's
 * stands in for the records that the peers have yet to tell of. */
MFAB_TILE_MATH uint64_t mfab_most_heard(const mfab_hearing_t *hearing, uint32_t source) {
  return hearing->views[source].capacity + hearing->views[MFAB_SOURCE_OWN].capacity + hearing->expected;
}

MFAB_TILE_MATH uint32_t mfab_group_sets(uint32_t wanted) {
  return wanted ? (wanted + MFAB_FOCUS_PER_SET - 1) / MFAB_FOCUS_PER_SET : 1;
}

MFAB_TILE_MATH uint32_t mfab_strands(uint32_t groups, uint32_t tiles) {
  uint32_t rows = (tiles + groups - 1) / groups;
  return groups * (rows < MFAB_STRANDS_PER_GROUP ? rows : (uint32_t)MFAB_STRANDS_PER_GROUP);
}

MFAB_TILE_MATH size_t mfab_sheet_words(const mfab_pass_t *pass) {
  return (size_t)pass->rules.observers * pass->field.tiles;
}

MFAB_TILE_MATH uint32_t *mfab_sheet(const mfab_pass_t *pass, uint64_t round) {
  return pass->sheets + round % MFAB_SHEETS * mfab_sheet_words(pass);
}

MFAB_TILE_MATH void mfab_change_pin(mfab_pin_t *pins, mfab_pin_change_t change) {
  mfab_pin_t pin = pins[change.index];
  pin.until = change.until ? change.until : (uint64_t)pin.until;
  pin.rank = change.rank;
  pins[change.index] = pin;
}

MFAB_TILE_MATH bool mfab_signal_is_timely(const mfab_pass_t *pass, const mfab_signal_t *signal) {
  return signal->round - (uint32_t)pass->rules.round < MFAB_HEARD_ROUNDS;
}

MFAB_TILE_MATH mfab_table_t mfab_table_for(const mfab_pass_t *pass, uint32_t round) {
  if (pass->coming.sheets && (int32_t)(round - pass->coming_round) >= 0)
    return pass->coming;
  mfab_table_t table = {pass->field.plots, pass->field.plot_of, pass->sheets, pass->field.tiles};
  return table;
}

/* Where score `at` of a record belongs, or NULL. Sets `*ignored` for a bad score of this home, and for the
 * first score of a bad record. */
MFAB_TILE_MATH uint32_t *mfab_signal_cell(const mfab_pass_t *pass, const mfab_signal_t *signal, uint32_t at,
                                          bool *ignored) {
  uint32_t scores = (uint32_t)signal->tiles * signal->observers;
  mfab_table_t table = mfab_table_for(pass, signal->round);
  int plot_index =
      signal->producer < MFAB_MAX_PRODUCERS ? table.plot_of[signal->producer] : (int)MFAB_UNKNOWN_PRODUCER;
  bool sound = mfab_signal_is_timely(pass, signal) && plot_index != MFAB_UNKNOWN_PRODUCER &&
               scores <= MFAB_SIGNAL_SCORES;
  *ignored = !sound && at == 0;
  if (!sound || plot_index == MFAB_ELSEWHERE || at >= scores)
    return NULL;
  const mfab_plot_t *plot = &table.plots[plot_index];
  uint64_t tile = (uint64_t)signal->first_tile + at / signal->observers;
  uint32_t observer = signal->first_observer + at % signal->observers;
  *ignored =
      tile >= plot->tiles || observer >= pass->rules.observers || mfab_score_is_bad(signal->scores[at]);
  if (*ignored)
    return NULL;
  size_t row = signal->round % MFAB_SHEETS * pass->rules.observers + observer;
  return table.sheets + row * table.tiles + plot->first + tile;
}

MFAB_END_DECLS
#endif
