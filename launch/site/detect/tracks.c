#include "launch/site/detect/tracks.h"

#include "launch/first_error.h"

#include <math.h>
#include <stdlib.h>

/* Lengths are shares of the object's size, so that near and far objects are followed alike. */
#define FIRST_SPEED 2.5F  /* a second: how unknown a new object's speed is */
#define ACCELERATION 1.1F /* the random change of speed in a second */
#define SURE_ERROR 0.015F /* of a box that has full confidence */
#define UNSURE_ERROR 0.08F
#define MOVED_DISTANCE 0.5F
#define STILL_RADIUS 0.08F

#define LEAST_MATCH 0.2F /* in IoU */
#define OTHER_CLASS_MATCH 0.5F
#define LEAST_TO_REPORT 0.25F
#define LEAST_TO_BEGIN 0.2F /* in confidence */
#define SIZE_GAIN 0.35F
#define BELIEF_GAIN 0.25F
#define MISS_FACTOR 0.6F /* of the confidence, for each look that finds nothing */
#define BELIEF_MISS_FACTOR 0.95F
#define FRESH_SHARE 0.5F /* of the last sighting in the confidence, beside the belief */
#define FIRST_CUT_FACTOR 0.4F
#define MATCH_REACH 1.5F /* in standard deviations of a track's place */
#define ECHO_IOU 0.6F
#define LEAST_SHARE_IN_FRAME 0.4F
#define STILL_S 1.0F
#define MEMORY_S 1.5F /* for which a moving object is kept without a sighting */
#define MOST_GAP_S 60.0F

#define LEAST_BELIEF 0.1F
#define SURE 0.5F
#define HIDDEN_SHARE 0.4F
#define HIDDEN_FACTOR 0.85F
#define PART_SHARE 0.7F
#define UNMOVED_DISCOUNT 0.6F
#define NEW_HITS 3.0F

enum { SETTLED_HITS = 5, STILL_MISSES = 6, UNMATCHED = MOST_TRACKS };

typedef struct pair {
  float match;
  uint16_t track;
  uint16_t sighting;
} pair_t;

void tracks_free(tracks_t *tracks) {
  free(tracks->each);
}

static float size_of(const track_t *track) {
  return greater(track->width, track->height);
}

static area_t area_of(const track_t *track) {
  return area_around(track->motion.x, track->motion.y, track->width, track->height);
}

bool track_is_still(const track_t *track) {
  return track->seen_s - track->still_s >= STILL_S;
}

static motion_t moved(const track_t *track, float seconds) {
  motion_t motion = track->motion;
  float jolt = ACCELERATION * size_of(track) * ACCELERATION * size_of(track) * seconds;
  if (track_is_still(track))
    return motion;
  motion.x += motion.speed_x * seconds;
  motion.y += motion.speed_y * seconds;
  motion.place_variance += seconds * (2 * motion.covariance + seconds * (motion.speed_variance + jolt / 3));
  motion.covariance += seconds * (motion.speed_variance + jolt / 2);
  motion.speed_variance += jolt;
  return motion;
}

area_t track_predict(const track_t *track, float ahead_s, float *doubt) {
  motion_t motion = moved(track, lesser(ahead_s, MOST_GAP_S));
  *doubt = lesser(sqrtf(motion.place_variance), size_of(track));
  return area_around(motion.x, motion.y, track->width, track->height);
}

static float error_of(const sighting_t *sighting) {
  float error = SURE_ERROR + UNSURE_ERROR * (1 - sighting->confidence) + (sighting->cut ? UNSURE_ERROR : 0);
  return error * area_side(sighting->area);
}

static motion_t motion_at(const sighting_t *sighting) {
  float speed = FIRST_SPEED * area_side(sighting->area);
  return (motion_t){.x = area_middle_x(sighting->area),
                    .y = area_middle_y(sighting->area),
                    .place_variance = error_of(sighting) * error_of(sighting),
                    .speed_variance = speed * speed};
}

