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

void mfab_vision_cpu_cut_rows(const cutting_t *cutting, uint32_t first, uint32_t count, uint8_t *rgb) {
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

mfab_status_t mfab_vision_cut(mfab_vision_t *vision, const mfab_cut_t *cuts, uint32_t count,
                              mfab_stream_t stream) {
  if (!vision || (count && !cuts))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object or the list of cuts is null", __func__);
  for (uint32_t i = 0; i < count; i++)
    if (mfab_vision_check_cut(vision, &cuts[i]) < 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "cut %u: %s", i, mfab_last_error());
#if MAILFAB_HAS_CUDA
  if (vision->gpu >= 0 && count > 0)
    return mfab_vision_cuda_cut(vision, cuts, count, stream);
#endif
  (void)stream;
  for (uint32_t i = 0; i < count; i++) {
    cutting_t cutting = mfab_vision_plan_cut(&cuts[i]);
    mfab_vision_cpu_cut_rows(&cutting, 0, cutting.full_height, cutting.rgb);
  }
  return MFAB_OK;
}
