#include "launch/site/detect/tracks.h"

#include "launch/first_error.h"

#include <math.h>
#include <stdlib.h>

#define LEAST_MATCH 0.2F /* in IoU */
#define OTHER_CLASS_MATCH 0.5F
#define MATCH_REACH 1.5F /* in standard deviations of a track's place */
#define ECHO_IOU 0.6F
#define PART_SHARE 0.75F /* of a weak box, within a sure one */

/* The confidences at which an object is first followed and reported. A low --confidence lowers them. */
#define LEAST_TO_BEGIN 0.2F
#define LEAST_TO_REPORT 0.25F

enum { UNMATCHED = MOST_TRACKS };

typedef struct pair {
  float match;
  uint16_t track;
  uint16_t sighting;
} pair_t;

void tracks_free(tracks_t *tracks) {
  free(tracks->each);
}

static mfab_status_t add(tracks_t *tracks, track_t track) {
  if (tracks->count == tracks->capacity) {
    uint32_t capacity = tracks->capacity > 0 ? 2 * tracks->capacity : 16;
    track_t *grown = realloc(tracks->each, capacity * sizeof *grown);
    if (!grown)
      return out_of_host_memory();
    tracks->each = grown;
    tracks->capacity = capacity;
  }
  tracks->each[tracks->count++] = track;
  return MFAB_OK;
}

/* Both boxes grow by the doubt in the track's place, so that a new or fast object still meets its track. */
static float match_of(const track_t *track, float doubt, const sighting_t *sighting) {
  float iou = area_iou(area_grown(track_area(track), doubt), area_grown(sighting->area, doubt));
  if (iou < (sighting->class_id == track->class_id ? LEAST_MATCH : OTHER_CLASS_MATCH))
    return 0;
  float plain = area_iou(track_area(track), sighting->area);
  return (iou + plain) * (1 + sighting->confidence) * (1 + track->confidence);
}

static int by_falling_match(const void *first, const void *second) {
  const pair_t *a = first;
  const pair_t *b = second;
  if (a->match != b->match)
    return a->match < b->match ? 1 : -1;
  return a->track != b->track ? a->track - b->track : a->sighting - b->sighting;
}

/* Keeps the best few pairs of a track, best first. */
static void keep_pair(pair_t *best, uint32_t most, pair_t pair) {
  for (uint32_t i = 0; i < most; i++) {
    if (pair.match > best[i].match) {
      pair_t worse = best[i];
      best[i] = pair;
      pair = worse;
    }
  }
}

/* Greedy, best pair first. Sets each track's sighting, or UNMATCHED, and marks those that are taken. */
static mfab_status_t match(const tracks_t *tracks, const sighting_t *sightings, uint32_t count,
                           uint16_t *sighting_of, bool *taken) {
  enum { CANDIDATES = 4 };
  pair_t *pairs = calloc((size_t)CANDIDATES * (tracks->count + 1), sizeof *pairs);
  if (!pairs)
    return out_of_host_memory();
  uint32_t paired = 0;
  for (uint32_t t = 0; t < tracks->count; t++) {
    const track_t *track = &tracks->each[t];
    float doubt = lesser(sqrtf(track->motion.place_variance) * MATCH_REACH, track_size(track));
    sighting_of[t] = UNMATCHED;
    for (uint32_t s = 0; s < count; s++) {
      float strength = match_of(track, doubt, &sightings[s]);
      if (strength > 0)
        keep_pair(pairs + paired, CANDIDATES, (pair_t){strength, (uint16_t)t, (uint16_t)s});
    }
    while (pairs[paired].match > 0)
      paired++;
  }
  qsort(pairs, paired, sizeof *pairs, by_falling_match);
  for (const pair_t *pair = pairs; pair < pairs + paired; pair++) {
    if (sighting_of[pair->track] == UNMATCHED && !taken[pair->sighting]) {
      sighting_of[pair->track] = pair->sighting;
      taken[pair->sighting] = true;
    }
  }
  free(pairs);
  return MFAB_OK;
}

