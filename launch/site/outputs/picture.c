#include "launch/site/outputs/picture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A row of the picture is the mean of up to MOST_TAPS rows of the frame, and of all their columns. */
enum { MOST_TAPS = 3, BATCH_ROWS = 384 };

struct shrinker {
  const snapshot_t *site;
  mfab_device_t *device;
  mfab_stream_t stream;
  uint32_t widest;      /* of the frames that there is room for */
  uint8_t *device_rows; /* each as three planes */
  uint8_t *rows;        /* their pinned copy */
  mfab_cut_t cuts[BATCH_ROWS];
  uint16_t sums[3 * MFAB_VISION_MAX_SIDE]; /* of the rows of one row of the picture */
};

pixel_t rank_colour(int rank) {
  static const pixel_t colours[RANK_COLOURS] = {{59, 142, 240}, {245, 138, 36}, {232, 88, 168},
                                                {47, 184, 122}, {222, 190, 28}, {154, 111, 240},
                                                {34, 191, 208}, {229, 64, 60}};
  return rank < 0 ? (pixel_t){200, 200, 200} : colours[rank % RANK_COLOURS];
}

static uint8_t channel_at(uint32_t degrees) {
  double distance = fabs((double)(degrees % 360) - 180);
  return (uint8_t)(80 + 175 * fmin(fmax(distance / 60 - 1, 0), 1));
}

/* Each id turns the hue by about the golden angle. */
pixel_t object_colour(uint64_t id) {
  uint32_t hue = (uint32_t)(id % 360) * 137 + 100;
  return (pixel_t){channel_at(hue), channel_at(hue + 240), channel_at(hue + 120)};
}

picture_t picture_fit(const source_facts_t *frame, uint32_t most_width, uint32_t most_height) {
  double scale = fmin(1, fmin((double)most_width / frame->width, (double)most_height / frame->height));
  uint32_t width = (uint32_t)fmax(1, round(frame->width * scale));
  return (picture_t){NULL, width, (uint32_t)fmax(1, round(frame->height * scale)), width};
}

static mfab_status_t make_room(shrinker_t *shrinker, uint32_t width) {
  if (width <= shrinker->widest)
    return MFAB_OK;
  size_t bytes = (size_t)width * 3 * BATCH_ROWS;
  mfab_status_t status = mfab_memory_free(shrinker->device, MFAB_MEMORY_DEVICE, shrinker->device_rows);
  mfab_status_t freed = mfab_memory_free(shrinker->device, MFAB_MEMORY_PINNED, shrinker->rows);
  shrinker->device_rows = shrinker->rows = NULL;
  if (status >= 0)
    status = freed < 0 ? freed
                       : mfab_memory_alloc(shrinker->device, MFAB_MEMORY_DEVICE, bytes,
                                           (void **)&shrinker->device_rows);
  if (status >= 0)
    status = mfab_memory_alloc(shrinker->device, MFAB_MEMORY_PINNED, bytes, (void **)&shrinker->rows);
  shrinker->widest = status < 0 ? 0 : width;
  return status;
}

mfab_status_t shrinker_open(const snapshot_t *site, mfab_device_t *device, shrinker_t **shrinker) {
  shrinker_t *made = *shrinker = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for pictures");
  made->site = site;
  made->device = device;
  uint32_t widest = 1;
  for (uint32_t i = 0; i < site->source_count; i++)
    widest = site->sources[i].width > widest ? site->sources[i].width : widest;
  mfab_status_t status = mfab_stream_create(device, MFAB_STREAM_PERIPHERAL, &made->stream);
  return status < 0 ? status : make_room(made, widest);
}

/* A device that fails here fails the fabric's close too, which reports it. */
void shrinker_close(shrinker_t *shrinker) {
  if (!shrinker)
    return;
  (void)mfab_memory_free(shrinker->device, MFAB_MEMORY_DEVICE, shrinker->device_rows);
  (void)mfab_memory_free(shrinker->device, MFAB_MEMORY_PINNED, shrinker->rows);
  (void)mfab_stream_destroy(shrinker->device, shrinker->stream);
  free(shrinker);
}

static uint8_t mean(uint32_t sum, float part) {
  return (uint8_t)(((float)sum + 0.5F) * part);
}

static void blend_rows(shrinker_t *shrinker, const uint8_t *rows, uint32_t taps, uint32_t frame_width,
                       pixel_t *to, uint32_t width) {
  size_t row_bytes = (size_t)frame_width * 3;
  uint16_t *red = memset(shrinker->sums, 0, row_bytes * sizeof *red);
  const uint16_t *green = red + frame_width;
  const uint16_t *blue = green + frame_width;
  for (const uint8_t *row = rows; row < rows + taps * row_bytes; row += row_bytes)
    for (size_t i = 0; i < row_bytes; i++)
      red[i] += row[i];
  for (uint32_t x = 0, column = 0, reach = frame_width; x < width; x++, reach += frame_width) {
    uint32_t sums[3] = {0};
    uint32_t count = 0;
    for (; (column + 1) * width <= reach; column++, count += taps) {
      sums[0] += red[column];
      sums[1] += green[column];
      sums[2] += blue[column];
    }
    float part = 1 / (float)count;
    to[x] = (pixel_t){mean(sums[0], part), mean(sums[1], part), mean(sums[2], part)};
  }
}

mfab_status_t shrinker_take(shrinker_t *shrinker, uint32_t source, const mfab_frame_t *frame,
                            const picture_t *picture) {
  const snapshot_t *site = shrinker->site;
  const source_facts_t *size = &site->sources[source];
  if (make_room(shrinker, size->width) < 0)
    return MFAB_ERR_MEMORY;
  size_t row_bytes = (size_t)size->width * 3;
  uint32_t taps = (size->height + picture->height / 2) / picture->height;
  taps = taps < MOST_TAPS ? taps : MOST_TAPS;
  for (uint32_t top = 0, rows = 0; top < picture->height; top += rows) {
    rows = picture->height - top < BATCH_ROWS / taps ? picture->height - top : BATCH_ROWS / taps;
    for (uint32_t i = 0; i < rows * taps; i++) {
      uint32_t y = (2 * (top * taps + i) + 1) * size->height / (2 * picture->height * taps);
      shrinker->cuts[i] = (mfab_cut_t){.frame = frame,
                                       .producer = source,
                                       .rect = {0, y, size->width, 1},
                                       .rgb = shrinker->device_rows + i * row_bytes};
    }
    mfab_status_t status = mfab_vision_cut(site->vision, shrinker->cuts, rows * taps, shrinker->stream);
    if (status >= 0)
      status = mfab_memory_copy(shrinker->device, shrinker->rows, shrinker->device_rows,
                                row_bytes * rows * taps, shrinker->stream);
    if (status >= 0)
      status = mfab_stream_finish(shrinker->device, shrinker->stream);
    if (status < 0)
      return status;
    for (uint32_t row = 0; row < rows; row++)
      blend_rows(shrinker, shrinker->rows + row_bytes * row * taps, taps, size->width,
                 picture->pixels + (size_t)(top + row) * picture->stride, picture->width);
  }
  return MFAB_OK;
}
