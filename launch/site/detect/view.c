#include "launch/site/detect/view.h"

#include <math.h>

/* Lengths are shares of an object's size. */
#define MARGIN 0.2F         /* around an object: a detector needs some of its surroundings */
#define DOUBT_MARGIN 0.8F   /* in standard deviations of its place */
#define SETTING_OFF 0.3F    /* how far a still object that stirs may have gone */
#define EXPLAINED 0.1F      /* around a track: its shadow and its trail are no new objects */
#define BLOB_WORTH 0.5F     /* of change as large as an object, beside a followed one's 1 */
#define MERGED_GROWTH 1.15F /* of the room of two regions, up to which they become one */
#define MERGED_SCALES 1.7F  /* the most that their scales may differ */
#define CREDIBLE 0.35F      /* the belief in a track, below which it mostly takes room that is left over */
#define RESTLESS 0.6F       /* a track's unrest, from which motion no longer wakes it */

/* Occasional looks fall on the same rounds for all cameras, so that they share their passes. */
enum {
  YOUNG_HITS = 3,
  STILL_BEAT = 32,
  RESTLESS_BEAT = 8,
  LEAST_SWEEPS = 8, /* that the wants leave room for */
  MOST_WANTS = MOST_VIEW_REGIONS - LEAST_SWEEPS - 1
};

/* A region before it is rounded. */
typedef struct want {
  area_t area;
  float scale;
  float worth;
  bool filler;
} want_t;

typedef struct wants {
  const view_t *view;
  const moment_t *moment;
  want_t each[MOST_WANTS];
  uint32_t count;
  bool puzzled;
} wants_t;

mfab_status_t view_init(view_t *view, extent_t frame, extent_t picture, float least_confidence) {
  *view = (view_t){.frame = frame, .picture = picture, .tracks.least_confidence = least_confidence};
  mfab_status_t status = places_init(&view->places, frame);
  return status < 0 ? status : sweeps_init(&view->sweeps, frame, picture);
}

void view_free(view_t *view) {
  tracks_free(&view->tracks);
  places_free(&view->places);
  sweeps_free(&view->sweeps);
}

static area_t whole_frame(const view_t *view) {
  return (area_t){0, 0, (float)view->frame.width, (float)view->frame.height};
}

static float room_of(want_t want) {
  return area_pixels(want.area) * want.scale * want.scale;
}

static float scale_for(float size) {
  return lesser(LIKED_SIDE / size, MOST_SCALE);
}

/* Two regions that overlap would each cut the other's objects, and show some pixels twice. */
static bool try_merge(const view_t *view, want_t a, want_t b, want_t *both) {
  if (a.filler != b.filler || area_pixels(area_overlap(a.area, b.area)) == 0 ||
      greater(a.scale, b.scale) > MERGED_SCALES * lesser(a.scale, b.scale))
    return false;
  float scale = (a.scale * a.worth + b.scale * b.worth) / (a.worth + b.worth);
  *both = (want_t){area_hull(a.area, b.area), scale, a.worth + b.worth, a.filler};
  return room_of(*both) <= MERGED_GROWTH * (room_of(a) + room_of(b)) &&
         scale <= region_fit(both->area, view->picture);
}

static bool is_poorer(want_t a, want_t b) {
  return a.filler != b.filler ? a.filler : a.worth * room_of(b) < b.worth * room_of(a);
}

static void add_want(wants_t *wants, want_t want) {
  want.area = area_overlap(want.area, whole_frame(wants->view));
  if (area_width(want.area) < 1 || area_height(want.area) < 1)
    return;
  for (uint32_t i = 0; i < wants->count; i++) {
    want_t both;
    if (try_merge(wants->view, wants->each[i], want, &both)) {
      want = both;
      wants->each[i] = wants->each[--wants->count];
      i = UINT32_MAX; /* the larger region may meet those before */
    }
  }
  if (wants->count < MOST_WANTS) {
    wants->each[wants->count++] = want;
    return;
  }
  want_t *poorest = wants->each;
  for (want_t *other = wants->each; other < wants->each + MOST_WANTS; other++)
    poorest = is_poorer(*other, *poorest) ? other : poorest;
  *poorest = is_poorer(*poorest, want) ? want : *poorest;
}

/* A slow camera has no frame in most rounds, so a beat counts from its last offer. */
static bool is_on_beat(const wants_t *wants, uint32_t beat) {
  return wants->moment->round / beat * beat >= wants->view->next_round;
}

typedef enum need { NEED_NONE, NEED_FILLER, NEED_PASS } need_t;

static need_t need_of(const wants_t *wants, const track_t *track, area_t area) {
  bool young = track->hits < YOUNG_HITS;
  bool credible = track->belief > CREDIBLE;
  uint8_t sign = track_is_still(track) && track->misses == 0 ? CELL_MOVING : CELL_WARM;
  bool stirs = evidence_share(wants->moment->evidence, area, sign) > 0;
  if (is_on_beat(wants, STILL_BEAT))
    return NEED_PASS;
  if (!track_is_still(track))
    return credible || (stirs && !places_distrust(&wants->view->places, area)) ? NEED_PASS : NEED_FILLER;
  if (stirs && track->unrest < RESTLESS)
    return credible ? NEED_PASS : NEED_FILLER;
  if (stirs || young || track->misses > 0)
    return credible && is_on_beat(wants, RESTLESS_BEAT) ? NEED_PASS : NEED_FILLER;
  return NEED_NONE;
}

