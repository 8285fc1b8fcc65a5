/* --decisions: a JSON line for each chosen tile. Where the job outlives a death, every rank keeps the latest
 * lines, so that the next writer can go on without a gap. */
#ifndef MAILFAB_OUTPUTS_DECISIONS_H
#define MAILFAB_OUTPUTS_DECISIONS_H

#include "launch/output.h"
#include "launch/site/outputs/snapshot.h"

/* A peer can be one decision ahead of the writer, which writes each one before it takes part in the next. */
enum { DECISIONS_UNSURE_ROUNDS = 4 };

typedef struct decisions {
  output_t file;
  bool flushes_each_round;
  double flushed_us;
  size_t round_bytes[DECISIONS_UNSURE_ROUNDS]; /* of the latest rounds' lines */
} decisions_t;

/* `path` may be NULL. Close `file` after an error too. */
mfab_status_t decisions_open(decisions_t *decisions, const snapshot_t *site, const char *path);
mfab_status_t decisions_add(decisions_t *decisions, const mfab_decision_t *decision,
                            const mfab_tile_t *tiles);
/* Writes the lines that have gathered, if they are many or old. */
mfab_status_t decisions_flush_if_due(decisions_t *decisions, double now_us);

#endif
