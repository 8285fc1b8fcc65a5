/* The files that a run will write are checked together, and claimed, before any is touched. */
#ifndef MAILFAB_OUTPUTS_PATHS_H
#define MAILFAB_OUTPUTS_PATHS_H

#include "launch/destination.h"

/* NULL for an output that is not wanted. */
typedef struct output_paths {
  const char *decisions;
  const char *summary;
  const char *metrics;
  const char *report;
  const char *overlay;
  const char *detections;
} output_paths_t;

/* The names of all that the run reads, as they were given. Any may be NULL. */
typedef struct inputs {
  const char *const *names;
  size_t count;
} inputs_t;

enum { OUTPUT_KINDS = sizeof(output_paths_t) / sizeof(const char *) };

typedef struct claims {
  destination_t each[OUTPUT_KINDS];
} claims_t;

/* Refuses an output that would replace an input or another output. Release the claims after an error too. */
mfab_status_t paths_check(const output_paths_t *paths, inputs_t inputs, claims_t *claims);
/* The same, and then all that destination_claim does. */
mfab_status_t paths_claim(const output_paths_t *paths, inputs_t inputs, claims_t *claims);
/* `--overlay a.mp4 b.mp4` may lack the overlay's name. So a file that is no overlay is renamed rather than
 * replaced, unless the new name is taken. `*backup` is that name, which the caller frees, or NULL. */
mfab_status_t paths_spare_footage(claims_t *claims, char **backup);
/* Call once the outputs are open. */
void paths_claim_new_files(claims_t *claims);
void paths_release(claims_t *claims);

#endif
