/* Cuts, plain and scaled, against the standards' formulas, and against the CPU backend bit for bit. */
#include "rig.h"

#include <math.h>
#include <stdlib.h>

enum { WIDTH = 203, HEIGHT = 117, PITCH = 3 * WIDTH + 2, CHROMA_PITCH = WIDTH + 4, PLANE = PITCH * HEIGHT };
enum {
  FORMATS = MFAB_PIXELS_BGR + 1,
  COLOURS = 4,
  PLACES = 3,
  MOST_CUTS = 600,
  ROOM = 1 << 20,
  POISON = 0xa5
};

static uint8_t planes[3][PLANE];
static uint8_t results[2][ROOM];
static mfab_cut_t cuts[MOST_CUTS];

static mfab_frame_t frame_at(const uint8_t *memory, int format, int colour) {
  return (mfab_frame_t){
      .data = memory,
      .chroma = {memory + PLANE, format == MFAB_PIXELS_NV12 ? NULL : memory + (size_t)2 * PLANE},
      .pitch = PITCH,
      .chroma_pitch = CHROMA_PITCH,
      .format = (mfab_pixel_format_t)format,
      .colour = (mfab_colour_t)colour};
}

static double expected_sample(int format, int colour, size_t channel, size_t x, size_t y) {
  if (format == MFAB_PIXELS_GREY)
    return planes[0][y * PITCH + x];
  if (format >= MFAB_PIXELS_RGB)
    return planes[0][y * PITCH + 3 * x + (format == MFAB_PIXELS_RGB ? channel : 2 - channel)];
  size_t row = (format <= MFAB_PIXELS_I420 ? y / 2 : y) * CHROMA_PITCH;
  size_t column = format == MFAB_PIXELS_I444 ? x : x / 2;
  bool paired = format == MFAB_PIXELS_NV12;
  bool full = colour == MFAB_COLOUR_BT601_FULL || colour == MFAB_COLOUR_BT709_FULL;
  double red_share = colour < MFAB_COLOUR_BT709_LIMITED ? 0.299 : 0.2126;
  double blue_share = colour < MFAB_COLOUR_BT709_LIMITED ? 0.114 : 0.0722;
  double luma = full ? planes[0][y * PITCH + x] : (planes[0][y * PITCH + x] - 16) * 255.0 / 219;
  double u = (paired ? planes[1][row + 2 * column] : planes[1][row + column]) - 128;
  double v = (paired ? planes[1][row + 2 * column + 1] : planes[2][row + column]) - 128;
  double red = luma + 2 * (1 - red_share) * v * (full ? 1 : 255.0 / 224);
  double blue = luma + 2 * (1 - blue_share) * u * (full ? 1 : 255.0 / 224);
  double rgb[] = {red, (luma - red_share * red - blue_share * blue) / (1 - red_share - blue_share), blue};
  return fmin(fmax(rgb[channel], 0), 255);
}

/* The first is the whole frame; a third of the rest are padded, and a third are whole rows. */
static void choose_cuts(uint32_t count, uint64_t *seed) {
  cuts[0] = (mfab_cut_t){.producer = 8, .rect = {0, 0, WIDTH, HEIGHT}};
  for (uint32_t i = 1; i < count; i++) {
    mfab_rect_t rect = {0, 0, 1 + (uint32_t)(test_random(seed) % 30), 1 + (uint32_t)(test_random(seed) % 20)};
    rect.x = (uint32_t)(test_random(seed) % (WIDTH - rect.width + 1));
    rect.y = (uint32_t)(test_random(seed) % (HEIGHT - rect.height + 1));
    cuts[i] = (mfab_cut_t){.producer = 8, .rect = rect, .width = i % 3 ? 0 : 31, .height = i % 3 ? 0 : 20};
    if (i % 3 == 1)
      cuts[i].rect = (mfab_rect_t){0, rect.y, WIDTH, 1};
  }
}

static size_t width_of(const mfab_cut_t *cut) {
  return cut->width ? cut->width : cut->rect.width;
}

static size_t plane_of(const mfab_cut_t *cut) {
  return width_of(cut) * (cut->height ? cut->height : cut->rect.height);
}

