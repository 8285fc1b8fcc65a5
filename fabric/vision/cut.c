/* Cutting tiles out of frames, in RGB. The CPU cuts whatever lies in ordinary host memory. */
#include "backends.h"

#include <string.h>

VISION_INLINE void cut_row(const cutting_t *given, uint32_t format, uint32_t y, uint8_t *restrict red,
                           uint8_t *restrict green, uint8_t *restrict blue) {
  cutting_t cutting = *given;
  matrix_t matrix = matrix_of(cutting.colour);
  for (uint32_t x = 0; x < cutting.width; x++) {
    rgb_t rgb = cut_pixel(&cutting, &matrix, format, x, y);
    red[x] = rgb.red;
    green[x] = rgb.green;
    blue[x] = rgb.blue;
  }
}

/* Works in strips, so that a column's taps are found once. */
VISION_INLINE void scale_rows(const cutting_t *given, uint32_t format, uint32_t first, uint32_t count,
                              uint8_t *restrict rgb) {
  enum { STRIP = 256 };
  cutting_t cutting = *given;
  matrix_t matrix = matrix_of(cutting.colour);
  size_t plane = (size_t)count * cutting.full_width;
  taps_t across[STRIP];
  for (uint32_t left = 0; left < cutting.full_width; left += STRIP) {
    uint32_t columns = cutting.full_width - left < STRIP ? cutting.full_width - left : STRIP;
    for (uint32_t x = 0; x < columns; x++)
      across[x] = taps_at(left + x, cutting.width, cutting.full_width);
    for (uint32_t y = 0; y < count; y++) {
      taps_t down = taps_at(first + y, cutting.height, cutting.full_height);
      uint8_t *row = rgb + (size_t)y * cutting.full_width + left;
      for (uint32_t x = 0; x < columns; x++) {
        rgb_t pixel = scaled_pixel(&cutting, &matrix, format, across[x], down);
        row[x] = pixel.red;
        row[plane + x] = pixel.green;
        row[2 * plane + x] = pixel.blue;
      }
    }
  }
}

static void copy_rows(const cutting_t *cutting, uint32_t first, uint32_t count, uint8_t *rgb) {
  size_t plane = (size_t)count * cutting->full_width;
  if (cutting->width < cutting->full_width || cutting->height < first + count)
    memset(rgb, 0, 3 * plane);
  for (uint32_t y = first; y < first + count && y < cutting->height; y++, rgb += cutting->full_width) {
    /* The commonest formats get loops of their own. */
    if (cutting->format == MFAB_PIXELS_GREY)
      cut_row(cutting, MFAB_PIXELS_GREY, y, rgb, rgb + plane, rgb + 2 * plane);
    else if (cutting->format == MFAB_PIXELS_I420)
      cut_row(cutting, MFAB_PIXELS_I420, y, rgb, rgb + plane, rgb + 2 * plane);
    else
      cut_row(cutting, cutting->format, y, rgb, rgb + plane, rgb + 2 * plane);
  }
}

void mfab_vision_cpu_cut_rows(const cutting_t *cutting, uint32_t first, uint32_t count, uint8_t *rgb) {
  if (!cutting->scaled)
    copy_rows(cutting, first, count, rgb);
  else if (cutting->format == MFAB_PIXELS_I420)
    scale_rows(cutting, MFAB_PIXELS_I420, first, count, rgb);
  else
    scale_rows(cutting, cutting->format, first, count, rgb);
}

static mfab_status_t cut_all(const char *function, mfab_vision_t *vision, const mfab_cut_t *cuts,
                             uint32_t count, bool scaled, mfab_stream_t stream) {
  if (!vision || (count && !cuts))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object or the list of cuts is null", function);
  for (uint32_t i = 0; i < count; i++)
    if (mfab_vision_check_cut(vision, &cuts[i], scaled) < 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "cut %u: %s", i, mfab_last_error());
#if MAILFAB_HAS_CUDA
  if (vision->gpu >= 0 && count > 0)
    return mfab_vision_cuda_cut(vision, cuts, count, scaled, stream);
#endif
  (void)stream;
  for (uint32_t i = 0; i < count; i++) {
    cutting_t cutting = mfab_vision_plan_cut(&cuts[i], scaled);
    mfab_vision_cpu_cut_rows(&cutting, 0, cutting.full_height, cutting.rgb);
  }
  return MFAB_OK;
}

mfab_status_t mfab_vision_cut(mfab_vision_t *vision, const mfab_cut_t *cuts, uint32_t count,
                              mfab_stream_t stream) {
  return cut_all(__func__, vision, cuts, count, false, stream);
}

mfab_status_t mfab_vision_resize(mfab_vision_t *vision, const mfab_cut_t *cuts, uint32_t count,
                                 mfab_stream_t stream) {
  return cut_all(__func__, vision, cuts, count, true, stream);
}
