/* The engine's state on one rank, and the parts that work on it. */
#ifndef MAILFAB_SITE_SITE_STATE_H
#define MAILFAB_SITE_SITE_STATE_H

#include "launch/first_error.h"
#include "launch/site/outputs/outputs.h"
#include "launch/site/service/note.h"
#include "launch/site/sources/feed.h"
#include "launch/site/truth/truth.h"

#include <mailfab/group.h>
#include <mailfab/members.h>
#include <mailfab/rounds.h>
#include <mailfab/site.h>

#include <stdatomic.h>

/* Where a camera stands at its home. In a run, only one that has moved has any other stage than
 * STAGE_PLAYING. */
typedef enum stage {
  STAGE_CLOSED,
  STAGE_CONNECTING, /* it has a reader, which has yet to tell its size */
  STAGE_PREPARED,   /* it has buffers */
  STAGE_OBSERVED,   /* the vision object has it */
  STAGE_JOINING,    /* its producer is proposed */
  STAGE_JOINED,     /* and agreed, from `stage_round` on */
  STAGE_SEEKING,    /* a recording is read up to where its last home left it */
  STAGE_PLAYING,
  STAGE_DRAINING, /* it gives no frame, and by `stage_round` its last ones are done with */
  STAGE_LEAVING,  /* the removal of its producer is proposed */
  STAGE_CLOSING,  /* its reader is ending */
} stage_t;

/* When a state is next written. */
typedef struct saving {
  double due_s;
  double gap_s;
} saving_t;

/* What all ranks agree on about a source, beside its settings and its home. It holds no pointer. */
typedef struct course {
  camera_shape_t shape; /* as its producer last came with */
  bool is_producer;
  bool has_ended;
  uint64_t mark;       /* the rounds' own, at the last look */
  uint64_t next_frame; /* after the last that was decided */
  uint64_t frames;     /* that were decided */
  uint64_t free_round; /* once as many are decided, no former home has a frame of it in a round */
} course_t;

/* What the engine keeps of a source, beside the facts that the outputs show. */
typedef struct camera {
  mfab_source_t source; /* a copy; a vacant slot keeps its last */
  bool ended;
  course_t course;
  read_frame_t taken[MFAB_OPEN_ROUNDS]; /* for the open rounds */
  uint64_t marks[MFAB_OPEN_ROUNDS];     /* likewise */
  uint64_t warned_frames;               /* lost or damaged, as of the last warning */
  double warned_at_s;

  /* The roster's entry. */
  bool is_listed;
  uint32_t edition; /* grows with each change for which the camera must be opened again */
  uint64_t mask_stamp;
  uint64_t vacated_round;

  /* The rest is only the home's. */
  stage_t stage;
  uint64_t stage_round;
  uint32_t opened_edition;
  uint32_t opened_moves;
  uint64_t origin;          /* the number of its reader's first frame */
  bool rehearses;           /* its reader begins with a frame that has been decided */
  bool is_given_up;         /* in a run, by a new home */
  uint32_t opened_location; /* its hash */
  double retry_at_s;
  bool has_new_terms; /* its cap or floor is yet to be proposed */
  bool is_vacating;   /* a proposal says that its slot is vacant */
  uint8_t *mask;      /* a service keeps it, for the next vision object */
  health_t told;      /* to the user, last */
  long told_reply;    /* the status with which its server refused in this outage, or 0 */
  uint64_t next_frame;
  float trust; /* as it was restored, or 0 */
  float dull;
  bool has_learnt; /* since it was saved */
  saving_t saving;
} camera_t;

static inline bool camera_is_observed(const camera_t *camera) {
  return camera->stage >= STAGE_PREPARED && camera->stage <= STAGE_LEAVING;
}

/* A rank, as of the last decision. */
typedef struct attendee {
  mfab_seat_t seat;
  uint32_t load; /* scratch: the cameras that it plays */
} attendee_t;

typedef struct detection detection_t;
typedef struct handover handover_t;
typedef struct learnt learnt_t;
typedef struct renewal renewal_t;
typedef struct roster roster_t;
typedef struct wishes wishes_t;
typedef struct worker worker_t;

