/* Recall against --truth, beside what random tiles would get on the same budget. */
#include "launch/site/site_state.h"

#include <math.h>

/* The chance that random tiles cover a point of this frame. Random crops are taken not to overlap. */
static double chance_in(const site_t *site, uint64_t frame) {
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
