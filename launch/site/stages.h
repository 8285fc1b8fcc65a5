/* Takes each camera of a rank through its stages, from the roster's entry to a producer and back.
 * Nothing here waits for a camera. One that fails is warned of, and a service tries it again. */
#ifndef MAILFAB_SITE_STAGES_H
#define MAILFAB_SITE_STAGES_H

#include "launch/site/service/note.h"
#include "launch/site/site_state.h"

/* A proposal in the making, with room for a change of each own slot. */
typedef struct draft {
  note_t note;
  mfab_change_t *changes;
  uint32_t change_count;
} draft_t;

/* As roster_prepare_round. */
mfab_status_t stages_tend(site_t *site, uint64_t round, bool is_caught_up);
/* Adds what this rank's cameras have to propose. The note is empty before. */
mfab_status_t stages_draft(site_t *site, uint64_t round, draft_t *draft);
/* For the verdict on that proposal. */
void stages_hear(site_t *site, const mfab_reconfiguration_t *verdict);

/* The source has another home from now on. `round` is the first that this rank cannot have closed yet. */
void stages_give_up(site_t *site, uint32_t source, uint64_t round);

/* The most tiles that the cameras of one rank may have. */
uint32_t stages_most_tiles(const site_t *site);

#endif
