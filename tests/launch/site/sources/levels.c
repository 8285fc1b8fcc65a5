/* The GPU converts by a table that it learns from libswscale. That is right only while libswscale treats each
 * sample alone, with a dither that repeats every 8 samples. */
#include "launch/site/sources/convert.h"
#include "launch/site/sources/libav_log.h"
#include "launch/site/sources/surface.h"
#include "tests/support/harness.h"

#include <libavutil/pixdesc.h>

enum { WIDTH = 322, HEIGHT = 182 };

static const enum AVPixelFormat formats[] = {AV_PIX_FMT_YUVJ420P, AV_PIX_FMT_YUV420P10, AV_PIX_FMT_YUV420P12};
static uint16_t stored[LEVELS_PLANES][HEIGHT][WIDTH];

static AVFrame *random_frame(enum AVPixelFormat format, enum AVColorRange range, int depth) {
  uint64_t seed = 5;
  AVFrame *frame = av_frame_alloc();
  ck_assert_ptr_nonnull(frame);
  frame->format = format;
  frame->color_range = range;
  frame->width = WIDTH;
  frame->height = HEIGHT;
  ck_assert_int_eq(av_frame_get_buffer(frame, 0), 0);
  for (int plane = 0; plane < LEVELS_PLANES; plane++) {
    for (int y = 0; y < HEIGHT >> (plane > 0); y++) {
      void *row = frame->data[plane] + y * frame->linesize[plane];
      for (int x = 0; x < WIDTH >> (plane > 0); x++) {
        stored[plane][y][x] = (uint16_t)(test_random(&seed) % (1U << depth));
        if (depth > 8)
          ((uint16_t *)row)[x] = stored[plane][y][x];
        else
          ((uint8_t *)row)[x] = (uint8_t)stored[plane][y][x];
      }
    }
  }
  return frame;
}

START_TEST(the_table_gives_what_libswscale_does) {
  static uint8_t levels[LEVELS_PLANES * LEVELS_SIDE * LEVELS_SIDE << LEVELS_MOST_DEPTH];
  static uint8_t converted[LEVELS_PLANES][HEIGHT][WIDTH];
  enum AVPixelFormat format = formats[_i / 2];
  enum AVColorRange range = _i % 2 ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
  int depth = av_pix_fmt_desc_get(format)->comp[0].depth;
  AVFrame *frame = random_frame(format, range, depth);
  converter_t converter = {0};
  source_frame_t to = {converted[0][0], WIDTH, {converted[1][0], converted[2][0]}, WIDTH, false};
  (void)libav_log_listen(NULL);
  assert_ok(convert_frame(&converter, frame, &(shape_t){.width = WIDTH, .height = HEIGHT}, &to));
  assert_ok(convert_learn_levels(format, range, levels));
  int wrong = 0;
  for (int plane = 0; plane < LEVELS_PLANES; plane++) {
    for (int y = 0; y < HEIGHT >> (plane > 0); y++) {
      for (int x = 0; x < WIDTH >> (plane > 0); x++) {
        int square = (plane << depth) + stored[plane][y][x];
        wrong += converted[plane][y][x] !=
                 levels[(square * LEVELS_SIDE + y % LEVELS_SIDE) * LEVELS_SIDE + x % LEVELS_SIDE];
      }
    }
  }
  ck_assert_int_eq(wrong, 0);
  converter_free(&converter);
  av_frame_free(&frame);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("video levels");
  TCase *cases = tcase_create("levels");
  tcase_add_loop_test(cases, the_table_gives_what_libswscale_does, 0, 2 * (sizeof formats / sizeof *formats));
  suite_add_tcase(suite, cases);
  return suite;
}
