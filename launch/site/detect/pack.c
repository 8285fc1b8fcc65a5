#include "launch/site/detect/pack.h"

#include <math.h>
#include <string.h>

/* Rounds to the nearest, and saturates. C11 has no type for this. */
static uint32_t half_bits(float value) {
  const float largest = 65504;
  const int least_exponent = -14;
  float size = fminf(fabsf(value), largest);
  int exponent = size < ldexpf(1, least_exponent) ? least_exponent : ilogbf(size);
  uint32_t steps = (uint32_t)lrintf(ldexpf(size, 10 - exponent)); /* with the leading one, which may carry */
  return (value < 0 ? 0x8000U : 0) | (((uint32_t)(exponent - least_exponent) << 10) + steps);
}

static uint32_t sample_bits(const mfab_model_t *model, uint32_t channel, uint32_t byte) {
  float value = (float)((double)byte * model->gain[channel] + model->offset[channel]);
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return model->sample == MFAB_SAMPLE_UINT8     ? byte
         : model->sample == MFAB_SAMPLE_FLOAT16 ? half_bits(value)
                                                : bits;
}

void pack_format_of(const mfab_model_t *model, pack_format_t *format) {
  static const uint32_t bytes[] = {
      [MFAB_SAMPLE_FLOAT32] = 4, [MFAB_SAMPLE_FLOAT16] = 2, [MFAB_SAMPLE_UINT8] = 1};
  *format = (pack_format_t){.width = model->width,
                            .height = model->height,
                            .sample_bytes = bytes[model->sample],
                            .bgr = model->bgr,
                            .channels_last = model->channels_last,
                            .padding = model->padding};
  for (uint32_t channel = 0; channel < 3; channel++)
    for (uint32_t byte = 0; byte < 256; byte++)
      format->samples[channel][byte] = sample_bits(model, channel, byte);
}

static void write_row(const pack_format_t *format, void *picture, uint32_t channel, uint32_t y,
                      const uint8_t *row) {
  size_t step = format->channels_last ? 3 : 1;
  size_t first = format->channels_last ? (size_t)3 * y * format->width + channel
                                       : ((size_t)channel * format->height + y) * format->width;
  const uint32_t *samples = format->samples[channel];
  uint32_t width = format->width;
  if (format->sample_bytes == 4) {
    for (uint32_t x = 0; x < width; x++)
      ((uint32_t *)picture)[first + x * step] = samples[row[x]];
  } else if (format->sample_bytes == 2) {
    for (uint32_t x = 0; x < width; x++)
      ((uint16_t *)picture)[first + x * step] = (uint16_t)samples[row[x]];
  } else {
    for (uint32_t x = 0; x < width; x++)
      ((uint8_t *)picture)[first + x * step] = (uint8_t)samples[row[x]];
  }
}

static void pack_picture(const pack_format_t *format, const placement_t *first, const placement_t *end,
                         void *picture) {
  uint8_t row[MFAB_MAX_PICTURE];
  for (uint32_t channel = 0; channel < 3; channel++) {
    size_t plane = format->bgr ? 2 - channel : channel;
    for (uint32_t y = 0; y < format->height; y++) {
      memset(row, format->padding, format->width);
      for (const placement_t *at = first; at < end; at++)
        if (y - at->y < at->height)
          memcpy(row + at->x, at->rgb + (plane * at->height + y - at->y) * at->width, at->width);
      write_row(format, picture, channel, y, row);
    }
  }
}

mfab_status_t pack_pictures(mfab_backend_t backend, const pack_format_t *format, const pack_job_t *job,
                            mfab_stream_t stream) {
#if MAILFAB_HAS_CUDA
  if (backend == MFAB_BACKEND_CUDA)
    return pack_pictures_cuda(format, job, stream);
#endif
  (void)backend, (void)stream;
  for (uint32_t i = 0; i < job->pictures; i++)
    pack_picture(format, job->placements + job->starts[i], job->placements + job->starts[i + 1],
                 (uint8_t *)job->batch + i * pack_picture_bytes(format));
  return MFAB_OK;
}
