/* The figures of a run's detections: their counts, their latency, and their accuracy against the truth. */
#ifndef MAILFAB_OUTPUTS_TALLY_H
#define MAILFAB_OUTPUTS_TALLY_H

#include "launch/site/outputs/labels.h"
#include "launch/site/outputs/parcel.h"
#include "launch/site/outputs/source_names.h"
#include "launch/site/truth/accuracy.h"

/* Steps of 2%, from 10 us to about two hours. */
enum { LATENCY_STEPS = 1024 };

typedef struct counts {
  uint64_t detections;
  uint64_t objects; /* an object counts for the class that it had first */
} counts_t;

/* The objects that a source has shown lately, by id. */
typedef struct roster {
  struct sighting *sightings;
  uint32_t count;
  uint32_t capacity;
} roster_t;

typedef struct tally {
  const snapshot_t *site;
  labels_t *labels;
  counts_t all;
  counts_t *sources;
  counts_t *classes;
  uint32_t class_count; /* up to the highest that was reported */
  roster_t *rosters;

  uint64_t timed_frames; /* 0 unless the run is live */
  uint64_t latencies[LATENCY_STEPS];

  const truth_t *truth; /* NULL without one */
  bool scores_people;   /* and no other class, from the first person on */
  scorer_t scorer;
} tally_t;

/* Close it after an error too; that takes NULL. */
mfab_status_t tally_open(const snapshot_t *site, labels_t *labels, const truth_t *truth, tally_t **tally);
void tally_close(tally_t *tally);

mfab_status_t tally_add(tally_t *tally, const parcel_t *round);
/* Call once the names are renewed. */
void tally_follow_change(tally_t *tally, const source_names_t *names);

/* Lists up to `most` of the classes that were found, those with the most objects first. Returns their number.
 */
uint32_t tally_top_classes(const tally_t *tally, uint32_t *ids, uint32_t most);
/* The time from a frame's packet to its objects at the writer, which `share` of the frames did not exceed. */
double tally_latency_s(const tally_t *tally, double share);
/* Needs the truth, and the sources' final facts. */
accuracy_t tally_accuracy(const tally_t *tally);
/* "person" or "all". */
const char *tally_scored_class(const tally_t *tally);

#endif
