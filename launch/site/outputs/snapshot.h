/* All that the outputs may know of the engine. The engine renews it before each event, and they only read. */
#ifndef MAILFAB_OUTPUTS_SNAPSHOT_H
#define MAILFAB_OUTPUTS_SNAPSHOT_H

#include "launch/site/sources/facts.h"

#include <mailfab/analyser.h>
#include <mailfab/detector.h>
#include <mailfab/mailfab.h>
#include <mailfab/vision.h>

#include <stdatomic.h>

typedef struct work_totals {
  uint64_t wrong; /* tiles that failed --verify */
  uint64_t edges;
  uint64_t passes;      /* pictures through this rank's detector */
  uint64_t detector_us; /* the time that they took */
} work_totals_t;

typedef struct recall {
  uint64_t boxes;
  double centres;
  double whole;
  double random_centres;
  double gain;
} recall_t;

typedef struct detector_facts {
  const char *name; /* NULL in a run without a detector */
  uint32_t passes;  /* the most in a round */
  float confidence;
  mfab_model_t model;
} detector_facts_t;

typedef struct snapshot {
  /* These are fixed for the run. */
  mfab_fabric_t *fabric; /* it may know of changes of members that the engine has yet to notice */
  mfab_device_info_t device_info;
  int rank;
  int ranks;
  bool survives; /* the death of a rank */
  bool is_guest; /* it joins a running service, so its open is not collective */
  bool live;
  bool verify;
  bool crops;
  bool has_truth;
  uint32_t focus;
  uint32_t tile_width; /* the grid's side, or the crops' size */
  uint32_t tile_height;
  uint64_t most_frames; /* 0 is all */
  const char *analyser;
  detector_facts_t detector;
  bool service; /* cameras come and go, files are appended to, and no output that fails ends the run */
  bool named;   /* the user has named the cameras, so the decisions and the metrics' labels name them too */
  uint32_t source_capacity; /* which `source_count` never passes; 0 if that never grows */

  /* A source's number is a slot. These change on every rank at the same round, and so do the sources' sizes;
   * see outputs_on_change. */
  uint32_t source_count;    /* only grows */
  const char *const *names; /* without their secrets; NULL for a vacant slot */
  const source_home_t *homes;

  const source_facts_t *sources;
  mfab_vision_t *vision; /* is replaced between events when this rank's cameras change */
  const bool *lost;      /* for each rank */
  int writer;            /* see messenger_writer */
  uint64_t rounds_played;
  work_totals_t work; /* this rank's */
  bool interrupted;
  const atomic_bool *stop_requested; /* on this rank; a signal may set it within an event */

  /* These are set at the end. */
  double seconds;
  recall_t recall;
} snapshot_t;

static inline uint32_t snapshot_capacity(const snapshot_t *site) {
  return site->source_capacity > 0 ? site->source_capacity : site->source_count;
}

static inline bool snapshot_has_names(const snapshot_t *site) {
  return site->named || site->service;
}

static inline bool snapshot_is_home(const snapshot_t *site, uint32_t source) {
  return site->homes[source].rank == site->rank;
}

/* What the user calls a chosen part of a frame. */
static inline const char *snapshot_part_name(const snapshot_t *site) {
  return site->detector.name ? "region" : "tile";
}

/* For the reader of an output: the writer gives up on it before the other ranks give up on the writer. */
static inline double snapshot_output_timeout_s(const snapshot_t *site) {
  return site->device_info.timeout_s / 2;
}

#endif
