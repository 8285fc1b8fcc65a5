#include "deliver.h"

#include <libavutil/hwcontext.h>
#include <libavutil/pixdesc.h>

#include <stdlib.h>

static mfab_status_t out_of_memory(void) {
  return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a frame");
}

/* `pixels` is `frame` itself, or its copy on the host. */
static surface_t surface_of(const AVFrame *frame, const AVFrame *pixels, enum AVPixelFormat format) {
  uint32_t depth = (uint32_t)av_pix_fmt_desc_get(format)->comp[0].depth;
  size_t left_bytes = frame->crop_left * (depth > 8 ? 2 : 1);
  size_t pitch = (size_t)pixels->linesize[0];
  return (surface_t){.luma = pixels->data[0] + frame->crop_top * pitch + left_bytes,
                     .chroma = pixels->data[1] + frame->crop_top / 2 * pitch + left_bytes,
                     .pitch = pitch,
                     .width = frame_width(frame),
                     .height = frame_height(frame),
                     .depth = depth};
}

static mfab_status_t load_levels(delivery_t *delivery, enum AVPixelFormat format, enum AVColorRange range,
                                 uint32_t depth) {
  if (delivery->levels && delivery->levels_format == format && delivery->levels_range == range)
    return MFAB_OK;
  uint8_t *levels = malloc(levels_bytes(depth));
  if (!levels)
    return out_of_memory();
  mfab_status_t status = convert_learn_levels(format, range, levels);
  if (status >= 0)
    status = nvdec_load_levels(delivery->nvdec, levels, levels_bytes(depth), &delivery->levels);
  delivery->levels_format = format;
  delivery->levels_range = range;
  free(levels);
  return status;
}

static mfab_status_t convert_on_gpu(delivery_t *delivery, const AVFrame *frame, enum AVPixelFormat format,
                                    const shape_t *shape, const source_frame_t *to) {
  surface_t surface = surface_of(frame, frame, format);
  if (format != AV_PIX_FMT_YUV420P) {
    mfab_status_t status = load_levels(delivery, format, frame->color_range, surface.depth);
    if (status < 0)
      return status;
    surface.levels = delivery->levels;
  }
  return nvdec_convert(delivery->nvdec, &surface, shape->orientation, to);
}

static mfab_status_t convert_on_host(delivery_t *delivery, const AVFrame *frame, const shape_t *shape,
                                     const source_frame_t *to) {
  if (!to->on_gpu)
    return convert_frame(&delivery->converter, frame, shape, to);
  size_t luma_bytes = to->luma_pitch * shape->height;
  size_t chroma_bytes = to->chroma_pitch * ((shape->height + 1) / 2);
  if (delivery->staging_bytes != luma_bytes + 2 * chroma_bytes) {
    free(delivery->staging);
    delivery->staging_bytes = luma_bytes + 2 * chroma_bytes;
    delivery->staging = calloc(delivery->staging_bytes, 1);
  }
  if (!delivery->staging)
    return out_of_memory();
  uint8_t *chroma = delivery->staging + luma_bytes;
  source_frame_t staged = {
      delivery->staging, to->luma_pitch, {chroma, chroma + chroma_bytes}, to->chroma_pitch, false};
  mfab_status_t status = convert_frame(&delivery->converter, frame, shape, &staged);
  if (status >= 0)
    status = nvdec_upload(delivery->nvdec, to->luma, staged.luma, luma_bytes);
  for (int plane = 0; status >= 0 && plane < 2; plane++)
    status = nvdec_upload(delivery->nvdec, to->chroma[plane], staged.chroma[plane], chroma_bytes);
  return status;
}

static void split_planes(const surface_t *surface, AVFrame *planar) {
  for (int plane = 0; plane < 3; plane++) {
    uint32_t step = plane == 0 ? 1 : 2;
    uint32_t first = plane == 2;
    for (uint32_t y = 0; y < (surface->height + step - 1) / step; y++) {
      const void *from = (plane == 0 ? surface->luma : surface->chroma) + y * surface->pitch;
      void *to = planar->data[plane] + (size_t)y * (size_t)planar->linesize[plane];
      for (uint32_t x = 0; x < (surface->width + step - 1) / step; x++) {
        if (surface->depth > 8)
          ((uint16_t *)to)[x] = ((const uint16_t *)from)[step * x + first] >> (16 - surface->depth);
        else
          ((uint8_t *)to)[x] = ((const uint8_t *)from)[step * x + first];
      }
    }
  }
}

static mfab_status_t download(const AVFrame *frame, enum AVPixelFormat format, AVFrame *copy,
                              AVFrame *planar) {
  planar->format = format;
  planar->color_range = frame->color_range;
  planar->width = (int)frame_width(frame);
  planar->height = (int)frame_height(frame);
  if (av_frame_get_buffer(planar, 0) < 0)
    return out_of_memory();
  int error = av_hwframe_transfer_data(copy, frame, 0);
  if (error < 0)
    return mfab_fail(MFAB_ERR_CUDA, "cannot copy a frame from the GPU: %s", av_err2str(error));
  surface_t surface = surface_of(frame, copy, format);
  split_planes(&surface, planar);
  return MFAB_OK;
}

mfab_status_t deliver_frame(delivery_t *delivery, const AVFrame *frame, enum AVPixelFormat format,
                            const shape_t *shape, const source_frame_t *to) {
  if (frame->format != AV_PIX_FMT_CUDA)
    return convert_on_host(delivery, frame, shape, to);
  bool transposes = shape->orientation.transposes;
  if (to->on_gpu && frame_width(frame) == (transposes ? shape->height : shape->width) &&
      frame_height(frame) == (transposes ? shape->width : shape->height))
    return convert_on_gpu(delivery, frame, format, shape, to);
  AVFrame *copy = av_frame_alloc();
  AVFrame *planar = av_frame_alloc();
  mfab_status_t status = copy && planar ? download(frame, format, copy, planar) : out_of_memory();
  if (planar && status >= 0)
    status = convert_on_host(delivery, planar, shape, to);
  av_frame_free(&copy);
  av_frame_free(&planar);
  return status;
}

void delivery_free(delivery_t *delivery) {
  converter_free(&delivery->converter);
  free(delivery->staging);
}
