/* The home's side: offers the regions of this rank's cameras to the rounds, and turns the workers' answers
 * into the objects of each frame. Rounds pass through it in order. */
#ifndef MAILFAB_DETECT_HOME_H
#define MAILFAB_DETECT_HOME_H

#include "launch/site/detect/agenda.h"
#include "launch/site/detect/places.h"
#include "launch/site/outputs/findings.h"
#include "launch/site/outputs/messenger.h"

typedef struct home home_t;

/* All that it points at outlives the home. */
typedef struct home_options {
  mfab_fabric_t *fabric;
  messenger_t *messenger;
  const agenda_t *agenda;
  uint32_t cell; /* the side of the evidence's cells */
  const float *weights;
  float confidence;
} home_options_t;

#define NOT_IN_MAP UINT32_MAX

/* A frame that a camera gives to a round. */
typedef struct home_frame {
  bool present;
  uint32_t first_score; /* where its scores start in the round's map, or NOT_IN_MAP */
  found_frame_t facts;
  double time_s; /* by the source's own pace */
} home_frame_t;

/* Close it after an error too; that takes NULL. */
mfab_status_t home_open(const home_options_t *options, home_t **home);
void home_close(home_t *home);
/* For a rank whose first round is not 0. */
void home_begin_at(home_t *home, uint64_t round);

/* Remove a camera after an error too, and only when no unfinished round has a frame of it. The ids of a
 * source's objects go on from those that it had before, and lie above `spent_ids`. */
mfab_status_t home_add_camera(home_t *home, uint32_t source, extent_t frame, uint64_t spent_ids);
void home_remove_camera(home_t *home, uint32_t source);
places_t *home_places(home_t *home, uint32_t source);

/* Begins the next round, of which at most DETECT_LAG may be unfinished. `frames` has one for each source.
 * Gives the map for mfab_round_close_scores, with MOST_VIEW_REGIONS scores for each that is in it. */
const float *home_offer(home_t *home, const home_frame_t *frames, const mfab_signal_t *signals,
                        uint64_t signal_count);
/* The rounds' labeller. `context` is the home. */
uint64_t home_label(void *context, uint32_t source, uint32_t tile, uint64_t round);

/* The rounds that are finished. */
uint64_t home_rounds(const home_t *home);
/* A worker whose answer the oldest unfinished round lacks, or -1. That round must be decided. */
int home_awaited(const home_t *home);
/* Finishes that round. The findings last until the next call. */
mfab_status_t home_finish(home_t *home, findings_t *findings);

/* The cameras that have given frames, of which the detector saw nothing. */
uint32_t home_count_unseen(const home_t *home);

#endif