static void correct(motion_t *motion, const sighting_t *sighting) {
  float variance = motion->place_variance + error_of(sighting) * error_of(sighting);
  float place_gain = motion->place_variance / variance;
  float speed_gain = motion->covariance / variance;
  float off_x = area_middle_x(sighting->area) - motion->x;
  float off_y = area_middle_y(sighting->area) - motion->y;
  motion->x += place_gain * off_x;
  motion->y += place_gain * off_y;
  motion->speed_x += speed_gain * off_x;
  motion->speed_y += speed_gain * off_y;
  motion->speed_variance = greater(motion->speed_variance - speed_gain * motion->covariance, 0);
  motion->covariance *= 1 - place_gain;
  motion->place_variance *= 1 - place_gain;
}

/* A still object keeps its place until a sighting lies clearly elsewhere, and then starts afresh. Where the
 * picture has not changed, a box that shifts is only the detector's jitter. */
static void follow(track_t *track, const sighting_t *sighting, const outcome_t *outcome) {
  bool still = track_is_still(track);
  float x = still ? area_middle_x(sighting->area) : track->motion.x;
  float y = still ? area_middle_y(sighting->area) : track->motion.y;
  float radius = STILL_RADIUS * size_of(track) + (still ? 2 * error_of(sighting) : 0);
  bool changed = evidence_share(outcome->evidence, sighting->area, CELL_WARM) > 0;
  bool left =
      hypotf(x - track->anchor_x, y - track->anchor_y) > (changed ? radius : MOVED_DISTANCE * size_of(track));
  if (still && left) {
    track->motion = motion_at(sighting);
  } else if (still) {
    track->motion.x += SIZE_GAIN * (x - track->motion.x);
    track->motion.y += SIZE_GAIN * (y - track->motion.y);
  } else {
    correct(&track->motion, sighting);
  }
  if (!left)
    return;
  track->has_moved |= hypotf(x - track->first_x, y - track->first_y) > MOVED_DISTANCE * size_of(track);
  track->anchor_x = track->motion.x;
  track->anchor_y = track->motion.y;
  track->still_s = outcome->time_s;
  track->unrest = 0;
}

/* A cut box shows only the least that the object measures, so it grows to the track's size where it was cut.
 */
static sighting_t completed(sighting_t sighting, const track_t *track) {
  float across = greater(track->width - area_width(sighting.area), 0);
  float down = greater(track->height - area_height(sighting.area), 0);
  across /= sighting.cut & CUT_LEFT && sighting.cut & CUT_RIGHT ? 2 : 1;
  down /= sighting.cut & CUT_TOP && sighting.cut & CUT_BOTTOM ? 2 : 1;
  sighting.area.left -= sighting.cut & CUT_LEFT ? across : 0;
  sighting.area.right += sighting.cut & CUT_RIGHT ? across : 0;
  sighting.area.top -= sighting.cut & CUT_TOP ? down : 0;
  sighting.area.bottom += sighting.cut & CUT_BOTTOM ? down : 0;
  return sighting;
}

static void hit(track_t *track, const sighting_t *seen, const outcome_t *outcome) {
  const sighting_t whole = completed(*seen, track);
  const sighting_t *sighting = &whole;
  follow(track, sighting, outcome);
  track->hits++;
  float confidence = sighting->confidence;
  float early = 1 / (float)track->hits;
  float gain = greater(SIZE_GAIN * confidence / greater(confidence, track->belief), early);
  track->width += gain * (area_width(sighting->area) - track->width);
  track->height += gain * (area_height(sighting->area) - track->height);
  track->class_lead =
      lesser(track->class_lead, 3) + (sighting->class_id == track->class_id ? confidence : -confidence);
  if (track->class_lead < 0) {
    track->class_id = sighting->class_id;
    track->class_lead = -track->class_lead;
  }
  track->belief += greater(BELIEF_GAIN, early) * (confidence - track->belief);
  track->confidence =
      track->belief + (track_is_still(track) ? 0 : FRESH_SHARE * (confidence - track->belief));
  track->misses = 0;
  track->seen_s = track->looked_s = outcome->time_s;
}

