/* The kernel's CPU twin. Its loops are plain C that the compiler vectorises, once for each instruction set.
 */
#include "backends.h"
#include "crops.h"

#include <string.h>

enum { RECORDS_PER_PUSH = 32 };

typedef struct workspace {
  uint16_t levels[HALOED_CELLS];
  uint16_t background[HALOED_CELLS];
  int32_t background_edges[PATCH_CELLS];
} workspace_t;

typedef struct job {
  const layout_t *layout;
  const camera_t *camera;
  picture_t picture;
  workspace_t *work;
} job_t;

/* Sums pairs of pixels within 32-bit words, which needs no shuffles on any vector unit. */
VISION_INLINE void sum_whole_cells(uint16_t *restrict levels, const job_t *job, int32_t x, int32_t y,
                                   int32_t count) {
  const uint32_t even_bytes = 0x00ff00ffU;
  const uint8_t *rows[MFAB_VISION_CELL];
  for (int32_t line = 0; line < MFAB_VISION_CELL; line++)
    rows[line] = pixel_row(job->picture, job->camera, y, line) + (size_t)x * MFAB_VISION_CELL;
  for (size_t column = 0; column < (size_t)count; column++) {
    uint32_t pairs = 0;
    for (int32_t line = 0; line < MFAB_VISION_CELL; line++) {
      uint32_t word = 0;
      memcpy(&word, rows[line] + column * MFAB_VISION_CELL, sizeof word);
      pairs += (word & even_bytes) + ((word >> 8) & even_bytes);
    }
    levels[column] = (uint16_t)((pairs + (pairs >> 16)) * LEVELS_PER_SUM);
  }
}

VISION_INLINE void read_levels(uint16_t *levels, const job_t *job, const patch_t *patch) {
  int32_t whole = is_packed(job->picture.format) ? 0 : whole_columns(patch, job->camera);
  if (patch->columns < 1 << patch->log_stride)
    memset(levels, 0, (size_t)patch_cells(patch) * sizeof *levels);
  for (int32_t y = 0; y < patch->rows; y++) {
    uint16_t *row = levels + (y << patch->log_stride);
    sum_whole_cells(row, job, patch->x, patch->y + y, whole);
    for (int32_t x = whole; x < patch->columns; x++)
      row[x] = (uint16_t)(sum_cell(job->picture, job->camera, patch->x + x, patch->y + y) * LEVELS_PER_SUM);
    for (int32_t x = 0; job->camera->included && x < patch->columns; x++)
      row[x] *= job->camera->included[(size_t)(patch->y + y) * job->camera->cell_pitch + patch->x + x];
  }
}

VISION_INLINE void start_cells(const patch_t *patch, const uint16_t *levels, uint16_t *restrict means,
                               uint16_t *restrict spreads, uint16_t *restrict recents) {
  for (int32_t i = 0; i < patch_cells(patch); i++) {
    cell_t cell = first_cell(levels[i], inside_mask(patch, i));
    means[i] = (uint16_t)cell.mean;
    spreads[i] = (uint16_t)cell.spread;
    recents[i] = (uint16_t)cell.recent;
  }
}

VISION_INLINE survey_t survey_cells(const patch_t *patch, workspace_t *restrict work, const uint16_t *means,
                                    const uint16_t *spreads) {
  for (int32_t i = 0; i < patch_cells(patch); i++)
    work->background[HALO + i] = (uint16_t)visible(means[i]);
  survey_t survey = {0};
  for (int32_t i = 0; i < patch_cells(patch); i++) {
    sight_t sight = {.level = work->levels[HALO + i],
                     .background_edge = edge_at(work->background + HALO, patch, i),
                     .inside = inside_mask(patch, i)};
    work->background_edges[i] = sight.background_edge;
    survey_cell(&survey, (cell_t){.mean = means[i], .spread = spreads[i]}, sight);
  }
  return survey;
}

VISION_INLINE evidence_t judge_cells(const patch_t *patch, const plan_t *plan,
                                     const workspace_t *restrict work, uint16_t *restrict means,
                                     uint16_t *restrict spreads, uint16_t *restrict recents) {
  evidence_t evidence = {0};
  for (int32_t i = 0; i < patch_cells(patch); i++) {
    sight_t sight = {.level = work->levels[HALO + i],
                     .edge = edge_at(work->levels + HALO, patch, i),
                     .background_edge = work->background_edges[i],
                     .inside = inside_mask(patch, i)};
    cell_t next = judge_cell(&evidence, plan, (cell_t){means[i], spreads[i], recents[i]}, sight);
    means[i] = (uint16_t)next.mean;
    spreads[i] = (uint16_t)next.spread;
    recents[i] = (uint16_t)next.recent;
  }
  return evidence;
}

