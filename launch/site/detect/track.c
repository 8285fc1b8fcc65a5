#include "launch/site/detect/track.h"

#include <math.h>

/* Lengths are shares of the object's size, so that near and far objects are followed alike. */
#define FIRST_SPEED 2.5F   /* a second: how unknown a new object's speed is */
#define ACCELERATION 0.9F  /* the random change of speed in a second */
#define SURE_ERROR 0.015F  /* of a box that has full confidence */
#define UNSURE_ERROR 0.08F /* is added for one that has none, and for one that is cut */
#define SIZE_GAIN 0.5F     /* of a sighting, in the size and in a still object's place */
#define STILL_RADIUS 0.08F /* an object that stays within it for STILL_S is still */
#define STILL_S 1.0F
#define MOVED_DISTANCE 0.5F /* is more than any box jitters */

#define BELIEF_GAIN 0.25F
#define FRESH_SHARE 0.5F   /* of the last sighting in the confidence, beside the belief */
#define UNMOVED_DOUBT 0.6F /* see track_confidence */
#define NEW_HITS 3.0F      /* over which the doubt in a new object fades */

/* Factors of the confidence. */
#define FIRST_CUT_FACTOR 0.4F /* for a new object that is seen only in part */
#define MISS_FACTOR 0.6F      /* for each look that finds nothing */
#define EXCUSED_FACTOR 0.85F  /* the same, if the object is hidden or its picture has not changed */
#define BELIEF_MISS_FACTOR 0.95F

#define HIDDEN_SHARE 0.4F /* of an object, behind another */
#define LEAST_SHARE_IN_FRAME 0.4F
#define LEAST_BELIEF 0.1F
#define MEMORY_S 1.5F    /* for which a moving object is kept without a sighting */
#define MOST_GAP_S 60.0F /* over which a place is predicted */

enum { SETTLED_HITS = 5, STILL_MISSES = 6, MOST_CLASS_LEAD = 3 };

bool track_is_still(const track_t *track) {
  return track->seen_s - track->still_s >= STILL_S;
}

static motion_t moved(const track_t *track, float seconds) {
  motion_t motion = track->motion;
  float jolt = ACCELERATION * track_size(track) * ACCELERATION * track_size(track) * seconds;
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
  *doubt = lesser(sqrtf(motion.place_variance), track_size(track));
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
  if (!still)
    correct(&track->motion, sighting);
  float x = still ? area_middle_x(sighting->area) : track->motion.x;
  float y = still ? area_middle_y(sighting->area) : track->motion.y;
  float radius = STILL_RADIUS * track_size(track) + (still ? 2 * error_of(sighting) : 0);
  bool changed = evidence_share(outcome->evidence, sighting->area, CELL_WARM) > 0;
  bool left = hypotf(x - track->anchor_x, y - track->anchor_y) >
              (changed ? radius : MOVED_DISTANCE * track_size(track));
  if (still && left) {
    track->motion = motion_at(sighting);
  } else if (still) {
    track->motion.x += SIZE_GAIN * (x - track->motion.x);
    track->motion.y += SIZE_GAIN * (y - track->motion.y);
  }
  if (!left)
    return;
  track->has_moved |= hypotf(x - track->first_x, y - track->first_y) > MOVED_DISTANCE * track_size(track);
  track->anchor_x = track->motion.x;
  track->anchor_y = track->motion.y;
  track->still_s = outcome->time_s;
  track->unrest = 0;
}

/* A cut box shows only a part of its object, so it grows to the track's size where it was cut. */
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