/* An object that appears where the picture has not changed was there all along, and so is still. */
static mfab_status_t begin(tracks_t *tracks, const sighting_t *sighting, const outcome_t *outcome) {
  double time_s = outcome->time_s;
  bool changed = evidence_share(outcome->evidence, sighting->area, CELL_WARM) > 0;
  if (tracks->count == tracks->capacity) {
    uint32_t capacity = tracks->capacity > 0 ? 2 * tracks->capacity : 16;
    track_t *grown = realloc(tracks->each, capacity * sizeof *grown);
    if (!grown)
      return out_of_host_memory();
    tracks->each = grown;
    tracks->capacity = capacity;
  }
  motion_t motion = motion_at(sighting);
  tracks->each[tracks->count++] =
      (track_t){.motion = motion,
                .width = area_width(sighting->area),
                .height = area_height(sighting->area),
                .class_id = sighting->class_id,
                .class_lead = sighting->confidence,
                .belief = sighting->confidence,
                .confidence = sighting->confidence * (sighting->cut ? FIRST_CUT_FACTOR : 1),
                .hits = 1,
                .seen_s = time_s,
                .looked_s = time_s,
                .first_x = motion.x,
                .first_y = motion.y,
                .anchor_x = motion.x,
                .anchor_y = motion.y,
                .still_s = changed ? time_s : time_s - 2 * STILL_S};
  return MFAB_OK;
}

