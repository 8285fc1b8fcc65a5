/* Recall against --truth, beside what random tiles would get on the same budget. */
#include "launch/site/outputs/totals.h"

#include <math.h>

/* The chance that random tiles cover a point of this frame. Random crops are taken not to overlap. */
static double chance_in(const job_t *job, uint64_t frame) {
  double places = 0;
  for (const camera_t *camera = job->cameras; camera < job->cameras + job->camera_count; camera++)
    if (frame < camera->facts.frames)
      places += job->options->crop ? fmax(1, camera->facts.width / (double)job->tile_width) *
                                         fmax(1, camera->facts.height / (double)job->tile_height)
                                   : camera->tiles;
  return places > 0 ? fmin((double)job->options->focus / places, 1) : 0;
}

recall_t recall_score(const job_t *job) {
  recall_t recall = {0};
  double chance = 0;
  for (size_t i = 0; i < job->truth.count; i++) {
    const box_t *box = &job->truth.boxes[i];
    if (i == 0 || box->frame != box[-1].frame)
      chance = chance_in(job, box->frame);
    const camera_facts_t *facts = box->source < job->camera_count ? &job->cameras[box->source].facts : NULL;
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
