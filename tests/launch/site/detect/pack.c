/* Packed pictures against a plain reference, in every format. */
#include "launch/site/detect/pack.h"
#include "tests/support/harness.h"

#include <math.h>
#include <stdlib.h>

enum {
  WIDTH = 167,
  HEIGHT = 163,
  PICTURES = 3,
  CELL = 10,
  CELLS = 16,
  SAMPLES = 3 * WIDTH * HEIGHT,
  POISON = 0xa5
};

static double from_half(uint16_t bits) {
  int exponent = bits >> 10 & 31;
  return (bits >> 15 ? -1 : 1) * ldexp((bits & 1023) + (exponent ? 1024 : 0), (exponent ? exponent : 1) - 25);
}

/* The first picture is one piece, the second has the most that there may be, and the third has none. */
static void lay_out(const uint8_t *pixels, placement_t *placements, uint32_t *starts, uint64_t *seed) {
  placements[0] = (placement_t){pixels + 1, 0, 0, WIDTH, HEIGHT};
  for (uint32_t i = 0; i < PACK_MOST_PIECES; i++)
    placements[i + 1] =
        (placement_t){pixels + test_random(seed) % SAMPLES, (uint16_t)(i % CELLS * CELL + 7),
                      (uint16_t)(i / CELLS * CELL + 3), (uint16_t)(1 + test_random(seed) % CELL),
                      (uint16_t)(1 + test_random(seed) % CELL)};
  memcpy(starts, (uint32_t[]){0, 1, PACK_MOST_PIECES + 1, PACK_MOST_PIECES + 1},
         (PICTURES + 1) * sizeof *starts);
}

static void paint(const pack_job_t *job, uint32_t picture, uint8_t padding, uint8_t rgb[3][HEIGHT][WIDTH]) {
  memset(rgb, padding, SAMPLES);
  for (const placement_t *at = job->placements + job->starts[picture];
       at < job->placements + job->starts[picture + 1]; at++)
    for (size_t row = 0; row < (size_t)3 * at->height; row++)
      memcpy(&rgb[row / at->height][at->y + row % at->height][at->x], at->rgb + row * at->width, at->width);
}

static void check_picture(const mfab_model_t *model, uint8_t rgb[3][HEIGHT][WIDTH], const void *picture) {
  for (size_t at = 0; at < SAMPLES; at++) {
    size_t channel = model->channels_last ? at % 3 : at / (SAMPLES / 3);
    size_t pixel = model->channels_last ? at / 3 : at % (SAMPLES / 3);
    const uint8_t *row = rgb[model->bgr ? 2 - channel : channel][pixel / WIDTH];
    double byte = row[pixel % WIDTH];
    double expected =
        model->sample == MFAB_SAMPLE_UINT8 ? byte : byte * model->gain[channel] + model->offset[channel];
    double got = model->sample == MFAB_SAMPLE_UINT8     ? ((const uint8_t *)picture)[at]
                 : model->sample == MFAB_SAMPLE_FLOAT16 ? from_half(((const uint16_t *)picture)[at])
                                                        : ((const float *)picture)[at];
    double half_a_step = model->sample == MFAB_SAMPLE_FLOAT16 ? fmax(fabs(expected) / 2047, 0x1p-25)
                                                              : fabs(expected) * 0x1p-24;
    if (fabs(got - expected) > half_a_step)
      ck_abort_msg("sample %zu is %.9g, and not %.9g", at, got, expected);
  }
}

START_TEST(every_format_has_each_piece_in_its_place_and_padding_between) {
  static uint8_t rgb[3][HEIGHT][WIDTH];
  static pack_format_t format;
  uint64_t seed = (uint64_t)_i;
  mfab_model_t model = {.width = WIDTH,
                        .height = HEIGHT,
                        .sample = (mfab_sample_t)(_i % 3),
                        .bgr = _i / 3 % 2,
                        .channels_last = _i / 6,
                        .padding = 114,
                        .gain = {1, 0.0171F, 1e-6F},
                        .offset = {0, -2.1179F, 0}};
  pack_format_of(&model, &format);
  size_t bytes = PICTURES * pack_picture_bytes(&format);
  uint8_t *pixels = test_alloc(MFAB_MEMORY_PINNED, 2 * SAMPLES);
  placement_t *placements = test_alloc(MFAB_MEMORY_PINNED, (PACK_MOST_PIECES + 1) * sizeof *placements);
  uint32_t *starts = test_alloc(MFAB_MEMORY_PINNED, (PICTURES + 1) * sizeof *starts);
  uint8_t *batch = test_alloc(MFAB_MEMORY_PINNED, bytes + 1);
  for (size_t i = 0; i < 2 * SAMPLES; i++)
    pixels[i] = (uint8_t)test_random(&seed);
  memset(batch, POISON, bytes + 1);
  lay_out(pixels, placements, starts, &seed);
  pack_job_t job = {placements, starts, PICTURES, batch};
  assert_ok(pack_pictures(test_backend, &format, &job, test_stream));
  assert_ok(mfab_stream_finish(test_device, test_stream));
  for (uint32_t picture = 0; picture < PICTURES; picture++) {
    paint(&job, picture, model.padding, rgb);
    check_picture(&model, rgb, batch + picture * pack_picture_bytes(&format));
  }
  ck_assert_int_eq(batch[bytes], POISON);
  test_free(MFAB_MEMORY_PINNED, pixels);
  test_free(MFAB_MEMORY_PINNED, placements);
  test_free(MFAB_MEMORY_PINNED, starts);
  test_free(MFAB_MEMORY_PINNED, batch);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("pack");
  TCase *cases = tcase_create("pack");
  tcase_add_loop_test(cases, every_format_has_each_piece_in_its_place_and_padding_between, 0, 12);
  suite_add_tcase(suite, cases);
  return suite;
}