/* Results lie one after another, with a poisoned byte between. Cut i reads colour i mod COLOURS. */
static void cut_on(mfab_device_t *device, rig_setup_t setup, bool scaled, uint32_t count, uint8_t *result) {
  rig_t rig = rig_open(device, &(mfab_camera_t)CAMERA(8, WIDTH, HEIGHT), 1, setup);
  uint8_t *memory = rig_allocate(&rig, sizeof planes);
  uint8_t *room = NULL;
  mfab_frame_t frames[COLOURS];
  rig_copy(&rig, memory, planes, sizeof planes);
  assert_ok(mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, ROOM, (void **)&room));
  assert_ok(mfab_memory_fill(device, room, POISON, ROOM, rig.stream));
  for (size_t i = 0, at = 0; i < count; at += 3 * plane_of(&cuts[i++]) + 1) {
    frames[i % COLOURS] = frame_at(memory, (int)setup.format, (int)(i % COLOURS));
    cuts[i].frame = &frames[i % COLOURS];
    cuts[i].rgb = room + at;
  }
  assert_ok((scaled ? mfab_vision_resize : mfab_vision_cut)(rig.vision, cuts, count, rig.stream));
  rig_copy(&rig, result, room, ROOM);
  assert_ok(mfab_memory_free(device, MFAB_MEMORY_DEVICE, room));
  rig_free(&rig, memory);
  rig_close(&rig);
}

/* The two samples that a place of a scaled side mixes, and the second's share. */
static double find_taps(size_t at, size_t from, size_t to, size_t taps[2]) {
  double middle = fmax(((double)at + 0.5) * (double)from / (double)to - 0.5, 0) + 1e-9;
  bool small = from >= 2 * to;
  taps[0] = small ? (4 * at + 1) * from / (4 * to) : (size_t)middle;
  taps[1] = small ? (4 * at + 3) * from / (4 * to) : taps[0] + (taps[0] + 1 < from);
  return small ? 0.5 : middle - floor(middle);
}

static double expected_scaled(const mfab_cut_t *cut, int format, int colour, size_t channel, size_t x,
                              size_t y) {
  size_t xs[2];
  size_t ys[2];
  double across = find_taps(x, cut->rect.width, width_of(cut), xs);
  double down = find_taps(y, cut->rect.height, plane_of(cut) / width_of(cut), ys);
  double sum = 0;
  for (int tap = 0; tap < 4; tap++)
    sum += (tap % 2 ? across : 1 - across) * (tap / 2 ? down : 1 - down) *
           expected_sample(format, colour, channel, cut->rect.x + xs[tap % 2], cut->rect.y + ys[tap / 2]);
  return sum;
}

static const uint8_t *check_cut(const uint8_t *result, const mfab_cut_t *cut, bool scaled, int format,
                                int colour) {
  for (size_t at = 0; at < 3 * plane_of(cut); at++, result++) {
    size_t x = at % width_of(cut);
    size_t y = at % plane_of(cut) / width_of(cut);
    double expected =
        scaled ? expected_scaled(cut, format, colour, at / plane_of(cut), x, y)
        : x < cut->rect.width && y < cut->rect.height
            ? expected_sample(format, colour, at / plane_of(cut), cut->rect.x + x, cut->rect.y + y)
            : 0;
    if (fabs(*result - expected) > (scaled ? 3 : 0.51)) /* a share has 8 bits */
      ck_abort_msg("sample %zu is %d, and not %.2f", at, *result, expected);
  }
  ck_assert_int_eq(*result, POISON);
  return result + 1;
}

START_TEST(every_format_and_place_gives_the_standards_colours) {
  rig_setup_t setup = {.format = (mfab_pixel_format_t)(_i % FORMATS), .place = _i / FORMATS % PLACES};
  bool scaled = _i >= FORMATS * PLACES;
  uint32_t count = (uint32_t[]){MOST_CUTS, 64, 70}[_i % PLACES];
  uint64_t seed = (uint64_t)_i;
  for (size_t i = 0; i < sizeof planes; i++)
    planes[i / PLANE][i % PLANE] = (uint8_t)test_random(&seed);
  choose_cuts(count, &seed);
  for (uint32_t i = 0; scaled && i < count; i += 2) {
    cuts[i].width = i == 0 ? 300 : 1 + (uint32_t)(test_random(&seed) % 30);
    cuts[i].height = 1 + (uint32_t)(test_random(&seed) % 20);
  }
  cut_on(test_device, setup, scaled, count, results[0]);
  const uint8_t *result = results[0];
  for (uint32_t i = 0; i < count; i++)
    result = check_cut(result, &cuts[i], scaled, (int)setup.format, (int)(i % COLOURS));
  if (test_backend == MFAB_BACKEND_CPU)
    return;

  mfab_device_t *cpu = test_open_cpu();
  cut_on(cpu, setup, scaled, count, results[1]);
  ck_assert(memcmp(results[0], results[1], ROOM) == 0);
  assert_ok(mfab_device_close(cpu));
}
END_TEST