typedef struct mfab_site {
  mfab_site_options_t options; /* see site_options_copy */
  mfab_fabric_options_t fabric_options;
  mfab_group_options_t group_options; /* with texts of its own */
  mfab_detector_t plug_in;
  bool may_rejoin;
  wishes_t *wishes;           /* a service's */
  atomic_bool stop_requested; /* on this rank, as are the next two */
  atomic_bool reload_requested;
  atomic_bool leave_requested;
  bool has_run;

  /* The rest lasts for one stay in the job, and starts zeroed. */
  mfab_fabric_t *fabric;
  bool is_guest;   /* it joined a running service, and so makes no collective call to set up */
  bool goes_alone; /* its close waits for no other rank */
  uint64_t first_round;
  uint64_t last_round; /* every rank closes up to this one; UINT64_MAX until they have agreed to stop */
  mfab_device_t *device;
  mfab_device_info_t device_info;
  int rank;
  int ranks;
  int writer; /* see messenger_writer */
  bool *lost; /* for each rank */
  attendee_t *attendees;
  bool survives; /* the death of a rank */
  messenger_t *messenger;

  camera_t *cameras;
  source_facts_t *facts;
  char **names; /* without their secrets; NULL for a vacant slot */
  uint32_t camera_count;
  uint32_t capacity; /* of those arrays; a service's count grows up to it */
  source_home_t *homes;
  uint32_t *own; /* the sources whose home is this rank, and those that it has yet to close, in order */
  uint32_t own_count;
  feed_t *feeds;                         /* by source */
  mfab_frame_t *frames;                  /* by open round and source */
  nvdec_t *nvdec;                        /* NULL if no source can be decoded on the GPU */
  char cpu_reason[DECODER_REASON_BYTES]; /* why */
  uint32_t tile_width;                   /* the grid's side, or the crops' size */
  uint32_t tile_height;
  truth_t truth;
  mfab_vision_t *vision;
  uint32_t *observed; /* its sources */
  uint32_t observed_count;
  mfab_frame_t *observed_frames; /* scratch */
  mfab_rounds_t *rounds;
  mfab_producer_state_t *producers; /* scratch, for all of the job's */
  mfab_stream_t signal_stream;
  handover_t *handover;
  worker_t *worker; /* a run has either this or the next */
  detection_t *detection;
  learnt_t *learnt; /* NULL without --state */

  /* A service's, and where a run outlives a rank. */
  roster_t *roster;
  bool renews_vision; /* it lacks a camera, or has one too many */
  renewal_t *renewal;
  uint64_t map_round;   /* from which the last accepted proposal holds */
  uint64_t moved_round; /* the last whose decision gave a source another home, plus 1; or 0 */

  outputs_t *outputs; /* give them events through site_outputs */
  snapshot_t snapshot;

  double seconds;
  uint64_t rounds_decided;
  uint64_t rounds_played;
  bool interrupted; /* by a request on any rank */
  bool concluded;
  bool stopping;
  first_error_t failure; /* reported after the summary */
} site_t;

static inline mfab_frame_t *site_frames(const site_t *site, uint64_t round) {
  return site->frames + round % MFAB_OPEN_ROUNDS * site->capacity;
}

static inline bool site_is_home(const site_t *site, uint32_t source) {
  return site->homes[source].rank == site->rank;
}

/* As mfab_fabric_agree, for the set-up. */
static inline mfab_status_t site_agree(site_t *site, mfab_status_t status) {
  return site->is_guest ? status : mfab_fabric_agree(site->fabric, status);
}

/* Whether a rank keeps a slot in `own`. */
static inline bool site_tends(const site_t *site, uint32_t source) {
  return (site->names[source] && site_is_home(site, source)) || site->cameras[source].stage != STAGE_CLOSED;
}

/* A grey tile is a view, and holds its frame. Any other is cut out, and its frame is then free. A service
 * cuts all, so that no worker keeps a camera from leaving. */
static inline bool site_lends_views(const site_t *site, const feed_t *feed) {
  return !site->detection && !site->options.service && reader_info(feed->reader)->format == MFAB_PIXELS_GREY;
}

/* events.c */

