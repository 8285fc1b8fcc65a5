/* Follows the objects of one camera from frame to frame. An object that the detector was not shown is
 * reported from memory. */
#ifndef MAILFAB_DETECT_TRACKS_H
#define MAILFAB_DETECT_TRACKS_H

#include "launch/site/detect/track.h"
#include "launch/site/outputs/findings.h"

enum { MOST_TRACKS = 2048 }; /* of one camera */

typedef struct tracks {
  track_t *each; /* oldest first */
  uint32_t count;
  uint32_t capacity;
  float least_confidence; /* to report */
  uint64_t last_id;
  double time_s; /* of the last frame */
} tracks_t;

void tracks_free(tracks_t *tracks);
mfab_status_t tracks_update(tracks_t *tracks, const outcome_t *outcome);
/* Writes the objects of the last frame, by id, and returns their number: at most `tracks->count`. */
uint32_t tracks_report(tracks_t *tracks, area_t frame, object_t *objects);

#endif
