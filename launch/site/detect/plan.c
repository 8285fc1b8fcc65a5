/* A layout shows all regions at one zoom, with or without whole frames in the place of their regions. The
 * layouts are ranked by what their area allows, and the best few are packed in earnest. */
#include "launch/site/detect/plan.h"

#include "launch/first_error.h"
#include "launch/site/detect/skyline.h"

#include <stdlib.h>

static const float zooms[] = {1, 0.88F, 0.78F, 0.69F, 0.61F, 0.54F, 0.47F, 0.41F};
enum {
  ZOOMS = sizeof zooms / sizeof *zooms,
  LAYOUTS = 2 * ZOOMS,
  MOST_TRIALS = 5,
  NO_FRAME = MFAB_MAX_FOCUS
};

#define USUAL_FILL 0.9F   /* of a picture, once it is packed */
#define SHOWN_SHARE 0.55F /* of a region's scale, at which its frame can stand in for it */
#define FRAME_BONUS 1.06F /* a whole frame cuts no object, and shows what was not expected */

typedef struct layout {
  float zoom;
  bool by_frames;
  float promise; /* the worth that its area allows */
} layout_t;

typedef struct spot {
  uint32_t picture;
  mfab_rect_t place;
} spot_t;

typedef struct ranked {
  float key;
  uint32_t piece;
} ranked_t;

struct planner {
  extent_t picture;
  uint32_t passes;
  uint32_t *frame_of; /* by source: the piece that is its whole frame */
  skyline_t *skylines;

  /* By piece, for the layout in hand. */
  float *gains;
  spot_t *spots;
  ranked_t *order;

  piece_t *pieces;
  uint32_t count;
  uint32_t pictures;
};

mfab_status_t planner_open(extent_t picture, uint32_t passes, uint32_t most, uint32_t sources,
                           planner_t **planner) {
  planner_t *made = *planner = malloc(sizeof *made);
  if (!made)
    return out_of_host_memory();
  *made = (planner_t){.picture = picture,
                      .passes = passes,
                      .frame_of = calloc(sources, sizeof *made->frame_of),
                      .skylines = calloc(passes, sizeof *made->skylines),
                      .gains = calloc(most + 1, sizeof *made->gains),
                      .spots = calloc(most + 1, sizeof *made->spots),
                      .order = calloc(most + 1, sizeof *made->order)};
  return made->frame_of && made->skylines && made->gains && made->spots && made->order ? MFAB_OK
                                                                                       : out_of_host_memory();
}

void planner_close(planner_t *planner) {
  if (!planner)
    return;
  free(planner->frame_of);
  free(planner->skylines);
  free(planner->gains);
  free(planner->spots);
  free(planner->order);
  free(planner);
}

static uint32_t scaled_side(uint32_t side, float scale, uint32_t most) {
  return (uint32_t)clamped((float)side * scale + 0.5F, 1, (float)most);
}

static mfab_rect_t place_for(const planner_t *planner, const region_t *region, float zoom) {
  return (mfab_rect_t){.width = scaled_side(region->rect.width, region->scale * zoom, planner->picture.width),
                       .height =
                           scaled_side(region->rect.height, region->scale * zoom, planner->picture.height)};
}

static float room_of(uint32_t width, uint32_t height) {
  return (float)(width + REGION_GAP) * (float)(height + REGION_GAP);
}

/* The frame that can stand in for a piece, or NO_FRAME. */
static uint32_t frame_showing(const planner_t *planner, const piece_t *piece) {
  uint32_t frame = planner->frame_of[piece->source];
  bool shows = frame != NO_FRAME && piece->region.kind == REGION_EVIDENCE &&
               planner->pieces[frame].region.scale >= SHOWN_SHARE * piece->region.scale;
  return shows ? frame : NO_FRAME;
}

static int by_falling_key(const void *first, const void *second) {
  const ranked_t *a = first;
  const ranked_t *b = second;
  if (a->key != b->key)
    return a->key < b->key ? 1 : -1;
  return a->piece < b->piece ? -1 : 1;
}

static void find_gains(planner_t *planner, layout_t layout) {
  for (uint32_t i = 0; i < planner->count; i++) {
    const region_t *region = &planner->pieces[i].region;
    planner->gains[i] = region->filler ? 0 : region->worth * region_clarity(layout.zoom);
    planner->spots[i] = (spot_t){MFAB_NO_BUNDLE, place_for(planner, region, layout.zoom)};
  }
  for (uint32_t i = 0; layout.by_frames && i < planner->count; i++) {
    const region_t *region = &planner->pieces[i].region;
    uint32_t frame = frame_showing(planner, &planner->pieces[i]);
    if (frame == NO_FRAME || region->filler)
      continue;
    float share = lesser(layout.zoom * planner->pieces[frame].region.scale / region->scale, 1);
    planner->gains[frame] += FRAME_BONUS * region->worth * region_clarity(share);
    planner->gains[i] = 0;
  }
}

/* Ranks the pieces that gain anything by their gain for their room, and returns their number. */
static uint32_t rank_pieces(planner_t *planner, layout_t layout) {
  find_gains(planner, layout);
  uint32_t ranked = 0;
  for (uint32_t i = 0; i < planner->count; i++) {
    mfab_rect_t place = planner->spots[i].place;
    float density = planner->gains[i] / room_of(place.width, place.height);
    if (planner->gains[i] > 0)
      planner->order[ranked++] = (ranked_t){density + (planner->pieces[i].owed ? 1.0F : 0), i};
  }
  qsort(planner->order, ranked, sizeof *planner->order, by_falling_key);
  return ranked;
}