static bool is_masked(const sighting_t *sighting, const evidence_t *evidence) {
  size_t cell = grid_square_at(evidence->grid, area_middle_x(sighting->area), area_middle_y(sighting->area));
  return evidence->cells[cell] & CELL_MASKED;
}

/* A weak box within a sure one is mostly a part of that object. */
static bool is_new_object(const tracks_t *tracks, const sighting_t *sighting, const outcome_t *outcome) {
  return sighting->confidence >= lesser(LEAST_TO_BEGIN, 2 * tracks->least_confidence) &&
         (sighting->confidence > SURE ||
          !outcome_hides(outcome, sighting->area, sighting->class_id, PART_SHARE));
}

mfab_status_t tracks_update(tracks_t *tracks, const outcome_t *outcome) {
  uint16_t sighting_of[MOST_TRACKS];
  bool taken[MOST_TRACKS];
  uint32_t count = outcome->sighting_count < MOST_TRACKS ? outcome->sighting_count : MOST_TRACKS;
  for (uint32_t s = 0; s < count; s++)
    taken[s] = is_masked(&outcome->sightings[s], outcome->evidence);
  float seconds = (float)(outcome->time_s - tracks->time_s);
  tracks->time_s = outcome->time_s;
  for (uint32_t t = 0; t < tracks->count; t++)
    track_advance(&tracks->each[t], outcome->evidence, seconds);
  mfab_status_t status = match(tracks, outcome->sightings, count, sighting_of, taken);
  if (status < 0)
    return status;
  uint32_t kept = 0;
  for (uint32_t t = 0; t < tracks->count; t++) {
    track_t track = tracks->each[t];
    if (sighting_of[t] != UNMATCHED)
      track_hit(&track, &outcome->sightings[sighting_of[t]], outcome);
    else
      track_miss(&track, outcome, seconds);
    if (!track_is_gone(&track, outcome, tracks->least_confidence))
      tracks->each[kept++] = track;
  }
  tracks->count = kept;
  for (uint32_t s = 0; status >= 0 && s < count && tracks->count < MOST_TRACKS; s++)
    if (!taken[s] && is_new_object(tracks, &outcome->sightings[s], outcome))
      status = add(tracks, track_begin(&outcome->sightings[s], outcome));
  return status;
}

static int by_id(const void *first, const void *second) {
  return ((const object_t *)first)->id < ((const object_t *)second)->id ? -1 : 1;
}

/* A track that lost its object to another would report it again, as would a weak one on a part of it. */
static bool echoes(const track_t *track, const track_t *other) {
  float iou = area_iou(track_area(track), track_area(other));
  if (iou == 0 || other == track)
    return false;
  bool same_class = other->class_id == track->class_id;
  if (same_class && track->belief < SURE && other->confidence > SURE &&
      area_share_in(track_area(track), track_area(other)) > PART_SHARE)
    return true;
  return iou > ECHO_IOU && (other->seen_s > track->seen_s ||
                            (other->seen_s == track->seen_s && !same_class && other->belief > track->belief));
}

static bool is_echo(const tracks_t *tracks, const track_t *track) {
  for (const track_t *other = tracks->each; other < tracks->each + tracks->count; other++)
    if (echoes(track, other))
      return true;
  return false;
}

uint32_t tracks_report(tracks_t *tracks, area_t frame, object_t *objects) {
  uint32_t count = 0;
  for (track_t *track = tracks->each; track < tracks->each + tracks->count; track++) {
    area_t area = area_overlap(track_area(track), frame);
    float confidence = track_confidence(track);
    float least = track->id > 0 ? tracks->least_confidence
                                : greater(tracks->least_confidence,
                                          lesser(LEAST_TO_REPORT, 3 * tracks->least_confidence));
    if (confidence < least || area_pixels(area) < 1 || is_echo(tracks, track))
      continue;
    track->id = track->id > 0 ? track->id : ++tracks->last_id;
    objects[count++] = (object_t){track->id, track->class_id,  confidence,       area.left,
                                  area.top,  area_width(area), area_height(area)};
  }
  if (count > 1)
    qsort(objects, count, sizeof *objects, by_id);
  return count;
}
