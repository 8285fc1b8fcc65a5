/* Recall against --truth, beside what random tiles would get on the same budget. */
#include "launch/site/site_state.h"

#include <inttypes.h>
#include <math.h>

/* The chance that random tiles cover a point of this frame. Random crops are taken not to overlap. */
static double chance_in(const site_t *site, uint64_t frame) {
  if (site->detection) /* whose budget is no count of tiles */
    return 0;
  double places = 0;
  for (const source_facts_t *facts = site->facts; facts < site->facts + site->camera_count; facts++)
    if (frame < facts->frames)
      places += site->options.crop_width ? fmax(1, facts->width / (double)site->tile_width) *
                                               fmax(1, facts->height / (double)site->tile_height)
                                         : facts->tiles;
  return places > 0 ? fmin((double)site->options.focus / places, 1) : 0;
}

recall_t recall_score(const site_t *site) {
  recall_t recall = {0};
  double chance = 0;
  for (size_t i = 0; i < site->truth.count; i++) {
    const box_t *box = &site->truth.boxes[i];
    if (i == 0 || box->frame != box[-1].frame)
      chance = chance_in(site, box->frame);
    const source_facts_t *facts = box->source < site->camera_count ? &site->facts[box->source] : NULL;
    if (!facts || box->frame >= facts->frames)
      continue;
    recall.boxes++;
    recall.centres += box->covered;
    recall.whole += box->whole;
    if (box->centre_x >= 0 && box->centre_x < facts->width && box->centre_y >= 0 &&
        box->centre_y < facts->height)
      recall.random_centres += chance;
  }
  double boxes = fmax((double)recall.boxes, 1);
  recall.gain = recall.random_centres > 0 ? recall.centres / recall.random_centres : 0;
  recall.centres /= boxes;
  recall.whole /= boxes;
  recall.random_centres /= boxes;
  return recall;
}

/* The rows that match nothing for one reason. */
typedef struct unmatched {
  size_t rows;
  const box_t *first;
} unmatched_t;

static void note_row(unmatched_t *unmatched, const box_t *box) {
  if (unmatched->rows++ == 0)
    unmatched->first = box;
}

void recall_warn_of_missing_sources(const site_t *site) {
  unmatched_t missing = {0};
  for (size_t i = 0; i < site->truth.count; i++)
    if (site->truth.boxes[i].source >= site->camera_count)
      note_row(&missing, &site->truth.boxes[i]);
  if (missing.rows > 0)
    site_warn(site, "%s: %zu of %zu rows match no source, such as source %u; the sources count from 0 to %u",
              site->options.truth, missing.rows, site->truth.count, missing.first->source,
              site->camera_count - 1);
}

/* Rows are expected past the last frame of a source that the run cut short. */
static bool played_to_its_end(const site_t *site, uint32_t source) {
  const source_facts_t *facts = &site->facts[source];
  return facts->health == HEALTH_ENDED && (site->options.frames == 0 || facts->frames < site->options.frames);
}

void recall_warn_of_missing_frames(const site_t *site) {
  const truth_t *truth = &site->truth;
  unmatched_t late = {0};
  unmatched_t outside = {0};
  unmatched_t unplayed = {0};
  for (size_t i = 0; i < truth->count; i++) {
    const box_t *box = &truth->boxes[i];
    if (box->source >= site->camera_count)
      continue;
    const source_facts_t *facts = &site->facts[box->source];
    if (box->frame >= facts->frames)
      note_row(played_to_its_end(site, box->source) ? &late : &unplayed, box);
    else if (box->left >= facts->width || box->top >= facts->height || box->right < 0 || box->bottom < 0)
      note_row(&outside, box);
  }
  const char *path = site->options.truth;
  if (late.rows > 0)
    site_warn(site,
              "%s: %zu of %zu rows match no frame, such as frame %" PRIu64 "; source %u has %" PRIu64
              " frames, counted from 0",
              path, late.rows, truth->count, late.first->frame, late.first->source,
              site->facts[late.first->source].frames);
  if (outside.rows > 0)
    site_warn(site, "%s: %zu of %zu boxes lie outside the picture; source %u is %ux%u", path, outside.rows,
              truth->count, outside.first->source, site->facts[outside.first->source].width,
              site->facts[outside.first->source].height);
  if (unplayed.rows > 0 && unplayed.rows == truth->count)
    site_warn(site, "%s: no row matches a frame that was played", path);
}
