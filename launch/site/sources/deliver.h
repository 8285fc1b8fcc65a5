/* Puts a decoded picture where its reader wants it. NVDEC's frames stay on the GPU, unless their size has
 * changed: libswscale then scales them on the host, so that both decoders still give the same pixels. */
#ifndef MFAB_VIDEO_DELIVER_H
#define MFAB_VIDEO_DELIVER_H

#include "convert.h"
#include "nvdec.h"

/* Starts as zeros, but for `nvdec`, which may be NULL. */
typedef struct delivery {
  nvdec_stream_t *nvdec;
  converter_t converter;
  uint8_t *staging; /* for a frame on its way from the host to the GPU */
  size_t staging_bytes;
  const uint8_t *levels; /* on the GPU */
  enum AVPixelFormat levels_format;
  enum AVColorRange levels_range;
} delivery_t;

/* `format` is the frame's own or, for a frame of NVDEC's, that in which the CPU would have given it. */
mfab_status_t deliver_frame(delivery_t *delivery, const AVFrame *frame, enum AVPixelFormat format,
                            const shape_t *shape, const source_frame_t *to);
void delivery_free(delivery_t *delivery);

/* libavcodec leaves the crop at the top and the left of a GPU's frame to its user. */
static inline uint32_t frame_width(const AVFrame *frame) {
  return (uint32_t)((size_t)frame->width - frame->crop_left);
}

static inline uint32_t frame_height(const AVFrame *frame) {
  return (uint32_t)((size_t)frame->height - frame->crop_top);
}

#endif
