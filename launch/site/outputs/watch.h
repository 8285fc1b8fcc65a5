/* What the user sees of a run: the progress line, the summary, --metrics, --report and --overlay. */
#ifndef MAILFAB_WATCH_H
#define MAILFAB_WATCH_H

#include "launch/site/job.h"

/* The flags of a round that are the watch's. */
#define WATCH_FLAGS 0xff00U

/* Collective, and the last step of set-up. Sets `job->watch`, and opens every output, `job->decisions` too,
 * once all of them are known to be good. Close it after an error too. */
mfab_status_t watch_open(job_t *job);
void watch_close(job_t *job);

/* For the round that this rank is closing. */
uint32_t watch_flags(job_t *job);

/* An error from any of the next three ends the run in order, with its summary. */

/* Every rank calls this with every decision. `tiles` has one for each choice, without pixels.
 * `frames` has the round's frame of each of this rank's sources, in device memory and complete; its `data` is
 * null for a source that gave none. */
mfab_status_t watch_decision(job_t *job, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                             const mfab_frame_t *frames);
/* Call on every turn of the main loop, idle or settling too. It does not wait. */
mfab_status_t watch_step(job_t *job, double now_us);
/* Every rank calls this once, between the last handover and settling. It waits for the last pictures. */
mfab_status_t watch_drain(job_t *job);

/* Prints one line of warning, clear of the progress line. Any rank may, once the job has its options. */
void watch_warn(const job_t *job, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