START_TEST(a_bad_cut_is_refused_and_nothing_is_written) {
  rig_t rig = rig_open(test_device, &(mfab_camera_t)CAMERA(8, WIDTH, HEIGHT), 1, (rig_setup_t){0});
  uint8_t *memory = rig_allocate(&rig, sizeof planes);
  uint8_t *room = rig_allocate(&rig, ROOM);
  mfab_frame_t good = frame_at(memory, MFAB_PIXELS_I420, 0);
  mfab_frame_t frames[] = {good, good, good};
  frames[0].chroma[1] = NULL;
  frames[1].chroma_pitch = WIDTH / 2;
  frames[2].chroma[0] = planes[1];
  const struct {
    mfab_cut_t cut;
    const char *cause;
  } faults[] = {{{&good, 9, {0, 0, 8, 8}, 0, 0, room, {0}}, "cut 1: no camera"},
                {{&good, 8, {WIDTH - 7, 0, 8, 8}, 0, 0, room, {0}}, "not inside"},
                {{&good, 8, {0, UINT32_MAX, 8, 8}, 0, 0, room, {0}}, "not inside"},
                {{&good, 8, {0, 0, 0, 8}, 0, 0, room, {0}}, "empty"},
                {{&good, 8, {0, 0, 8, 8}, 7, 0, room, {0}}, "must hold 8 x 8"},
                {{&good, 8, {0, 0, 8, 8}, 0, 0, NULL, {0}}, "null"},
                {{&good, 8, {0, 0, 8, 8}, 0, 0, room, {1}}, "reserved"},
                {{&frames[0], 8, {0, 0, 8, 8}, 0, 0, room, {0}}, "lacks a chroma plane"},
                {{&frames[1], 8, {0, 0, 8, 8}, 0, 0, room, {0}}, "below the 102 bytes"},
                {{&frames[2], 8, {0, 0, 8, 8}, 0, 0, room, {0}}, "some on the host"},
                {{&good, 8, {0, 0, 8, 8}, 0, 0, results[1], {0}}, "not in device memory"}};
  size_t count = sizeof faults / sizeof *faults - (test_backend == MFAB_BACKEND_CPU ? 2 : 0);
  assert_ok(mfab_memory_fill(test_device, room, POISON, ROOM, rig.stream));
  for (size_t i = 0; i < count; i++) {
    mfab_cut_t pair[] = {{&good, 8, {0, 0, 8, 8}, 0, 0, room, {0}}, faults[i].cut};
    assert_error(mfab_vision_cut(rig.vision, pair, 2, rig.stream), MFAB_ERR_ARGUMENT, faults[i].cause);
  }
  mfab_cut_t huge = {&good, 8, {0, 0, 8, 8}, MFAB_VISION_MAX_SIDE + 1, 1, room, {0}};
  assert_error(mfab_vision_resize(rig.vision, &huge, 1, rig.stream), MFAB_ERR_ARGUMENT, "the most is 16384");
  assert_ok(mfab_vision_cut(rig.vision, NULL, 0, rig.stream));
  rig_copy(&rig, results[0], room, 1);
  ck_assert_int_eq(results[0][0], POISON);
  rig_free(&rig, room);
  rig_free(&rig, memory);
  rig_close(&rig);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("vision cut");
  TCase *cases = tcase_create("cut");
  tcase_add_loop_test(cases, every_format_and_place_gives_the_standards_colours, 0, 2 * FORMATS * PLACES);
  tcase_add_test(cases, a_bad_cut_is_refused_and_nothing_is_written);
  suite_add_tcase(suite, cases);
  return suite;
}
