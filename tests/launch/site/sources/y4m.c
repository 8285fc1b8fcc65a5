/* The Y4M reader: formats, pipes, damage, and the header parser on arbitrary bytes. */
#include "clips.h"

#include "launch/site/sources/y4m_header.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
  FULL = CLIP_WIDTH * CLIP_HEIGHT,
  CHROMA_420 = 2 * 19 * 151,
  CHROMA_422 = 2 * 19 * CLIP_HEIGHT,
  CHROMA_411 = 2 * 10 * CLIP_HEIGHT,
  CHROMA_444 = 2 * FULL,
};

static const clip_t formats[] = {
    {"", "FRAME", 8, CHROMA_420},
    {"F25:1 Ip A1:1  C420mpeg2 XYSCSS=420MPEG2 XCOLORRANGE=FULL", "FRAME Ip Xnote=1", 8, CHROMA_420},
    {"C420paldv", "FRAME", 8, CHROMA_420},
    {"Cmono", "FRAME", 8, 0},
    {"C411", "FRAME", 8, CHROMA_411},
    {"C422", "FRAME", 8, CHROMA_422},
    {"C444", "FRAME", 8, CHROMA_444},
    {"C444alpha", "FRAME", 8, CHROMA_444 + FULL},
    {"C420p10", "FRAME", 10, CHROMA_420},
    {"C422p9", "FRAME", 9, CHROMA_422},
    {"C444p16", "FRAME", 16, CHROMA_444},
    {"Cmono12", "FRAME Ip", 12, 0},
};

START_TEST(a_file_gives_its_luma_whatever_its_name) {
  write_clip("clip.mp4", &formats[_i]);
  for (size_t pitch = CLIP_WIDTH; pitch <= 64; pitch += 64 - CLIP_WIDTH) {
    source_t *source = open_source("clip.mp4");
    ck_assert_uint_eq(read_clip(source, pitch), CLIP_FRAMES);
    ck_assert_ptr_null(source_warning(source));
    source_close(source);
  }
}
END_TEST

START_TEST(a_fifo_gives_the_same) {
  write_clip("clip", &formats[_i]);
  pid_t writer = feed_fifo("fifo", "clip", _i == 1 ? 3 : 1001);
  source_t *source = open_source("fifo");
  ck_assert_uint_eq(read_clip(source, _i % 2 ? 48 : CLIP_WIDTH), CLIP_FRAMES);
  ck_assert_ptr_null(source_warning(source));
  source_close(source);
  await_child(writer);
}
END_TEST

START_TEST(a_dash_is_standard_input) {
  write_clip("clip", &plain_clip);
  int saved = dup(STDIN_FILENO);
  int file = open("clip", O_RDONLY);
  ck_assert(saved >= 0 && file >= 0 && dup2(file, STDIN_FILENO) == STDIN_FILENO && close(file) == 0);
  source_t *source = open_source("-");
  ck_assert(dup2(saved, STDIN_FILENO) == STDIN_FILENO && close(saved) == 0);
  ck_assert_str_eq(source_info(source)->name, "standard input");
  ck_assert(source_info(source)->rate_numerator == 30000 && source_info(source)->rate_denominator == 1001);
  ck_assert_uint_eq(read_clip(source, CLIP_WIDTH), CLIP_FRAMES);
  source_close(source);
}
END_TEST

/* In the chroma, between the planes, in the luma, and in the FRAME line. */
static const size_t cuts[] = {1, CHROMA_420, CHROMA_420 + 1, CHROMA_420 + FULL, CHROMA_420 + FULL + 3};

START_TEST(a_clip_cut_short_gives_its_whole_frames_and_a_warning) {
  ck_assert_int_eq(truncate("clip", (off_t)(write_clip("clip", &plain_clip) - cuts[_i / 2])), 0);
  pid_t writer = _i % 2 ? feed_fifo("fifo", "clip", 4096) : 0;
  source_t *source = open_source(writer ? "fifo" : "clip");
  ck_assert_uint_eq(read_clip(source, CLIP_WIDTH), CLIP_FRAMES - 1);
  ck_assert_pstr_eq(source_warning(source),
                    writer ? "fifo: cut short after 2 whole frames" : "clip: cut short after 2 whole frames");
  source_close(source);
  if (writer)
    await_child(writer);
}
END_TEST

/* Such frames are read in parts, at once. The cuts fall in the last part and in the first. */
START_TEST(large_frames_arrive_whole_or_not_at_all) {
  enum { WIDTH = 2562, HEIGHT = 1642, LUMA = WIDTH * HEIGHT, BYTES = LUMA / 2 * 3 };
  static const off_t missing[] = {0, 1, BYTES - 1000};
  static uint8_t written[2][BYTES];
  static uint8_t read[BYTES];
  uint64_t seed = 4;
  FILE *file = fopen("clip", "wb");
  ck_assert(file && fprintf(file, "YUV4MPEG2 W%d H%d C420\n", WIDTH, HEIGHT) > 0);
  for (int frame = 0; frame < 2; frame++) {
    for (size_t at = 0; at < BYTES; at++)
      written[frame][at] = (uint8_t)test_random(&seed);
    ck_assert(fputs("FRAME\n", file) >= 0 && fwrite(written[frame], BYTES, 1, file) == 1);
  }
  off_t size = ftello(file);
  ck_assert(fclose(file) == 0 && truncate("clip", size - missing[_i]) == 0);
  source_t *source = open_source("clip");
  source_frame_t planes = {read, WIDTH, {read + LUMA, read + LUMA + LUMA / 4}, WIDTH / 2, false};
  for (int frame = 0; frame < (missing[_i] ? 1 : 2); frame++) {
    assert_status(source_read(source, &planes), MFAB_OK);
    ck_assert_int_eq(memcmp(read, written[frame], BYTES), 0);
  }
  assert_status(source_read(source, &planes), MFAB_EMPTY);
  ck_assert_int_eq(source_warning(source) != NULL, missing[_i] > 0);
  source_close(source);
}
END_TEST

