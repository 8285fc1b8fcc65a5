#include "convert.h"

#include "source.h"
#include "surface.h"

#include <libavutil/opt.h>
#include <libavutil/pixdesc.h>
#include <libswscale/swscale.h>

#include <stdlib.h>
#include <string.h>

enum { LIMITED_WHITE = 235, CHART_COLUMNS = 32 };

static mfab_status_t out_of_memory(void) {
  return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a frame");
}

/* The yuvj formats, grey and RGB become limited range, as they do in the ffmpeg program. */
static bool stays_full_range(int format, int range) {
  return range == AVCOL_RANGE_JPEG &&
         (format == AV_PIX_FMT_YUV420P || format == AV_PIX_FMT_YUV420P10 || format == AV_PIX_FMT_YUV420P12);
}

static bool has_alpha(int format) {
  return av_pix_fmt_desc_get(format)->flags & AV_PIX_FMT_FLAG_ALPHA;
}

static bool set_scaler_options(struct SwsContext *scaler, const struct scaling *scaling, int to_format) {
  const struct {
    const char *name;
    int value;
  } options[] = {
      {"srcw", scaling->width},        {"srch", scaling->height},
      {"src_format", scaling->format}, {"src_range", scaling->range == AVCOL_RANGE_JPEG},
      {"dstw", scaling->to_width},     {"dsth", scaling->to_height},
      {"dst_format", to_format},       {"dst_range", stays_full_range(scaling->format, scaling->range)},
      {"sws_flags", SWS_BICUBIC}};
  for (size_t i = 0; i < sizeof options / sizeof *options; i++)
    if (av_opt_set_int(scaler, options[i].name, options[i].value, 0) < 0)
      return false;
  return true;
}

/* libswscale may write past the end of a row, so it gets a frame of its own. */
static mfab_status_t prepare_scaler(converter_t *converter, const struct scaling *scaling) {
  if (converter->scaler && memcmp(scaling, &converter->scaling, sizeof *scaling) == 0)
    return MFAB_OK;
  converter_free(converter);
  AVFrame *scaled = converter->scaled = av_frame_alloc();
  if (!scaled)
    return out_of_memory();
  scaled->width = scaling->to_width;
  scaled->height = scaling->to_height;
  scaled->format =
      converter->over_white && has_alpha(scaling->format) ? AV_PIX_FMT_YUVA420P : AV_PIX_FMT_YUV420P;
  struct SwsContext *scaler = av_frame_get_buffer(scaled, 0) < 0 ? NULL : sws_alloc_context();
  if (!scaler)
    return out_of_memory();
  if (!set_scaler_options(scaler, scaling, scaled->format) || sws_init_context(scaler, NULL, NULL) < 0) {
    sws_freeContext(scaler);
    return mfab_fail(MFAB_ERR_ARGUMENT, "FFmpeg cannot convert its pictures of %d x %d in %s", scaling->width,
                     scaling->height, av_get_pix_fmt_name(scaling->format));
  }
  converter->scaler = scaler;
  converter->scaling = *scaling;
  return MFAB_OK;
}

static void lay_over_white(AVFrame *frame) {
  for (int y = 0; y < frame->height; y++) {
    uint8_t *luma = frame->data[0] + (ptrdiff_t)y * frame->linesize[0];
    const uint8_t *alpha = frame->data[3] + (ptrdiff_t)y * frame->linesize[3];
    for (int x = 0; x < frame->width; x++)
      luma[x] = (uint8_t)((luma[x] * alpha[x] + LIMITED_WHITE * (UINT8_MAX - alpha[x])) / UINT8_MAX);
  }
}

static mfab_status_t scale(converter_t *converter, const AVFrame *frame, int width, int height) {
  struct scaling scaling = {frame->width, frame->height, frame->format, frame->color_range, width, height};
  mfab_status_t status = prepare_scaler(converter, &scaling);
  if (status < 0)
    return status;
  AVFrame *scaled = converter->scaled;
  if (sws_scale(converter->scaler, (const uint8_t *const *)frame->data, frame->linesize, 0, frame->height,
                scaled->data, scaled->linesize) < 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "FFmpeg cannot convert its picture");
  if (scaled->format == AV_PIX_FMT_YUVA420P)
    lay_over_white(scaled);
  return MFAB_OK;
}

/* `width` and `height` are the upright plane's. */
static void copy_upright(const uint8_t *from, ptrdiff_t from_pitch, orientation_t orientation, uint8_t *to,
                         size_t pitch, ptrdiff_t width, ptrdiff_t height) {
  ptrdiff_t step_x = orientation.transposes ? from_pitch : 1;
  ptrdiff_t step_y = orientation.transposes ? 1 : from_pitch;
  from +=
      (orientation.flips_x ? (width - 1) * step_x : 0) + (orientation.flips_y ? (height - 1) * step_y : 0);
  step_x = orientation.flips_x ? -step_x : step_x;
  step_y = orientation.flips_y ? -step_y : step_y;
  for (ptrdiff_t y = 0; y < height; y++, to += pitch) {
    const uint8_t *row = from + y * step_y;
    if (step_x == 1)
      memcpy(to, row, (size_t)width);
    else
      for (ptrdiff_t x = 0; x < width; x++)
        to[x] = row[x * step_x];
  }
}

