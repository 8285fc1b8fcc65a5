/* The kernel's CPU twin. Its loops are plain C that the compiler vectorises, once for each instruction set.
 */
#include "backends.h"
#include "crops.h"

#include <string.h>

enum { RECORDS_PER_PUSH = 32, RUN_CELLS = 64 };

/* Room around a patch's cells in a working array, so that any cell's neighbours can be loaded. */
enum { HALO = PATCH_SIDE, HALOED_CELLS = HALO + PATCH_CELLS + HALO };

typedef struct workspace {
  uint16_t levels[HALOED_CELLS];
  uint16_t background[HALOED_CELLS];
  uint16_t tints[PATCH_CELLS];
  int32_t background_edges[PATCH_CELLS];
  uint32_t marks[PATCH_CELLS];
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

/* Summing down the rows first is the part that vectorises. */
VISION_INLINE void sum_packed_cells(uint16_t *restrict levels, uint16_t *restrict tints, const job_t *job,
                                    int32_t x, int32_t y, int32_t count) {
  enum { CELL_BYTES = 3 * MFAB_VISION_CELL };
  uint16_t sums[RUN_CELLS * CELL_BYTES];
  const uint8_t *rows[MFAB_VISION_CELL];
  for (int32_t line = 0; line < MFAB_VISION_CELL; line++)
    rows[line] = pixel_row(job->picture, job->camera, y, line) + (size_t)x * CELL_BYTES;
  for (size_t i = 0; i < (size_t)count * CELL_BYTES; i++)
    sums[i] = (uint16_t)(rows[0][i] + rows[1][i] + rows[2][i] + rows[3][i]);
  for (const uint16_t *at = sums; at < sums + (size_t)count * CELL_BYTES; at += CELL_BYTES) {
    uint32_t first = at[0] + at[3] + at[6] + at[9];
    uint32_t last = at[2] + at[5] + at[8] + at[11];
    uint32_t luma = luma_of_sums(first, at[1] + at[4] + at[7] + at[10], last, job->picture.format);
    *levels++ = (uint16_t)(luma * LEVELS_PER_SUM);
    *tints++ = (uint16_t)tint_of_sums(tint_channel(job->picture.format, y) ? last : first, luma);
  }
}

/* A constant format makes each loop one that vectorises. */
VISION_INLINE void sum_chroma_cells(uint16_t *restrict tints, const job_t *job, uint32_t format, int32_t x,
                                    int32_t y, int32_t count) {
  size_t across = MFAB_VISION_CELL >> chroma_shift_x(format);
  int32_t lines = MFAB_VISION_CELL >> chroma_shift_y(format);
  const uint8_t *rows[MFAB_VISION_CELL];
  for (int32_t line = 0; line < lines; line++)
    rows[line] = chroma_row(job->picture, job->camera, y, line) + (size_t)x * across * chroma_bytes(format);
  for (size_t column = 0; column < (size_t)count; column++) {
    uint32_t sum = 0;
    for (int32_t line = 0; line < lines; line++)
      for (size_t i = 0; i < across; i++)
        sum += rows[line][(column * across + i) * chroma_bytes(format)];
    tints[column] = (uint16_t)(sum * LEVELS_PER_SUM << (chroma_shift_x(format) + chroma_shift_y(format)));
  }
}

VISION_INLINE void sum_planar_cells(uint16_t *levels, uint16_t *tints, const job_t *job, int32_t x, int32_t y,
                                    int32_t count) {
  sum_whole_cells(levels, job, x, y, count);
  if (!is_tinted(job->picture))
    return;
  if (job->picture.format == MFAB_PIXELS_I420)
    sum_chroma_cells(tints, job, MFAB_PIXELS_I420, x, y, count);
  else if (job->picture.format == MFAB_PIXELS_NV12)
    sum_chroma_cells(tints, job, MFAB_PIXELS_NV12, x, y, count);
  else if (job->picture.format == MFAB_PIXELS_I422)
    sum_chroma_cells(tints, job, MFAB_PIXELS_I422, x, y, count);
  else
    sum_chroma_cells(tints, job, MFAB_PIXELS_I444, x, y, count);
}

/* Up to RUN_CELLS cells of a row. A picture without colour leaves the tints as they are. */
VISION_INLINE void read_run(uint16_t *levels, uint16_t *tints, const job_t *job, int32_t x, int32_t y,
                            int32_t count) {
  int32_t whole = least(count, (int32_t)(job->camera->width / MFAB_VISION_CELL) - x);
  if (is_packed(job->picture.format))
    sum_packed_cells(levels, tints, job, x, y, whole);
  else
    sum_planar_cells(levels, tints, job, x, y, whole);
  if (whole < count)
    levels[whole] = (uint16_t)(sum_cell(job->picture, job->camera, x + whole, y) * LEVELS_PER_SUM);
  if (whole < count && is_tinted(job->picture))
    tints[whole] = (uint16_t)tint_of_cell(job->picture, job->camera, x + whole, y);
}

void mfab_vision_cpu_read_levels(uint16_t *levels, picture_t picture, const camera_t *camera) {
  job_t job = {.camera = camera, .picture = picture};
  int32_t columns = (int32_t)divide_up(camera->width, MFAB_VISION_CELL);
  for (int32_t y = 0; y < (int32_t)divide_up(camera->height, MFAB_VISION_CELL); y++) {
    for (int32_t x = 0; x < columns; x += RUN_CELLS) {
      uint16_t *run = levels + (size_t)y * camera->cell_pitch + x;
      read_run(run, run + cells_of(camera), &job, x, y, least(RUN_CELLS, columns - x));
    }
  }
}

VISION_INLINE void start_cells(const job_t *job, const patch_t *patch, uint16_t *restrict means,
                               uint16_t *restrict spreads, uint16_t *restrict recents) {
  for (int32_t i = 0; i < patch_cells(patch); i++) {
    cell_t cell = first_cell(job->work->levels[HALO + i], inside_at_first(job->camera, patch, i));
    means[i] = (uint16_t)cell.mean;
    spreads[i] = (uint16_t)cell.spread;
    recents[i] = (uint16_t)cell.recent;
  }
}

/* Masks in place of branches let the CPU's loops vectorise. */
VISION_INLINE relief_t relief_at(const uint16_t *levels, const patch_t *patch, int32_t cell, int32_t inside) {
  int32_t stride = 1 << patch->log_stride;
  int32_t column = cell_column(patch, cell);
  int32_t centre = levels[cell];
  int32_t left = (levels[cell - 1] - centre) & inside & -(int32_t)(column > 0);
  int32_t right = (levels[cell + 1] - centre) & inside & -(int32_t)(column + 1 < patch->columns);
  int32_t above = (levels[cell - stride] - centre) & inside & -(int32_t)(cell >= stride);
  int32_t below = (levels[cell + stride] - centre) & inside & -(int32_t)(cell + stride < patch_cells(patch));
  relief_t relief = {
      greatest(greatest(magnitude(left), magnitude(right)), greatest(magnitude(above), magnitude(below))),
      right - left, below - above, -(left + right + above + below)};
  return relief;
}

VISION_INLINE survey_t survey_cells(const patch_t *patch, workspace_t *restrict work, const uint16_t *means,
                                    const uint16_t *spreads, bool refits) {
  for (int32_t i = 0; i < patch_cells(patch); i++) {
    work->levels[HALO + i] &= (uint16_t)inside_mask(patch, spreads[i]);
    work->background[HALO + i] = (uint16_t)visible(means[i]);
  }
  survey_t survey = {0};
  for (int32_t i = 0; i < patch_cells(patch); i++) {
    int32_t inside = inside_mask(patch, spreads[i]);
    sight_t sight = {.level = work->levels[HALO + i],
                     .background_edge = relief_at(work->background + HALO, patch, i, inside).edge,
                     .inside = inside};
    work->background_edges[i] = sight.background_edge;
    survey_cell(&survey, (cell_t){.mean = means[i], .spread = spreads[i]}, sight, refits);
  }
  return survey;
}

VISION_INLINE evidence_t judge_cells(const patch_t *patch, const plan_t *plan, const conditions_t *conditions,
                                     workspace_t *restrict work, uint16_t *restrict means,
                                     uint16_t *restrict spreads, uint16_t *restrict recents,
                                     uint16_t *restrict tints, bool tinted, bool marking) {
  evidence_t sum = {0};
  marking_t weights = marking_of(plan, conditions);
  for (int32_t i = 0; i < patch_cells(patch); i++) {
    int32_t inside = inside_mask(patch, spreads[i]);
    sight_t sight = {work->levels[HALO + i], relief_at(work->levels + HALO, patch, i, inside),
                     work->background_edges[i], inside, work->tints[i]};
    evidence_t evidence;
    cell_t next =
        judge_cell(&evidence, plan, (cell_t){means[i], spreads[i], recents[i], tints[i]}, sight, tinted);
    add_evidence(&sum, &evidence);
    if (marking)
      work->marks[i] = next_marks(mark_of(work->marks[i], MFAB_VISION_MOTION), &evidence, weights);
    means[i] = (uint16_t)next.mean;
    spreads[i] = (uint16_t)next.spread;
    recents[i] = (uint16_t)next.recent;
    if (tinted)
      tints[i] = (uint16_t)next.tint;
  }
  return sum;
}

VISION_INLINE void move_marks(const job_t *job, const patch_t *patch, bool back) {
  for (int32_t first = 0; first < patch_cells(patch); first += 1 << patch->log_stride) {
    uint32_t *kept = job->layout->marks + job->camera->first_cell + cell_in_frame(job->camera, patch, first);
    uint32_t *held = job->work->marks + first;
    memcpy(back ? kept : held, back ? held : kept, (size_t)patch->columns * sizeof *kept);
  }
}

/* A patch takes a little of each of many rows, which the CPU's own prefetcher does not follow. */
VISION_INLINE void prefetch_next(const job_t *job, const patch_t *patch) {
  int32_t x = least((patch->x + 2 * patch->columns) * MFAB_VISION_CELL, (int32_t)job->camera->width) - 1;
  for (int32_t line = 0; line < patch->rows * MFAB_VISION_CELL; line++)
    __builtin_prefetch(pixel_row(job->picture, job->camera, patch->y, line) +
                           (size_t)x * pixel_bytes(job->picture.format),
                       0, 2);
}

/* Each call has constant flags, and so a loop of its own. */
VISION_INLINE evidence_t judge_patch(const job_t *job, const patch_t *patch, const plan_t *plan,
                                     bool marking) {
  uint16_t *means = patch_plane(job->layout, patch, PLANE_MEAN);
  uint16_t *spreads = patch_plane(job->layout, patch, PLANE_SPREAD);
  uint16_t *recents = patch_plane(job->layout, patch, PLANE_RECENT);
  uint16_t *tints = patch_plane(job->layout, patch, PLANE_TINT);
  conditions_t conditions = job->camera->overview->conditions;
  if (is_tinted(job->picture))
    return judge_cells(patch, plan, &conditions, job->work, means, spreads, recents, tints, true, marking);
  return judge_cells(patch, plan, &conditions, job->work, means, spreads, recents, tints, false, marking);
}

VISION_INLINE void start_tints(const job_t *job, const patch_t *patch, const uint16_t *spreads) {
  uint16_t *tints = patch_plane(job->layout, patch, PLANE_TINT);
  for (int32_t i = 0; i < patch_cells(patch); i++)
    tints[i] = (uint16_t)(job->work->tints[i] & inside_mask(patch, spreads[i]));
}

VISION_INLINE void observe_patch(verdict_t *verdict, const job_t *job, const patch_t *patch) {
  const conditions_t *conditions = &job->camera->overview->conditions;
  uint16_t *means = patch_plane(job->layout, patch, PLANE_MEAN);
  uint16_t *spreads = patch_plane(job->layout, patch, PLANE_SPREAD);
  patch_history_t *history = &job->layout->histories[patch->index];
  for (int32_t y = 0; y < patch->rows; y++)
    read_run(job->work->levels + HALO + (y << patch->log_stride), job->work->tints + (y << patch->log_stride),
             job, patch->x, patch->y + y, patch->columns);
  prefetch_next(job, patch);
  if (conditions->first)
    start_cells(job, patch, means, spreads, patch_plane(job->layout, patch, PLANE_RECENT));
  if (is_tinted(job->picture) && !history->tinted)
    start_tints(job, patch, spreads);
  history->tinted = is_tinted(job->picture);
  if (conditions->first)
    return;
  survey_t survey = survey_cells(patch, job->work, means, spreads, history->refits);
  plan_t plan = plan_patch(&survey, patch, history, conditions);
  report_t report = {.abstract = abstract_of(&survey, &plan)};
  if (job->layout->marks) {
    move_marks(job, patch, false);
    report.evidence = judge_patch(job, patch, &plan, true);
    move_marks(job, patch, true);
  } else {
    report.evidence = judge_patch(job, patch, &plan, false);
  }
  *history = conclude_patch(verdict, patch->columns * patch->rows, &report, *history, conditions);
}

VISION_INLINE void score_tile(float *scores, const job_t *job, uint32_t tile) {
  verdict_t verdict = {0};
  for (uint32_t down = 0; down < job->layout->tile_patches; down++) {
    for (uint32_t across = 0; across < job->layout->tile_patches; across++) {
      patch_t patch = patch_of_tile(job->layout, job->camera, tile, across, down);
      if (patch.columns == PATCH_SIDE && patch.rows == PATCH_SIDE && !job->camera->included) {
        patch_t solid = solid_patch(&patch, LOG_PATCH_SIDE);
        observe_patch(&verdict, job, &solid);
      } else if (patch.columns > 0 && patch.rows > 0) {
        observe_patch(&verdict, job, &patch);
      }
    }
  }
  for (int i = 0; i < POLL_WORDS; i++)
    job->camera->overview->poll[i] += verdict.poll[i];
  for (uint32_t observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
    scores[observer] = is_hidden(job->camera, tile)
                           ? MFAB_NO_SCORE
                           : score_of(verdict.totals[observer], job->layout->tile_side);
}

VISION_INLINE void place_crops(const field_t *field) {
  uint32_t tiles = field->camera->tiles;
  for (uint32_t tile = 0; tile < tiles; tile++)
    open_crop(field, tile);
  bool open = true;
  for (int pass = 0; pass < MOST_PASSES && open; pass++) {
    open = false;
    for (uint32_t tile = 0; tile < tiles; tile++)
      make_bid(field, tile);
    for (uint32_t tile = 0; tile < tiles; tile++)
      judge_bid(field, tile);
    for (uint32_t tile = 0; tile < tiles; tile++)
      open |= settle_bid(field, tile);
  }
}

static void score_tile_portable(float *scores, const job_t *job, uint32_t tile) {
  score_tile(scores, job, tile);
}

static void place_crops_portable(const field_t *field) {
  place_crops(field);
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

TARGET_AVX2 static void place_crops_avx2(const field_t *field) {
  place_crops(field);
}

static void observe_tile(const mfab_vision_t *vision, const job_t *job, uint32_t tile, float *scores) {
  (vision->avx2 ? score_tile_avx2 : score_tile_portable)(scores, job, tile);
}

static field_t find_crops(const mfab_vision_t *vision, const job_t *job, uint32_t round) {
  float unused[MFAB_VISION_OBSERVERS];
  for (uint32_t tile = 0; tile < job->camera->grid_tiles; tile++)
    observe_tile(vision, job, tile, unused);
  field_t field = field_of(job->layout, job->camera, 0, 1);
  (vision->avx2 ? place_crops_avx2 : place_crops_portable)(&field);
  for (uint32_t tile = 0; tile < job->camera->tiles; tile++)
    corners_of_round(vision, round)[job->camera->first_crop + tile] = crop_corner(&field, tile);
  return field;
}

static mfab_status_t observe_camera(const mfab_vision_t *vision, const job_t *job, uint32_t round,
                                    mfab_pbm_t *signals) {
  begin_frame(job->camera->overview, job->picture.interval, vision->crops > 0);
  field_t field = vision->crops ? find_crops(vision, job, round) : (field_t){0};
  for (uint32_t tile = 0; tile < job->camera->tiles;) {
    mfab_signal_t records[RECORDS_PER_PUSH];
    uint64_t count = 0;
    for (; count < RECORDS_PER_PUSH && tile < job->camera->tiles; count++) {
      mfab_signal_t *record = &records[count];
      *record = (mfab_signal_t){0};
      address_record(record, job->camera, round, tile);
      for (size_t i = 0; i < record->tiles; i++, tile++) {
        if (field.crops)
          score_crop(&field, tile, &record->scores[i * MFAB_VISION_OBSERVERS]);
        else
          observe_tile(vision, job, tile, &record->scores[i * MFAB_VISION_OBSERVERS]);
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

mfab_status_t mfab_vision_cpu_observe(const mfab_vision_t *vision, uint32_t round, mfab_pbm_t *signals) {
  workspace_t work = {0};
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; i < vision->camera_count && status == MFAB_OK; i++) {
    const camera_t *camera = &vision->cameras[i];
    job_t job = {&vision->layout, camera, vision->pictures[i], &work};
    if (job.picture.pixels)
      status = observe_camera(vision, &job, round, signals);
  }
  return status < 0 ? status : mfab_vision_check(vision);
}
