/* One line that says how the run is going. */
#ifndef MAILFAB_OUTPUTS_PROGRESS_H
#define MAILFAB_OUTPUTS_PROGRESS_H

#include "launch/site/outputs/snapshot.h"

typedef struct progress_mark {
  double seconds;
  uint64_t rounds;
  uint64_t analysed;
} progress_mark_t;

typedef struct progress {
  progress_mark_t marks[2]; /* rates are since the older */
  uint64_t rounds;
  double round_at; /* the second at which `rounds` last moved */
  char line[320];
} progress_t;

/* `healths` has bit h set if some source has the health h. The line lasts until the next call. */
const char *progress_describe(progress_t *progress, const snapshot_t *site, const mfab_telemetry_t *agreed,
                              double seconds, uint32_t healths);

#endif