VISION_INLINE void observe_patch(uint32_t *totals, const job_t *job, const patch_t *patch) {
  uint16_t *means = patch_plane(job->layout, patch, PLANE_MEAN);
  uint16_t *spreads = patch_plane(job->layout, patch, PLANE_SPREAD);
  uint16_t *recents = patch_plane(job->layout, patch, PLANE_RECENT);
  patch_history_t *history = &job->layout->histories[patch->index];
  read_levels(job->work->levels + HALO, job, patch);
  if (history->age == 0) {
    start_cells(patch, job->work->levels + HALO, means, spreads, recents);
    history->age = next_age(0);
    return;
  }
  survey_t survey = survey_cells(patch, job->work, means, spreads);
  plan_t plan = plan_patch(&survey, patch, *history);
  for (int32_t i = 0; job->layout->marks && i < patch_cells(patch); i++)
    if (inside_mask(patch, i))
      job->layout->marks[job->camera->first_cell +
                         (size_t)(patch->y + (i >> patch->log_stride)) * job->camera->cell_pitch + patch->x +
                         cell_column(patch, i)] =
          excess(magnitude(job->work->levels[HALO + i] - visible(means[i])), 2 * THRESHOLD_FLOOR) / 32 *
          0x01010101U;
  evidence_t evidence = judge_cells(patch, &plan, job->work, means, spreads, recents);
  *history = conclude_patch(totals, &evidence, *history);
}

VISION_INLINE void score_tile(float *scores, const job_t *job, uint32_t tile) {
  uint32_t totals[MFAB_VISION_OBSERVERS] = {0};
  for (uint32_t down = 0; down < job->layout->tile_patches; down++) {
    for (uint32_t across = 0; across < job->layout->tile_patches; across++) {
      patch_t patch = patch_of_tile(job->layout, job->camera, tile, across, down);
      if (patch.columns > 0 && patch.rows > 0)
        observe_patch(totals, job, &patch);
    }
  }
  for (uint32_t observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
    scores[observer] = score_of(totals[observer], job->layout);
}

static void score_tile_portable(float *scores, const job_t *job, uint32_t tile) {
  score_tile(scores, job, tile);
}

#ifdef __x86_64__
#define TARGET_AVX2 __attribute__((target("avx2")))
bool mfab_vision_cpu_has_avx2(void) {
  return __builtin_cpu_supports("avx2");
}
#else
#define TARGET_AVX2
bool mfab_vision_cpu_has_avx2(void) {
  return false;
}
#endif

TARGET_AVX2 static void score_tile_avx2(float *scores, const job_t *job, uint32_t tile) {
  score_tile(scores, job, tile);
}

static mfab_status_t observe_camera(mfab_vision_t *vision, const job_t *job, uint32_t round,
                                    mfab_pbm_t *signals) {
  void (*score)(float *, const job_t *, uint32_t) = vision->avx2 ? score_tile_avx2 : score_tile_portable;
  float unused[MFAB_VISION_OBSERVERS];
  for (uint32_t tile = 0; vision->crops && tile < job->camera->grid_tiles; tile++)
    score(unused, job, tile);
  size_t first_corner = round % MFAB_VISION_KEPT_ROUNDS * vision->crops + job->camera->first_crop;
  for (uint32_t tile = 0; tile < job->camera->tiles;) {
    mfab_signal_t records[RECORDS_PER_PUSH];
    uint64_t count = 0;
    for (; count < RECORDS_PER_PUSH && tile < job->camera->tiles; count++) {
      mfab_signal_t *record = &records[count];
      *record = (mfab_signal_t){0};
      address_record(record, job->camera, round, tile);
      for (size_t i = 0; i < record->tiles; i++, tile++) {
        float *scores = &record->scores[i * MFAB_VISION_OBSERVERS];
        if (vision->crops)
          place_crop(scores, &vision->corners[first_corner + tile], job->layout, job->camera, tile);
        else
          score(scores, job, tile);
      }
    }
    uint64_t pushed = 0;
    mfab_status_t status = mfab_pbm_try_push_bulk(signals, records, sizeof *records, count, &pushed, NULL);
    if (status < 0)
      return status;
    if (status == MFAB_FULL)
      *vision->overflowed = 1;
  }
  return MFAB_OK;
}

mfab_status_t mfab_vision_cpu_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint32_t round,
                                      mfab_pbm_t *signals) {
  workspace_t work = {0};
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; i < vision->camera_count && status == MFAB_OK; i++) {
    job_t job = {
        &vision->layout, &vision->cameras[i], {frames[i].data, frames[i].pitch, frames[i].format}, &work};
    if (frames[i].data)
      status = observe_camera(vision, &job, round, signals);
  }
  return status < 0 ? status : mfab_vision_check(vision);
}