mfab_status_t convert_frame(converter_t *converter, const AVFrame *frame, const shape_t *shape,
                            const source_frame_t *to) {
  int width = (int)(shape->orientation.transposes ? shape->height : shape->width);
  int height = (int)(shape->orientation.transposes ? shape->width : shape->height);
  if (frame->format != AV_PIX_FMT_YUV420P || frame->width != width || frame->height != height) {
    mfab_status_t status = scale(converter, frame, width, height);
    if (status < 0)
      return status;
    frame = converter->scaled;
  }
  copy_upright(frame->data[0], frame->linesize[0], shape->orientation, to->luma, to->luma_pitch, shape->width,
               shape->height);
  for (int plane = 0; to->chroma[0] && plane < 2; plane++)
    copy_upright(frame->data[1 + plane], frame->linesize[1 + plane], shape->orientation, to->chroma[plane],
                 to->chroma_pitch, (shape->width + 1) / 2, (shape->height + 1) / 2);
  return MFAB_OK;
}

void converter_free(converter_t *converter) {
  sws_freeContext(converter->scaler);
  converter->scaler = NULL;
  av_frame_free(&converter->scaled);
}

mfab_colour_t convert_colour(const AVFrame *frame, enum AVPixelFormat format, uint32_t lines) {
  const AVPixFmtDescriptor *layout = av_pix_fmt_desc_get(format);
  bool is_yuv = layout->nb_components >= 3 && !(layout->flags & AV_PIX_FMT_FLAG_RGB);
  /* libswscale converts RGB by BT.601. */
  bool is_601 = !is_yuv || frame->colorspace == AVCOL_SPC_BT470BG || frame->colorspace == AVCOL_SPC_SMPTE170M;
  bool is_709 = !is_601 && (frame->colorspace == AVCOL_SPC_BT709 || source_is_hd(lines));
  return source_colour(is_709, stays_full_range(format, frame->color_range));
}

/* The matrix takes a stored (x, y) to (m0 x + m3 y, m1 x + m4 y). */
orientation_t convert_orientation(const int32_t matrix[9]) {
  if (llabs(matrix[1]) > llabs(matrix[0]))
    return (orientation_t){.transposes = true, .flips_x = matrix[3] < 0, .flips_y = matrix[1] < 0};
  return (orientation_t){.flips_x = matrix[0] < 0, .flips_y = matrix[4] < 0};
}

/* A chart has a square for each value, which is LEVELS_SIDE samples wide in chroma and twice that in luma. */
static int chart_square_side(int plane) {
  return plane == 0 ? 2 * LEVELS_SIDE : LEVELS_SIDE;
}

static void draw_chart(AVFrame *chart, int depth) {
  for (int plane = 0; plane < LEVELS_PLANES; plane++) {
    int side = chart_square_side(plane);
    for (int y = 0; y < side * (1 << depth) / CHART_COLUMNS; y++) {
      void *row = chart->data[plane] + (ptrdiff_t)y * chart->linesize[plane];
      for (int x = 0; x < side * CHART_COLUMNS; x++) {
        int value = y / side * CHART_COLUMNS + x / side;
        if (depth > 8)
          ((uint16_t *)row)[x] = (uint16_t)value;
        else
          ((uint8_t *)row)[x] = (uint8_t)value;
      }
    }
  }
}

static void read_chart(const AVFrame *chart, int depth, uint8_t *levels) {
  for (int plane = 0; plane < LEVELS_PLANES; plane++) {
    ptrdiff_t side = chart_square_side(plane);
    for (int value = 0; value < 1 << depth; value++) {
      const uint8_t *square = chart->data[plane] +
                              (value / CHART_COLUMNS * chart->linesize[plane] + value % CHART_COLUMNS) * side;
      for (ptrdiff_t y = 0; y < LEVELS_SIDE; y++, levels += LEVELS_SIDE)
        memcpy(levels, square + y * chart->linesize[plane], LEVELS_SIDE);
    }
  }
}

mfab_status_t convert_learn_levels(enum AVPixelFormat format, enum AVColorRange range, uint8_t *levels) {
  int depth = av_pix_fmt_desc_get(format)->comp[0].depth;
  AVFrame *chart = av_frame_alloc();
  if (!chart)
    return out_of_memory();
  chart->format = format;
  chart->color_range = range;
  chart->width = chart_square_side(0) * CHART_COLUMNS;
  chart->height = chart_square_side(0) * (1 << depth) / CHART_COLUMNS;
  converter_t converter = {0};
  mfab_status_t status = av_frame_get_buffer(chart, 0) < 0 ? out_of_memory() : MFAB_OK;
  if (status >= 0) {
    draw_chart(chart, depth);
    status = scale(&converter, chart, chart->width, chart->height);
  }
  if (status >= 0 && converter.scaled)
    read_chart(converter.scaled, depth, levels);
  converter_free(&converter);
  av_frame_free(&chart);
  return status;
}
