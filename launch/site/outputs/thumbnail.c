#include "launch/site/outputs/thumbnail.h"

#include "launch/first_error.h"

#include <math.h>
#include <stdlib.h>

enum { NO_CHROMA = 128 };

struct thumbnailer {
  const snapshot_t *site;
  mfab_device_t *device;
  jpeg_encoder_t *encoder;
  mfab_stream_t stream;
  uint8_t *device_rgb;
  uint8_t *rgb; /* its pinned copy */
  /* From a video's limited range to JPEG's full one. */
  uint8_t full_luma[256];
  uint8_t full_chroma[256];
  uint8_t unchanged[256];
};

mfab_status_t thumbnailer_open(const snapshot_t *site, mfab_device_t *device, thumbnailer_t **thumbnailer) {
  thumbnailer_t *made = *thumbnailer = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  made->site = site;
  made->device = device;
  for (int level = 0; level < 256; level++) {
    made->full_luma[level] = (uint8_t)fmin(fmax(round((level - 16) * 255.0 / 219), 0), 255);
    made->full_chroma[level] =
        (uint8_t)fmin(fmax(round(NO_CHROMA + (level - NO_CHROMA) * 255.0 / 224), 0), 255);
    made->unchanged[level] = (uint8_t)level;
  }
  size_t bytes = (size_t)3 * THUMBNAIL_MOST_SIDE * THUMBNAIL_MOST_SIDE;
  mfab_status_t status = jpeg_encoder_open(&made->encoder);
  if (status >= 0)
    status = mfab_stream_create(device, MFAB_STREAM_PERIPHERAL, &made->stream);
  if (status >= 0)
    status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, bytes, (void **)&made->device_rgb);
  return status < 0 ? status : mfab_memory_alloc(device, MFAB_MEMORY_PINNED, bytes, (void **)&made->rgb);
}

/* A device that fails here fails the fabric's close too, which reports it. */
void thumbnailer_close(thumbnailer_t *thumbnailer) {
  if (!thumbnailer)
    return;
  jpeg_encoder_close(thumbnailer->encoder);
  (void)mfab_memory_free(thumbnailer->device, MFAB_MEMORY_DEVICE, thumbnailer->device_rgb);
  (void)mfab_memory_free(thumbnailer->device, MFAB_MEMORY_PINNED, thumbnailer->rgb);
  (void)mfab_stream_destroy(thumbnailer->device, thumbnailer->stream);
  free(thumbnailer);
}

/* Chroma is that of every other pixel. swscale takes several times as long. */
static void convert_row(const uint8_t *red, const jpeg_plane_t *to, size_t y) {
  size_t width = to[0].width;
  const uint8_t *green = red + width * to[0].height;
  const uint8_t *blue = green + width * to[0].height;
  uint8_t *restrict luma = to[0].data + y * to[0].pitch;
  uint8_t *restrict u = to[1].data + y / 2 * to[1].pitch;
  uint8_t *restrict v = to[2].data + y / 2 * to[2].pitch;
  for (size_t x = 0; x < width; x++)
    luma[x] = (uint8_t)((77 * red[x] + 150 * green[x] + 29 * blue[x] + 128) >> 8);
  for (size_t x = 0; y % 2 == 0 && x < width / 2; x++) {
    u[x] = (uint8_t)((NO_CHROMA * 256 + 127 - 43 * red[2 * x] - 85 * green[2 * x] + 128 * blue[2 * x]) >> 8);
    v[x] = (uint8_t)((NO_CHROMA * 256 + 127 + 128 * red[2 * x] - 107 * green[2 * x] - 21 * blue[2 * x]) >> 8);
  }
}

/* One launch, and only the small picture crosses to the host. */
static mfab_status_t shrink_on_device(const thumbnailer_t *thumbnailer, mfab_cut_t cut,
                                      const jpeg_plane_t *to) {
  cut.width = to[0].width;
  cut.height = to[0].height;
  cut.rgb = thumbnailer->device_rgb;
  mfab_status_t status = mfab_vision_resize(thumbnailer->site->vision, &cut, 1, thumbnailer->stream);
  if (status >= 0)
    status = mfab_memory_copy(thumbnailer->device, thumbnailer->rgb, cut.rgb,
                              (size_t)3 * cut.width * cut.height, thumbnailer->stream);
  if (status >= 0)
    status = mfab_stream_finish(thumbnailer->device, thumbnailer->stream);
  for (size_t y = 0; status >= 0 && y < cut.height; y++)
    convert_row(thumbnailer->rgb + y * cut.width, to, y);
  return status;
}

/* A sample is the mean of two, from the middles of its upper left and lower right quarters. */
static void shrink_plane(const uint8_t *from, size_t pitch, uint32_t width, uint32_t height,
                         const uint8_t *levels, const jpeg_plane_t *to) {
  uint16_t left[THUMBNAIL_MOST_SIDE];
  uint16_t right[THUMBNAIL_MOST_SIDE];
  uint32_t columns = to->width;
  for (uint32_t x = 0; x < columns; x++) {
    left[x] = (uint16_t)((4 * x + 1) * width / (4 * columns));
    right[x] = (uint16_t)((4 * x + 3) * width / (4 * columns));
  }
  for (uint32_t y = 0; y < to->height; y++) {
    const uint8_t *upper = from + (4 * y + 1) * height / (4 * to->height) * pitch;
    const uint8_t *lower = from + (4 * y + 3) * height / (4 * to->height) * pitch;
    uint8_t *restrict row = to->data + y * to->pitch;
    for (uint32_t x = 0; x < columns; x++)
      row[x] = levels[(upper[left[x]] + lower[right[x]] + 1) / 2];
  }
}

/* On the CPU the way through RGB takes ten times as long. BT.709's colours come out a little off. */
static void shrink_i420(const thumbnailer_t *thumbnailer, const mfab_frame_t *frame, mfab_rect_t size,
                        const jpeg_plane_t *to) {
  bool is_full = frame->colour == MFAB_COLOUR_BT601_FULL || frame->colour == MFAB_COLOUR_BT709_FULL;
  shrink_plane(frame->data, frame->pitch, size.width, size.height,
               is_full ? thumbnailer->unchanged : thumbnailer->full_luma, &to[0]);
  for (int i = 0; i < 2; i++)
    shrink_plane(frame->chroma[i], frame->chroma_pitch, (size.width + 1) / 2, (size.height + 1) / 2,
                 is_full ? thumbnailer->unchanged : thumbnailer->full_chroma, &to[1 + i]);
}

mfab_status_t thumbnailer_take(thumbnailer_t *thumbnailer, uint32_t source, const mfab_frame_t *frame,
                               uint32_t side, image_t *image) {
  const source_facts_t *facts = &thumbnailer->site->sources[source];
  mfab_cut_t cut = {.frame = frame, .producer = source, .rect = {0, 0, facts->width, facts->height}};
  picture_t size = picture_fit(facts, side, side);
  jpeg_plane_t planes[3];
  mfab_status_t status =
      jpeg_encoder_begin(thumbnailer->encoder, (size.width + 1) & ~1U, (size.height + 1) & ~1U, planes);
  if (status < 0)
    return status;
  if (thumbnailer->site->device_info.backend == MFAB_BACKEND_CPU && frame->format == MFAB_PIXELS_I420)
    shrink_i420(thumbnailer, frame, cut.rect, planes);
  else
    status = shrink_on_device(thumbnailer, cut, planes);
  return status < 0 ? status : jpeg_encoder_finish(thumbnailer->encoder, image);
}
