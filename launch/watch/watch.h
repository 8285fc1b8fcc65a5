/* What the user sees of a run: the progress line, --metrics, --report and --overlay. */
#ifndef MAILFAB_WATCH_H
#define MAILFAB_WATCH_H

#include "launch/command/job.h"

/* The flags of a round that are the watch's. */
#define WATCH_FLAGS 0xff00U

/* Collective, and the last step of set-up. Sets `job->watch`. Close it after an error too. */
mfab_status_t watch_open(job_t *job);
void watch_close(job_t *job);

/* For the round that this rank is closing. */
uint32_t watch_flags(job_t *job);

/* Every rank calls this with every decision. `tiles` has one for each choice, without pixels.
 * `frames` has the round's frame of each of this rank's sources, in device memory and complete; its `data` is
 * null for a source that gave none. An error ends the run in order, with its summary. */
mfab_status_t watch_decision(job_t *job, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                             const mfab_frame_t *frames);

#endif
