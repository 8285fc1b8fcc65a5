#include "launch/site/outputs/tally.h"

#include "launch/first_error.h"
#include "launch/site/outputs/detections.h"

#include <stdlib.h>
#include <string.h>

/* A roster that is full forgets the objects that it has not seen for this many frames. */
enum { FORGET_FRAMES = 10000, LEAST_ROSTER = 64 };

#define LEAST_LATENCY_S 1e-5
#define LATENCY_STEP 1.02

typedef struct sighting {
  uint64_t id;
  uint64_t frame;
} sighting_t;

mfab_status_t tally_open(const snapshot_t *site, labels_t *labels, const truth_t *truth, tally_t **tally) {
  tally_t *made = *tally = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  made->site = site;
  made->labels = labels;
  made->truth = site->has_truth ? truth : NULL;
  made->sources = calloc((size_t)snapshot_capacity(site) + 1, sizeof *made->sources);
  made->classes = calloc(MFAB_MAX_CLASSES, sizeof *made->classes);
  made->rosters = calloc((size_t)snapshot_capacity(site) + 1, sizeof *made->rosters);
  return made->sources && made->classes && made->rosters ? MFAB_OK : out_of_host_memory();
}

void tally_close(tally_t *tally) {
  if (!tally)
    return;
  for (uint32_t i = 0; tally->rosters && i < snapshot_capacity(tally->site); i++)
    free(tally->rosters[i].sightings);
  scorer_clear(&tally->scorer);
  free(tally->rosters);
  free(tally->classes);
  free(tally->sources);
  free(tally);
}

void tally_follow_change(tally_t *tally, const source_names_t *names) {
  for (uint32_t i = 0; i < tally->site->source_count; i++) {
    if (!names->each[i].is_new)
      continue;
    tally->sources[i] = names->each[i].former == i ? (counts_t){0} : tally->sources[names->each[i].former];
    tally->rosters[i].count = 0;
  }
}

static mfab_status_t make_room(roster_t *roster, uint64_t frame) {
  if (roster->count < roster->capacity)
    return MFAB_OK;
  uint32_t kept = 0;
  for (uint32_t i = 0; i < roster->count; i++)
    if (roster->sightings[i].frame + FORGET_FRAMES >= frame)
      roster->sightings[kept++] = roster->sightings[i];
  roster->count = kept;
  uint32_t capacity = 2 * kept + LEAST_ROSTER;
  sighting_t *sightings = realloc(roster->sightings, capacity * sizeof *sightings);
  if (!sightings)
    return out_of_host_memory();
  *roster = (roster_t){sightings, kept, capacity};
  return MFAB_OK;
}

/* Returns whether the object is new. The roster has room for it. */
static bool enrol(roster_t *roster, uint64_t id, uint64_t frame) {
  uint32_t at = 0;
  for (uint32_t end = roster->count; at < end;) {
    uint32_t middle = at + (end - at) / 2;
    if (roster->sightings[middle].id < id)
      at = middle + 1;
    else
      end = middle;
  }
  sighting_t *place = &roster->sightings[at];
  bool is_new = at == roster->count || place->id != id;
  if (is_new) {
    memmove(place + 1, place, (roster->count - at) * sizeof *place);
    roster->count++;
  }
  *place = (sighting_t){id, frame};
  return is_new;
}

static void count_in(counts_t *counts, bool is_new) {
  counts->detections++;
  counts->objects += is_new;
}

static mfab_status_t count_frame(tally_t *tally, const found_frame_t *frame, const object_t *objects) {
  roster_t *roster = &tally->rosters[frame->source];
  for (const object_t *object = objects; object < objects + frame->objects; object++) {
    if (make_room(roster, frame->frame) < 0)
      return MFAB_ERR_MEMORY;
    bool is_new = enrol(roster, object->id, frame->frame);
    count_in(&tally->all, is_new);
    count_in(&tally->sources[frame->source], is_new);
    count_in(&tally->classes[object->class_id], is_new);
    if (object->class_id >= tally->class_count)
      tally->class_count = object->class_id + 1;
  }
  return MFAB_OK;
}

static bool is_person(tally_t *tally, const object_t *object) {
  return strcasecmp(labels_name(tally->labels, object->class_id), "person") == 0;
}

static mfab_status_t score_frame(tally_t *tally, const found_frame_t *frame, const object_t *objects) {
  for (uint32_t i = 0; !tally->scores_people && i < frame->objects; i++)
    if (is_person(tally, &objects[i])) {
      tally->scores_people = true;
      scorer_clear(&tally->scorer);
    }
  guess_t *guesses = calloc((size_t)frame->objects + 1, sizeof *guesses);
  if (!guesses)
    return out_of_host_memory();
  uint32_t count = 0;
  for (const object_t *object = objects; object < objects + frame->objects; object++) {
    if (tally->scores_people && !is_person(tally, object))
      continue;
    guesses[count] = (guess_t){.x = in_tenths(object->x) / 10.0,
                               .y = in_tenths(object->y) / 10.0,
                               .width = in_tenths(object->width) / 10.0,
                               .height = in_tenths(object->height) / 10.0,
                               .confidence = in_thousandths(object->confidence),
                               .place = count};
    count++;
  }
  mfab_status_t status =
      scorer_add_frame(&tally->scorer, tally->truth, frame->source, frame->frame, guesses, count);
  free(guesses);
  return status;
}

static void time_frame(tally_t *tally, double seconds) {
  double step = round(log(fmax(seconds / LEAST_LATENCY_S, 1)) / log(LATENCY_STEP));
  tally->latencies[(int)fmin(step, LATENCY_STEPS - 1)]++;
  tally->timed_frames++;
}

mfab_status_t tally_add(tally_t *tally, const parcel_t *round) {
  const object_t *objects = parcel_objects(round);
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < round->frame_count; i++) {
    const found_frame_t *frame = &round->frames[i];
    if (tally->site->live)
      time_frame(tally, round->written_s - frame->arrived_s);
    status = count_frame(tally, frame, objects);
    if (status >= 0 && tally->truth)
      status = score_frame(tally, frame, objects);
    objects += frame->objects;
  }
  return status;
}

uint32_t tally_top_classes(const tally_t *tally, uint32_t *ids, uint32_t most) {
  uint32_t count = 0;
  for (uint32_t id = 0; id < tally->class_count; id++) {
    uint32_t at = count;
    while (at > 0 && tally->classes[ids[at - 1]].objects < tally->classes[id].objects)
      at--;
    if (at == most || tally->classes[id].detections == 0)
      continue;
    count += count < most;
    memmove(&ids[at + 1], &ids[at], (count - 1 - at) * sizeof *ids);
    ids[at] = id;
  }
  return count;
}

double tally_latency_s(const tally_t *tally, double share) {
  uint64_t frames = 0;
  for (int step = 0; step < LATENCY_STEPS; step++) {
    frames += tally->latencies[step];
    if (frames > 0 && (double)frames >= share * (double)tally->timed_frames)
      return LEAST_LATENCY_S * pow(LATENCY_STEP, step);
  }
  return 0;
}

accuracy_t tally_accuracy(const tally_t *tally) {
  const snapshot_t *site = tally->site;
  uint64_t played = 0;
  for (size_t i = 0; i < tally->truth->count; i++) {
    const box_t *box = &tally->truth->boxes[i];
    played += box->source < site->source_count && box->frame < site->sources[box->source].frames;
  }
  return scorer_accuracy(&tally->scorer, played);
}

const char *tally_scored_class(const tally_t *tally) {
  return tally->scores_people ? "person" : "all";
}