/* Gives the user one line of warning. Any rank may, from the start of the open. */
void site_warn(const site_t *site, const char *format, ...) __attribute__((format(printf, 2, 3)));
void site_notify(const site_t *site, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Collective, and the last step of set-up. */
mfab_status_t site_open_outputs(site_t *site);
/* Looks at the outputs' names, and touches no file. */
mfab_status_t site_check_outputs(const mfab_site_options_t *options);
/* Renews the snapshot, and returns the outputs for an event. */
outputs_t *site_outputs(site_t *site);
/* If `status` is an error, the run ends in order, with its summary, and reports the error then. */
void site_stop_on_error(site_t *site, mfab_status_t status);
/* The same, but the run goes on to its end. */
void site_fail_later(site_t *site, mfab_status_t status);
/* Collective, once every tile has ended. The writer completes the outputs. Then the ranks agree on the run's
 * first error. */
mfab_status_t site_conclude(site_t *site);

/* setup.c */

/* One stay in the job. Tear it down after an error too. */
mfab_status_t site_set_up(site_t *site, first_error_t refusal);
mfab_status_t site_tear_down(site_t *site);

/* The tile that a label names, without its pixels. */
mfab_status_t site_locate_tile(const site_t *site, uint32_t source, uint64_t label, mfab_tile_t *tile);
/* The size of a pool whose blocks are held by tiles, when one block from each such pool takes `bytes`. */
uint32_t site_blocks_for_tiles(const site_t *site, uint64_t bytes);

/* stays.c */

/* Keeps what the caller's options point at, for a later stay. Free it after an error too. */
mfab_status_t stays_keep_options(site_t *site);
void stays_free_options(site_t *site);
/* Sets the site up. A service that heals tries until it has a majority. */
mfab_status_t stays_begin(site_t *site, first_error_t refusal);
/* Plays and concludes, through as many stays as it takes. */
mfab_status_t stays_run(site_t *site);

/* play.c */

/* Collective. Plays the sources to their end, and waits until every tile has ended. An error here has stopped
 * the fabric. MFAB_EMPTY if this rank has left, and the others go on. */
mfab_status_t site_play(site_t *site);

/* cameras.c */

/* Collective. Opens the sources and the truth. Close them after an error too. */
mfab_status_t cameras_open(site_t *site);
/* Renews `own`. */
void cameras_list_own(site_t *site);
/* Makes the vision object and the feeds. */
mfab_status_t cameras_prepare(site_t *site);
/* Collective. Gives every rank the facts that the homes have. */
mfab_status_t cameras_share_facts(site_t *site);
void cameras_close(site_t *site);

/* For a source of this rank whose reader knows its size. Free `*mask` after an error too. */
mfab_status_t cameras_load_mask(const site_t *site, uint32_t source, uint8_t **mask);
mfab_status_t cameras_create_vision(const site_t *site, const mfab_camera_t *cameras, uint32_t count,
                                    mfab_vision_t **vision);
/* Makes `vision`, which has these cameras, the site's. */
void cameras_adopt_vision(site_t *site, mfab_vision_t *vision, const mfab_camera_t *cameras, uint32_t count);
/* As mfab_vision_observe, for the round's frames. */
mfab_status_t cameras_observe(site_t *site, uint64_t round, mfab_pbm_t *signals, uint64_t *records);
/* Shows a source's background one frame, which is in no round. */
mfab_status_t cameras_rehearse(site_t *site, uint32_t source, uint64_t round);
/* For a source whose reader knows its size, or has been told one. */
mfab_status_t cameras_prepare_feed(site_t *site, uint32_t source, uint64_t grey_bytes);
mfab_producer_terms_t cameras_terms(const site_t *site, uint32_t source);

/* losses.c */

mfab_status_t losses_prepare(site_t *site);
/* Call before each use of the outputs. */
mfab_status_t losses_notice(site_t *site);
/* The last decision has seated that rank. */
void losses_note_return(site_t *site, int rank);

/* recall.c */

recall_t recall_score(const site_t *site);
/* The first is for the start of a run, and the second for its end. */
void recall_warn_of_missing_sources(const site_t *site);
void recall_warn_of_missing_frames(const site_t *site);

/* worker.c */

/* Close it after an error too. */
mfab_status_t worker_open(site_t *site, worker_t **worker);
void worker_close(worker_t *worker);
/* Pops, analyses and releases without waiting. MFAB_OK if it did something, MFAB_QUEUED while simulated work
 * runs, and MFAB_EMPTY otherwise. */
mfab_status_t worker_step(worker_t *worker);
work_totals_t worker_totals(const worker_t *worker);

#endif