void track_hit(track_t *track, const sighting_t *seen, const outcome_t *outcome) {
  const sighting_t whole = completed(*seen, track);
  const sighting_t *sighting = &whole;
  bool was_still = track_is_still(track);
  follow(track, sighting, outcome);
  track->hits++;
  float confidence = sighting->confidence;
  /* The past counts for less when it is short, or when a moving object has long gone unseen. */
  float stale = was_still ? 0 : lesser((float)(outcome->time_s - track->seen_s) / MEMORY_S, 1);
  float early = greater(1 / (float)track->hits, stale);
  float gain = greater(SIZE_GAIN * confidence / greater(confidence, track->belief), early);
  track->width += gain * (area_width(sighting->area) - track->width);
  track->height += gain * (area_height(sighting->area) - track->height);
  track->class_lead = lesser(track->class_lead, MOST_CLASS_LEAD) +
                      (sighting->class_id == track->class_id ? confidence : -confidence);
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
track_t track_begin(const sighting_t *sighting, const outcome_t *outcome) {
  double time_s = outcome->time_s;
  bool changed = evidence_share(outcome->evidence, sighting->area, CELL_WARM) > 0;
  motion_t motion = motion_at(sighting);
  return (track_t){.motion = motion,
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
}

void track_advance(track_t *track, const evidence_t *evidence, float seconds) {
  track->motion = moved(track, lesser(seconds, MOST_GAP_S));
  float moving = evidence_share(evidence, track_area(track), CELL_MOVING) > 0 ? 1 : 0;
  track->unrest += lesser(seconds / (4 * STILL_S), 1) * (moving - track->unrest);
}

/* Whether the detector was shown the track's place, and large enough. */
static bool was_shown(const track_t *track, const outcome_t *outcome) {
  area_t area = area_overlap(track_area(track), outcome->frame);
  for (uint32_t i = 0; i < outcome->look_count; i++) {
    const piece_t *look = outcome->looks[i];
    bool is_for_it = look->region.kind == REGION_EVIDENCE && look->region.scale >= MOST_SCALE;
    if (area_share_in(area, area_of_rect(look->region.rect)) > 0.9F &&
        (is_for_it || piece_scale(look) * track_size(track) > 0.35F * LIKED_SIDE))
      return true;
  }
  return false;
}

bool outcome_hides(const outcome_t *outcome, area_t area, uint32_t class_id, float share) {
  for (uint32_t i = 0; i < outcome->sighting_count; i++) {
    const sighting_t *front = &outcome->sightings[i];
    if (front->class_id == class_id && front->confidence > SURE && area_share_in(area, front->area) > share)
      return true;
  }
  return false;
}

void track_miss(track_t *track, const outcome_t *outcome, float seconds) {
  bool still = track_is_still(track);
  if (track->belief > SURE && track->hits >= SETTLED_HITS &&
      outcome_hides(outcome, track_area(track), track->class_id, HIDDEN_SHARE)) {
    track->looked_s = outcome->time_s;
    track->confidence *= EXCUSED_FACTOR;
    track->misses += still;
  } else if (was_shown(track, outcome)) {
    bool unchanged = still && evidence_share(outcome->evidence, track_area(track), CELL_WARM) == 0;
    track->misses++;
    track->looked_s = outcome->time_s;
    track->confidence *= unchanged && track->misses == 1 ? EXCUSED_FACTOR : MISS_FACTOR;
    track->belief *= BELIEF_MISS_FACTOR;
  } else if (!still) {
    track->confidence *= greater(1 - seconds / MEMORY_S, 0);
  }
}

bool track_is_gone(const track_t *track, const outcome_t *outcome, float least_confidence) {
  area_t area = track_area(track);
  if (track->seen_s == outcome->time_s)
    return false;
  if (area_share_in(area, outcome->frame) < LEAST_SHARE_IN_FRAME || track->misses > track->hits ||
      track->belief < lesser(LEAST_BELIEF, least_confidence))
    return true;
  return track_is_still(track) ? track->misses >= STILL_MISSES : outcome->time_s - track->seen_s > MEMORY_S;
}

/* A detector's mistakes are mostly brief, or are fixtures. Neither doubt touches a sure object. */
float track_confidence(const track_t *track) {
  float doubt = greater(1 - (float)(track->hits - 1) / NEW_HITS, track->has_moved ? 0 : UNMOVED_DOUBT);
  return track->confidence * (1 - doubt * (1 - track->belief));
}