START_TEST(a_header_that_misstates_the_frames_is_found_out) {
  write_clip("clip", &(clip_t){"Cmono", "FRAME", 8, CHROMA_420});
  static uint8_t luma[FULL];
  source_t *source = open_source("clip");
  assert_error(source_read(source, &(source_frame_t){.luma = luma, .luma_pitch = CLIP_WIDTH - 1}),
               MFAB_ERR_ARGUMENT, "pitch");
  assert_ok(source_read(source, &(source_frame_t){.luma = luma, .luma_pitch = CLIP_WIDTH}));
  assert_error(source_read(source, &(source_frame_t){.luma = luma, .luma_pitch = CLIP_WIDTH}),
               MFAB_ERR_ARGUMENT, "clip: frame 1: a FRAME marker is missing");
  assert_status(source_read(source, &(source_frame_t){.luma = luma, .luma_pitch = CLIP_WIDTH}),
                MFAB_ERR_STATE);
  source_close(source);
}
END_TEST

static const struct {
  const char *text;
  mfab_status_t status;
  const char *cause;
} bad_headers[] = {
    {"YUV4MPEG2 W16385 H2\n", MFAB_ERR_LIMIT, "16384"},
    {"YUV4MPEG2 W2 H18446744073709551618\n", MFAB_ERR_LIMIT, "16384"},
    {"YUV4MPEG2 W0 H2\n", MFAB_ERR_ARGUMENT, "width and height"},
    {"YUV4MPEG2 W-4 H2\n", MFAB_ERR_ARGUMENT, "width and height"},
    {"YUV4MPEG2 W4x H2\n", MFAB_ERR_ARGUMENT, "width and height"},
    {"YUV4MPEG2 W4\n", MFAB_ERR_ARGUMENT, "width and height"},
    {"YUV4MPEG2 W4 H4 Crgb\n", MFAB_ERR_ARGUMENT, "colour space"},
    {"YUV4MPEG2 W4 H4 C420p17\n", MFAB_ERR_ARGUMENT, "colour space"},
    {"YUV4MPEG2W4 H4\n", MFAB_ERR_ARGUMENT, "malformed"},
    {"YUV4MPEG2 W4 H4", MFAB_ERR_ARGUMENT, "cut short"},
};

START_TEST(a_bad_header_is_refused) {
  write_file("bad", bad_headers[_i].text, strlen(bad_headers[_i].text));
  source_t *source = NULL;
  assert_error(source_open("bad", NULL, &source), bad_headers[_i].status, bad_headers[_i].cause);
}
END_TEST

START_TEST(an_endless_header_is_refused) {
  char text[2 * Y4M_MAX_LINE_BYTES] = Y4M_MAGIC;
  memset(text + Y4M_MAGIC_BYTES, ' ', sizeof text - Y4M_MAGIC_BYTES);
  write_file("bad", text, sizeof text);
  source_t *source = NULL;
  assert_error(source_open("bad", NULL, &source), MFAB_ERR_ARGUMENT, "too long");
}
END_TEST

/* Each line has its own allocation of exactly its size, so that a sanitizer sees any read past it. */
START_TEST(mutated_headers_parse_within_bounds) {
  static const char model[] = "YUV4MPEG2 W16384 H1080 F30:1 C444p12 Ip";
  static const char alphabet[] = "0123456789 WHFCp:-\xff";
  uint64_t seed = 8;
  uint32_t valid = 0;
  uint32_t insane = 0;
  for (int trial = 0; trial < 200000; trial++) {
    size_t length = 1 + test_random(&seed) % (sizeof model - 1);
    char *line = malloc(length);
    if (!line)
      abort();
    memcpy(line, model, length);
    for (uint64_t edits = test_random(&seed) % 4; edits > 0; edits--) {
      size_t at = test_random(&seed) % length;
      line[at] = alphabet[test_random(&seed) % sizeof alphabet];
    }
    y4m_header_t header;
    if (y4m_parse_header(line, length, &header) == Y4M_VALID) {
      valid++;
      insane += header.width - 1 >= SOURCE_MAX_SIDE || header.height - 1 >= SOURCE_MAX_SIDE ||
                header.depth < 8 || header.depth > 16 ||
                header.other_bytes > (uint64_t)6 * header.width * header.height;
    }
    free(line);
  }
  ck_assert_uint_gt(valid, 1000);
  ck_assert_uint_eq(insane, 0);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("video y4m");
  TCase *cases = scratch_case("y4m");
  tcase_add_loop_test(cases, a_file_gives_its_luma_whatever_its_name, 0, sizeof formats / sizeof *formats);
  tcase_add_loop_test(cases, a_fifo_gives_the_same, 0, sizeof formats / sizeof *formats);
  tcase_add_test(cases, a_dash_is_standard_input);
  tcase_add_loop_test(cases, a_clip_cut_short_gives_its_whole_frames_and_a_warning, 0,
                      2 * (sizeof cuts / sizeof *cuts));
  tcase_add_loop_test(cases, large_frames_arrive_whole_or_not_at_all, 0, 3);
  tcase_add_test(cases, a_header_that_misstates_the_frames_is_found_out);
  tcase_add_loop_test(cases, a_bad_header_is_refused, 0, sizeof bad_headers / sizeof *bad_headers);
  tcase_add_test(cases, an_endless_header_is_refused);
  tcase_add_test(cases, mutated_headers_parse_within_bounds);
  suite_add_tcase(suite, cases);
  return suite;
}
