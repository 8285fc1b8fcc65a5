/* What is no video, deadlines and the built-in scene, in a build with or without FFmpeg. */
#include "clips.h"

#include "launch/site/sources/scene.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

static source_t *source;

START_TEST(what_is_no_video_is_named_with_its_cause) {
  write_file("empty.mp4", "", 0);
  write_file("notes.txt", "frame,x,y\r\n1,2,3 \xc3\xa9\n", 20);
  ck_assert_int_eq(mkdir("folder", 0700), 0);
  assert_error(source_open("missing.mp4", NULL, &source), MFAB_ERR_ARGUMENT,
               "missing.mp4: cannot open it: No such");
  assert_error(source_open("two\nlines", NULL, &source), MFAB_ERR_ARGUMENT, "two?lines: cannot open");
  assert_error(source_open("empty.mp4", NULL, &source), MFAB_ERR_ARGUMENT, "empty.mp4: it is empty");
  assert_error(source_open("notes.txt", NULL, &source), MFAB_ERR_ARGUMENT, "notes.txt: it is text");
  assert_error(source_open("folder", NULL, &source), MFAB_ERR_ARGUMENT, "folder: it is a folder");
  assert_error(source_open("/dev/null", NULL, &source), MFAB_ERR_ARGUMENT, "device");
  assert_error(source_open("", NULL, &source), MFAB_ERR_ARGUMENT, "name is empty");
}
END_TEST

START_TEST(a_stalled_pipe_meets_the_deadline) {
  const source_options_t brief = {.timeout_s = 0.05};
  ck_assert_int_eq(mkfifo("fifo", 0600), 0);
  assert_error(source_open("fifo", &brief, &source), MFAB_ERR_TIMEOUT, "fifo: no data came for 0.05 s");

  static const char start[] = "YUV4MPEG2 W2 H2 Cmono\nFRAME\nab";
  int writer = open("fifo", O_RDWR);
  ck_assert(writer >= 0 && write(writer, start, sizeof start - 1) == sizeof start - 1);
  uint8_t luma[4];
  assert_ok(source_open("fifo", &brief, &source));
  assert_error(source_read(source, &(source_frame_t){.luma = luma, .luma_pitch = 2}), MFAB_ERR_TIMEOUT,
               "frame 0");
  source_close(source);
  ck_assert_int_eq(close(writer), 0);
}
END_TEST

static atomic_bool interrupted;

static void note_interrupt(int number) {
  interrupted = number;
}

START_TEST(a_signal_interrupts_a_wait) {
  struct sigaction before;
  ck_assert_int_eq(mkfifo("fifo", 0600), 0);
  ck_assert_int_eq(sigaction(SIGALRM, &(struct sigaction){.sa_handler = note_interrupt}, &before), 0);
  ck_assert_int_eq(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 30000}, NULL), 0);
  assert_error(source_open("fifo", &(source_options_t){.interrupt = &interrupted}, &source), MFAB_ERR_STATE,
               "interrupted");
  ck_assert_int_eq(sigaction(SIGALRM, &before, NULL), 0);
}
END_TEST

START_TEST(the_built_in_scene_moves_and_repeats) {
  enum { PIXELS = SCENE_WIDTH * SCENE_HEIGHT };
  static uint8_t first[PIXELS];
  static uint8_t luma[2][PIXELS];
  source_t *twin = open_source(NULL);
  source = open_source(NULL);
  ck_assert(source_info(source)->width == SCENE_WIDTH && source_info(source)->height == SCENE_HEIGHT);
  uint32_t frames = 0;
  while (source_read(source, &(source_frame_t){.luma = luma[0], .luma_pitch = SCENE_WIDTH}) == MFAB_OK) {
    assert_ok(source_read(twin, &(source_frame_t){.luma = luma[1], .luma_pitch = SCENE_WIDTH}));
    ck_assert_int_eq(memcmp(luma[0], luma[1], PIXELS), 0);
    if (frames++ == 0)
      memcpy(first, luma[0], PIXELS);
  }
  ck_assert_uint_eq(frames, SCENE_FRAMES);
  uint32_t moved = 0;
  for (size_t at = 0; at < PIXELS; at++)
    moved += abs(first[at] - luma[0][at]) > 30;
  ck_assert(moved > PIXELS / 100 && moved < PIXELS / 10);
  source_close(source);
  source_close(twin);
}
END_TEST

START_TEST(a_file_url_is_the_file) {
  char folder[PATH_MAX];
  char url[2 * PATH_MAX];
  write_clip("a clip", &plain_clip);
  ck_assert_ptr_nonnull(getcwd(folder, sizeof folder));
  (void)snprintf(url, sizeof url, _i ? "file://%s/a%%20clip" : "file:%s/a clip", folder);
  ck_assert_int_eq(source_kind(url), SOURCE_FILE);
  source = open_source(url);
  ck_assert_uint_eq(read_clip(source, CLIP_WIDTH), CLIP_FRAMES);
  source_close(source);
}
END_TEST

START_TEST(a_huge_header_without_a_frame_needs_no_buffer) {
  static const char header[] = "YUV4MPEG2 W16384 H16384\nFRAME\nabc";
  write_file("hollow", header, sizeof header - 1);
  source = open_source("hollow");
  ck_assert(source_info(source)->is_hollow);
  assert_status(source_read(source, NULL), MFAB_EMPTY);
  ck_assert_pstr_eq(source_warning(source), "hollow: cut short after 0 whole frames");
  source_close(source);
}
END_TEST

START_TEST(what_is_not_y4m_is_read_by_ffmpeg_or_names_it) {
  write_file("film", "\0\1\2", 3);
  if (MAILFAB_HAS_FFMPEG)
    assert_error(source_open("film", NULL, &source), MFAB_ERR_ARGUMENT, "film: not a video that can be read");
  else
    assert_error(source_open("film", NULL, &source), MFAB_ERR_UNAVAILABLE, "install libavformat-dev");
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("video sources");
  TCase *cases = scratch_case("sources");
  tcase_add_test(cases, what_is_no_video_is_named_with_its_cause);
  tcase_add_test(cases, a_stalled_pipe_meets_the_deadline);
  tcase_add_test(cases, a_signal_interrupts_a_wait);
  tcase_add_test(cases, the_built_in_scene_moves_and_repeats);
  tcase_add_loop_test(cases, a_file_url_is_the_file, 0, 2);
  tcase_add_test(cases, a_huge_header_without_a_frame_needs_no_buffer);
  tcase_add_test(cases, what_is_not_y4m_is_read_by_ffmpeg_or_names_it);
  suite_add_tcase(suite, cases);
  return suite;
}