/* Moves the ranked pieces that the budget has the area for to the front, and returns their number. */
static uint32_t take_affordable(planner_t *planner, uint32_t ranked, float *promise) {
  float picture = room_of(planner->picture.width, planner->picture.height);
  float room = USUAL_FILL * (float)planner->passes * picture;
  uint32_t taken = 0;
  *promise = 0;
  for (uint32_t i = 0; i < ranked; i++) {
    ranked_t next = planner->order[i];
    mfab_rect_t place = planner->spots[next.piece].place;
    float needed = lesser(room_of(place.width, place.height), USUAL_FILL * picture);
    if (needed > room)
      continue;
    room -= needed;
    *promise += planner->gains[next.piece];
    planner->order[i] = planner->order[taken];
    planner->order[taken++] = next;
  }
  return taken;
}

static bool place_piece(planner_t *planner, uint32_t piece, bool may_open) {
  spot_t *spot = &planner->spots[piece];
  for (uint32_t picture = 0; picture < (may_open ? planner->passes : planner->pictures); picture++) {
    if (picture == planner->pictures)
      skyline_start(&planner->skylines[planner->pictures++], planner->picture);
    if (skyline_place(&planner->skylines[picture], &spot->place)) {
      spot->picture = picture;
      return true;
    }
  }
  return false;
}

/* Tall pieces pack best when they go first. Returns the worth that was placed. */
static float pack(planner_t *planner, layout_t layout) {
  uint32_t ranked = rank_pieces(planner, layout);
  uint32_t taken = take_affordable(planner, ranked, &layout.promise);
  for (ranked_t *next = planner->order; next < planner->order + taken; next++)
    next->key =
        (float)planner->spots[next->piece].place.height + (planner->pieces[next->piece].owed ? 1e4F : 0);
  qsort(planner->order, taken, sizeof *planner->order, by_falling_key);
  qsort(planner->order + taken, ranked - taken, sizeof *planner->order, by_falling_key);
  planner->pictures = 0;
  float worth = 0;
  for (uint32_t i = 0; i < ranked; i++)
    worth +=
        place_piece(planner, planner->order[i].piece, true) ? planner->gains[planner->order[i].piece] : 0;
  return worth;
}

static bool is_shown(const planner_t *planner, uint32_t piece) {
  uint32_t frame = frame_showing(planner, &planner->pieces[piece]);
  return planner->spots[piece].picture != MFAB_NO_BUNDLE ||
         (frame != NO_FRAME && planner->spots[frame].picture != MFAB_NO_BUNDLE);
}

/* What was left out gets the gaps, smaller if need be. Fillers come last, and open no picture. */
static void fill_gaps(planner_t *planner, float zoom, bool fillers) {
  const float smaller = 0.7F;
  for (uint32_t i = 0; i < planner->count; i++) {
    const region_t *region = &planner->pieces[i].region;
    if (region->filler != fillers || (fillers && region->kind == REGION_FRAME) || is_shown(planner, i) ||
        place_piece(planner, i, !fillers) || zoom * smaller < zooms[ZOOMS - 1])
      continue;
    planner->spots[i].place = place_for(planner, region, zoom * smaller);
    (void)place_piece(planner, i, false); /* or it stays out */
  }
}

/* Returns whether any frame can stand in for a region. */
static bool find_frames(planner_t *planner) {
  for (uint32_t i = 0; i < planner->count; i++)
    planner->frame_of[planner->pieces[i].source] = NO_FRAME;
  for (uint32_t i = 0; i < planner->count; i++)
    if (planner->pieces[i].region.kind == REGION_FRAME)
      planner->frame_of[planner->pieces[i].source] = i;
  for (uint32_t i = 0; i < planner->count; i++)
    if (frame_showing(planner, &planner->pieces[i]) != NO_FRAME)
      return true;
  return false;
}

static layout_t best_layout(planner_t *planner) {
  layout_t layouts[LAYOUTS];
  uint32_t count = find_frames(planner) ? LAYOUTS : ZOOMS;
  for (uint32_t i = 0; i < count; i++) {
    layouts[i] = (layout_t){.zoom = zooms[i % ZOOMS], .by_frames = i >= ZOOMS};
    take_affordable(planner, rank_pieces(planner, layouts[i]), &layouts[i].promise);
  }
  layout_t best = layouts[0];
  float best_worth = 0;
  for (uint32_t trial = 0; trial < MOST_TRIALS; trial++) {
    layout_t *next = layouts;
    for (uint32_t i = 1; i < count; i++)
      next = layouts[i].promise > next->promise ? &layouts[i] : next;
    if (next->promise <= best_worth * 1.001F)
      break;
    next->promise = 0;
    float worth = pack(planner, *next);
    if (worth > best_worth) {
      best = *next;
      best_worth = worth;
    }
  }
  return best;
}

void planner_fit(planner_t *planner, piece_t *pieces, uint32_t count) {
  planner->pieces = pieces;
  planner->count = count;
  layout_t layout = best_layout(planner);
  pack(planner, layout);
  fill_gaps(planner, layout.zoom, false);
  fill_gaps(planner, layout.zoom, true);
  for (uint32_t i = 0; i < count; i++) {
    pieces[i].picture = planner->spots[i].picture;
    pieces[i].place = planner->spots[i].place;
  }
}
