/* The state of `mailfab run` on one rank. */
#ifndef MAILFAB_COMMAND_JOB_H
#define MAILFAB_COMMAND_JOB_H

#include "launch/command/options.h"
#include "launch/site/outputs/output.h"
#include "launch/site/outputs/post.h"
#include "launch/site/sources/feed.h"
#include "launch/site/truth.h"

#include <mailfab/analyser.h>

/* Every rank knows every source's size. Only its home has the rest, until the totals are gathered. */
typedef struct camera_facts {
  uint32_t width;
  uint32_t height;
  uint32_t rate_numerator; /* frames a second; 0 / 0 when the source does not say */
  uint32_t rate_denominator;
  uint64_t frames;
  uint64_t dropped; /* of those, for want of a block or of time */
  uint64_t retries;
  uint64_t outages; /* times that it stalled, froze or went down */
  health_t health;
} camera_facts_t;

typedef struct camera {
  camera_facts_t facts;
  uint32_t tiles;   /* that can be chosen */
  uint64_t records; /* of signals, for each frame */
  bool ended;
  uint64_t known_frames;                    /* up to the last that had a tile chosen */
  uint64_t final_frames;                    /* as its home announced them, if it has `ended` elsewhere */
  uint64_t frame_numbers[MFAB_OPEN_ROUNDS]; /* in the open rounds */
} camera_t;

typedef struct handover handover_t;
typedef struct worker worker_t;
typedef struct watch watch_t;

typedef struct work_totals {
  uint64_t wrong;
  uint64_t edges;
} work_totals_t;

typedef struct job {
  const options_t *options;
  mfab_fabric_t *fabric;
  mfab_device_t *device;
  mfab_device_info_t device_info;
  int rank;
  int ranks;
  int writer; /* the lowest rank that lives */
  bool *lost;
  bool survives; /* the death of a rank */
  post_t *post;

  camera_t *cameras;
  uint32_t camera_count;
  uint32_t own_count;   /* the sources whose home is this rank */
  feed_t *feeds;        /* theirs */
  mfab_frame_t *frames; /* theirs, for each open round */
  uint32_t tile_width;  /* the grid's side, or the crops' size */
  uint32_t tile_height;
  truth_t truth;
  mfab_vision_t *vision;
  mfab_rounds_t *rounds;
  mfab_stream_t signal_stream;
  handover_t *handover;
  worker_t *worker;
  watch_t *watch;

  output_t decisions;
  double seconds;
  uint64_t rounds_played;
  bool interrupted;

  bool stopping;
  mfab_status_t failure; /* the first, which is reported after the summary */
  char cause[1024];
} job_t;

static inline uint32_t job_own_source(const job_t *job, uint32_t own) {
  return own * (uint32_t)job->ranks + (uint32_t)job->rank;
}

static inline mfab_frame_t *job_frames(const job_t *job, uint64_t round) {
  return job->frames + round % MFAB_OPEN_ROUNDS * job->own_count;
}

/* For the reader of an output. It ends before the peers' patience with this rank does. */
static inline double job_patience_s(const job_t *job) {
  return job->device_info.timeout_s / 2;
}

static inline mfab_status_t job_out_of_memory(void) {
  mfab_fail(MFAB_ERR_MEMORY, "out of host memory");
  return MFAB_ERR_MEMORY;
}

/* Collective. Close the job after an error too, before its fabric. */
mfab_status_t job_open(job_t *job);
void job_close(job_t *job);

/* Collective. Plays the sources to their end, and waits until every tile has ended. */
mfab_status_t job_play(job_t *job);

/* Collective. The writer prints and writes the totals. Then the ranks agree on `so_far`, or on an error of
 * the summary's: a tile that failed --verify is one. */
mfab_status_t job_summarise(job_t *job, mfab_status_t so_far);

/* Collective. Gives every rank the facts that the homes have. */
mfab_status_t job_share_cameras(job_t *job);
/* The tile that a label names, without its pixels. */
mfab_status_t job_locate_tile(const job_t *job, uint32_t source, uint64_t label, mfab_tile_t *tile);
/* The size of a pool whose blocks are held by tiles, when one block from each such pool takes `bytes`. */
uint32_t job_blocks_for_tiles(const job_t *job, uint64_t bytes);

/* If `status` is an error, the run ends in order, with its summary, and reports it then. */
void job_stop(job_t *job, mfab_status_t status);
/* The same, but the run goes on to its end. */
void job_fail_later(job_t *job, mfab_status_t status);

/* Collective. Opens the sources and the truth. Close them after an error too. */
mfab_status_t cameras_open(job_t *job);
/* Makes the vision object and the feeds. */
mfab_status_t cameras_prepare(job_t *job);
void cameras_close(job_t *job);

mfab_status_t losses_prepare(job_t *job);
mfab_status_t losses_announce_end(job_t *job, uint32_t source);
/* Call before each use of the outputs. */
mfab_status_t losses_notice(job_t *job);
/* Corrects the frames of lost sources that had ended already. */
mfab_status_t losses_count_frames(job_t *job);

/* Close it after an error too. */
mfab_status_t worker_open(job_t *job, worker_t **worker);
void worker_close(worker_t *worker);
/* Pops, analyses and releases without waiting. MFAB_OK if it did something, MFAB_QUEUED while simulated work
 * runs, and MFAB_EMPTY otherwise. */
mfab_status_t worker_step(worker_t *worker);
work_totals_t worker_totals(const worker_t *worker);

#endif
