/* --decisions: a JSON line for each chosen tile. Where the job outlives a death, every rank keeps the latest
 * lines, so that the next writer can go on without a gap. */
#ifndef MAILFAB_OUTPUTS_DECISIONS_H
#define MAILFAB_OUTPUTS_DECISIONS_H

#include "launch/site/outputs/source_names.h"
#include "launch/site/outputs/stream.h"

/* A peer can be one decision ahead of the writer, which writes each one before it takes part in the next. */
enum { DECISIONS_UNSURE_ROUNDS = 4 };

typedef struct decisions {
  const snapshot_t *site;
  const source_names_t *names;
  stream_t stream;
  /* A decision that only a lost writer had taken is voted again, and a journal cannot be cut back. So there a
   * round's lines are held until the next decision shows that every rank has taken it. */
  output_t held;
  uint64_t rounds;                             /* whose lines the stream has been given */
  size_t round_bytes[DECISIONS_UNSURE_ROUNDS]; /* of the latest rounds' lines */
} decisions_t;

/* `path` may be NULL. Close them after an error too. */
mfab_status_t decisions_open(decisions_t *decisions, const snapshot_t *site, const source_names_t *names,
                             const char *path);
void decisions_close(decisions_t *decisions);

/* The lines that may not be in the file yet, for a rank that joins: it may be the next to write. */
void decisions_export(const decisions_t *decisions, output_t *to);
void decisions_import(decisions_t *decisions, const char *lines, size_t bytes);
mfab_status_t decisions_add(decisions_t *decisions, const mfab_decision_t *decision,
                            const mfab_tile_t *tiles);
mfab_status_t decisions_take_over(decisions_t *decisions);
/* After the last decision: writes all that is left. */
mfab_status_t decisions_finish(decisions_t *decisions);

#endif