static void want_track(wants_t *wants, const track_t *track, blob_finder_t *finder) {
  const tracks_t *tracks = &wants->view->tracks;
  float doubt = 0;
  float ahead_s = (float)(wants->moment->time_s - tracks->time_s);
  area_t area = track_predict(track, ahead_s, &doubt);
  float size = area_side(area);
  need_t need = need_of(wants, track, area);
  if (track->misses == 0 && track->belief > CREDIBLE)
    blobs_explain(finder, area_grown(area, need == NEED_PASS ? EXPLAINED * size : 0));
  if (need == NEED_NONE)
    return;
  if (track_is_still(track) && evidence_share(wants->moment->evidence, area, CELL_MOVING) > 0)
    doubt = greater(doubt, SETTING_OFF * size);
  /* When the budget is short, objects take turns. */
  float unseen_s = lesser((float)(tracks->time_s - track->looked_s), 1);
  float worth =
      lesser(0.2F + 1.5F * track->belief, 1) * (1 + 3 * unseen_s) / (1 + 0.2F * (float)track->misses);
  add_want(wants, (want_t){area_grown(area, MARGIN * size + DOUBT_MARGIN * doubt), scale_for(size), worth,
                           need == NEED_FILLER});
}

/* A blob may be an object of the usual size, or a crowd of them, or one of its own size. So rounds take
 * turns. */
static shape_t guess_shape(const wants_t *wants, const blob_t *blob) {
  shape_t own = {area_width(blob->area), area_height(blob->area)};
  shape_t usual = places_shape_at(&wants->view->places, area_middle_y(blob->area));
  bool own_turn = __builtin_parityll(wants->view->offers); /* alternates on any beat */
  if (usual.width == 0)
    usual = (shape_t){LIKED_SIDE, LIKED_SIDE};
  float ratio = area_side(blob->area) / greater(usual.width, usual.height);
  return own_turn && (ratio > 1.7F || ratio < 0.45F) ? own : usual;
}

static uint32_t beat_for(float distrust) {
  return distrust < DISTRUSTED ? 1 : distrust < 2 * DISTRUSTED ? RESTLESS_BEAT : 2 * RESTLESS_BEAT;
}

static void want_blob(wants_t *wants, const blob_t *blob) {
  shape_t shape = guess_shape(wants, blob);
  float size = greater(shape.width, shape.height);
  float objects = clamped(blob->pixels / (0.8F * shape.width * shape.height), 0.2F, 64);
  area_t least = area_around(area_middle_x(blob->area), area_middle_y(blob->area), shape.width, shape.height);
  want_t want = {
      .area = area_overlap(area_grown(area_hull(blob->area, least), MARGIN * size), whole_frame(wants->view)),
      .scale = scale_for(size),
      .worth = BLOB_WORTH * sqrtf(objects) / (1 + blob->distrust * blob->distrust / DISTRUSTED),
      .filler = !is_on_beat(wants, beat_for(blob->distrust))};
  wants->puzzled |= blob->distrust < DISTRUSTED && places_shape_at(&wants->view->places, 0).width == 0;
  extent_t picture = wants->view->picture;
  bool fits = region_fit(want.area, picture) > 0.7F * want.scale;
  uint32_t slices = fits ? 1 : slice_count(want.area, want.scale, picture);
  if (slices == 1 || slices > MOST_WANTS) {
    want.scale = lesser(want.scale, region_fit(want.area, picture));
    add_want(wants, want);
    return;
  }
  for (uint32_t i = 0; i < slices; i++)
    add_want(wants, (want_t){slice_at(want.area, want.scale, picture, i), want.scale,
                             want.worth / (float)slices, want.filler});
}

uint32_t view_offer(view_t *view, const moment_t *moment, blob_finder_t *finder, region_t *regions) {
  wants_t wants;
  wants.view = view;
  wants.moment = moment;
  wants.count = 0;
  wants.puzzled = false;
  blobs_begin(finder, moment->evidence);
  for (uint32_t i = 0; i < view->tracks.count; i++)
    want_track(&wants, &view->tracks.each[i], finder);
  for (blob_t blob; blobs_next(finder, &view->places, &blob);)
    want_blob(&wants, &blob);
  view->offers++;
  view->next_round = moment->round + 1;

  uint32_t count = 0;
  regions[count++] = sweeps_offer_frame(&view->sweeps, moment->round, moment->time_s, wants.puzzled);
  for (const want_t *want = wants.each; want < wants.each + wants.count; want++) {
    regions[count] = region_over(want->area, want->scale, view->frame, view->picture);
    regions[count].worth = want->worth;
    regions[count++].filler = want->filler;
  }
  uint32_t slices = moment->passes < MOST_VIEW_REGIONS - count ? moment->passes : MOST_VIEW_REGIONS - count;
  return count + sweeps_offer_slices(&view->sweeps, moment->round, moment->time_s, regions + count, slices);
}

mfab_status_t view_learn(view_t *view, const outcome_t *outcome) {
  view->frames++;
  view->looks += outcome->look_count;
  places_learn(&view->places, outcome);
  sweeps_learn(&view->sweeps, outcome);
  return tracks_update(&view->tracks, outcome);
}
