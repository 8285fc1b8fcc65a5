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
  size_t round_bytes[DECISIONS_UNSURE_ROUNDS]; /* of the latest rounds' lines */
} decisions_t;

/* `path` may be NULL. Close `stream` after an error too. */
mfab_status_t decisions_open(decisions_t *decisions, const snapshot_t *site, const source_names_t *names,
                             const char *path);
mfab_status_t decisions_add(decisions_t *decisions, const mfab_decision_t *decision,
                            const mfab_tile_t *tiles);

#endif