/* Both boxes grow by the doubt in the track's place, so that a new or fast object still meets its track. */
static float match_of(const track_t *track, float doubt, const sighting_t *sighting) {
  float iou = area_iou(area_grown(area_of(track), doubt), area_grown(sighting->area, doubt));
  if (iou < (sighting->class_id == track->class_id ? LEAST_MATCH : OTHER_CLASS_MATCH))
    return 0;
  float plain = area_iou(area_of(track), sighting->area);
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

/* Greedy, best pair first. Sets each track's sighting, or UNMATCHED, and marks the sightings that are taken.
 */
static mfab_status_t match(const tracks_t *tracks, const sighting_t *sightings, uint32_t count,
                           uint16_t *sighting_of, bool *taken) {
  enum { CANDIDATES = 4 };
  pair_t *pairs = calloc((size_t)CANDIDATES * (tracks->count + 1), sizeof *pairs);
  if (!pairs)
    return out_of_host_memory();
  uint32_t paired = 0;
  for (uint32_t t = 0; t < tracks->count; t++) {
    const track_t *track = &tracks->each[t];
    float doubt = lesser(sqrtf(track->motion.place_variance) * MATCH_REACH, size_of(track));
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

/* Whether the detector was shown the track's place, and large enough. */
static bool was_shown(const track_t *track, const outcome_t *outcome) {
  area_t area = area_overlap(area_of(track), outcome->frame);
  for (uint32_t i = 0; i < outcome->look_count; i++) {
    const piece_t *look = outcome->looks[i];
    bool is_for_it = look->region.kind == REGION_EVIDENCE && look->region.scale >= MOST_SCALE;
    if (area_share_in(area, area_of_rect(look->region.rect)) > 0.9F &&
        (is_for_it || piece_scale(look) * size_of(track) > 0.35F * LIKED_SIDE))
      return true;
  }
  return false;
}

/* Whether a sure sighting of its kind covers most of `area`. */
static bool is_hidden(area_t area, uint32_t class_id, float confidence, float share,
                      const outcome_t *outcome) {
  for (uint32_t i = 0; i < outcome->sighting_count; i++) {
    const sighting_t *front = &outcome->sightings[i];
    if (front->class_id == class_id && front->confidence > confidence &&
        area_share_in(area, front->area) > share)
      return true;
  }
  return false;
}

static void pass_over(track_t *track, const outcome_t *outcome, float seconds) {
  bool still = track_is_still(track);
  if (track->belief > SURE && track->hits >= SETTLED_HITS &&
      is_hidden(area_of(track), track->class_id, SURE, HIDDEN_SHARE, outcome)) {
    track->looked_s = outcome->time_s;
    track->confidence *= HIDDEN_FACTOR;
    track->misses += still;
  } else if (was_shown(track, outcome)) {
    track->misses++;
    track->looked_s = outcome->time_s;
    track->confidence *= MISS_FACTOR;
    track->belief *= BELIEF_MISS_FACTOR;
  } else if (!still) {
    track->confidence *= greater(1 - seconds / MEMORY_S, 0);
  }
}

static bool is_gone(const tracks_t *tracks, const track_t *track, const outcome_t *outcome) {
  area_t area = area_of(track);
  if (track->seen_s == outcome->time_s)
    return false;
  if (area_share_in(area, outcome->frame) < LEAST_SHARE_IN_FRAME || track->misses > track->hits ||
      track->belief < lesser(LEAST_BELIEF, tracks->least_confidence))
    return true;
  return track_is_still(track) ? track->misses >= STILL_MISSES : outcome->time_s - track->seen_s > MEMORY_S;
}

static bool is_masked(const sighting_t *sighting, const evidence_t *evidence) {
  size_t cell = grid_square_at(evidence->grid, area_middle_x(sighting->area), area_middle_y(sighting->area));
  return evidence->cells[cell] & CELL_MASKED;
}

/* A weak box within a sure one is mostly a part of that object. */
static bool is_new_object(const tracks_t *tracks, const sighting_t *sighting, const outcome_t *outcome) {
  return sighting->confidence >= lesser(LEAST_TO_BEGIN, 2 * tracks->least_confidence) &&
         (sighting->confidence > SURE ||
          !is_hidden(sighting->area, sighting->class_id, SURE, PART_SHARE, outcome));
}

mfab_status_t tracks_update(tracks_t *tracks, const outcome_t *outcome) {
  uint16_t sighting_of[MOST_TRACKS];
  bool taken[MOST_TRACKS];
  uint32_t count = outcome->sighting_count < MOST_TRACKS ? outcome->sighting_count : MOST_TRACKS;
  for (uint32_t s = 0; s < count; s++)
    taken[s] = is_masked(&outcome->sightings[s], outcome->evidence);
  float seconds = clamped((float)(outcome->time_s - tracks->time_s), 0, MOST_GAP_S);
  tracks->time_s = outcome->time_s;
  for (uint32_t t = 0; t < tracks->count; t++)
    tracks->each[t].motion = moved(&tracks->each[t], seconds);
  mfab_status_t status = match(tracks, outcome->sightings, count, sighting_of, taken);
  if (status < 0)
    return status;
  uint32_t kept = 0;
  for (uint32_t t = 0; t < tracks->count; t++) {
    track_t track = tracks->each[t];
    float moving = evidence_share(outcome->evidence, area_of(&track), CELL_MOVING) > 0 ? 1 : 0;
    track.unrest += lesser(seconds / (4 * STILL_S), 1) * (moving - track.unrest);
    if (sighting_of[t] != UNMATCHED)
      hit(&track, &outcome->sightings[sighting_of[t]], outcome);
    else
      pass_over(&track, outcome, seconds);
    if (!is_gone(tracks, &track, outcome))
      tracks->each[kept++] = track;
  }
  tracks->count = kept;
  for (uint32_t s = 0; status >= 0 && s < count && tracks->count < MOST_TRACKS; s++)
    if (!taken[s] && is_new_object(tracks, &outcome->sightings[s], outcome))
      status = begin(tracks, &outcome->sightings[s], outcome);
  return status;
}

static int by_id(const void *first, const void *second) {
  return ((const object_t *)first)->id < ((const object_t *)second)->id ? -1 : 1;
}

/* A track that lost its object to another would report it a second time, as would a weak one on a part of it.
 */
static bool echoes(const track_t *track, const track_t *other) {
  float iou = area_iou(area_of(track), area_of(other));
  if (iou == 0 || other == track)
    return false;
  bool same_class = other->class_id == track->class_id;
  if (same_class && track->belief < SURE && other->confidence > SURE &&
      area_share_in(area_of(track), area_of(other)) > PART_SHARE)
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

/* A detector's mistakes are mostly brief, or are fixtures. Doubt of either kind leaves a sure object alone.
 */
static float confidence_of(const track_t *track) {
  float doubt = greater(1 - (float)(track->hits - 1) / NEW_HITS, track->has_moved ? 0 : UNMOVED_DISCOUNT);
  return track->confidence * (1 - doubt * (1 - track->belief));
}

uint32_t tracks_report(tracks_t *tracks, area_t frame, object_t *objects) {
  uint32_t count = 0;
  for (track_t *track = tracks->each; track < tracks->each + tracks->count; track++) {
    area_t area = area_overlap(area_of(track), frame);
    float confidence = confidence_of(track);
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
