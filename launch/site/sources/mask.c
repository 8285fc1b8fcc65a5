#include "mask.h"

#include <stdlib.h>

enum { MID_GREY = 128 };

static void stretch(const uint8_t *picture, const source_info_t *from, uint8_t *mask, size_t width,
                    size_t height) {
  for (size_t y = 0; y < height; y++) {
    const uint8_t *row = picture + (2 * y + 1) * from->height / (2 * height) * from->width;
    for (size_t x = 0; x < width; x++)
      mask[y * width + x] = row[(2 * x + 1) * from->width / (2 * width)] >= MID_GREY;
  }
}

static mfab_status_t read_mask(source_t *source, uint32_t width, uint32_t height, uint8_t **mask) {
  const source_info_t *info = source_info(source);
  uint8_t *picture = malloc((size_t)info->width * info->height);
  *mask = malloc((size_t)width * height);
  if (!picture || !*mask) {
    free(picture);
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the mask %s", info->name);
  }
  mfab_status_t status = source_read(source, &(source_frame_t){.luma = picture, .luma_pitch = info->width});
  if (status == MFAB_OK)
    stretch(picture, info, *mask, width, height);
  free(picture);
  return status == MFAB_EMPTY ? mfab_fail(MFAB_ERR_ARGUMENT, "the mask %s holds no whole picture", info->name)
                              : status;
}

mfab_status_t mask_load(const char *path, uint32_t width, uint32_t height, double timeout_s, uint8_t **mask) {
  source_t *source = NULL;
  source_options_t options = {.timeout_s = timeout_s, .over_white = true};
  mfab_status_t status = source_open(path, &options, &source);
  if (status < 0)
    return mfab_fail(status, "the mask %s", mfab_last_error());
  status = read_mask(source, width, height, mask);
  source_close(source);
  return status;
}
