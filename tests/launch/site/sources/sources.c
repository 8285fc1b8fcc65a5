/* What is no video, deadlines, secrets, the built-in scene, and a decoder that misbehaves (a script). */
#include "clips.h"

#include "launch/site/sources/scene.h"
#include "launch/site/sources/secret.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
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

static const char *const shown_names[][2] = {
    {"rtsp://ann:hunter2@127.0.0.1:554/a", "rtsp://ann:***@127.0.0.1:554/a"},
    {"rtsp://ann:p@s/s:w@127.0.0.1/a", "rtsp://ann:***@127.0.0.1/a"},
    {"http://127.0.0.1:80/v?user=ann&Password=x1&b=2", "http://127.0.0.1:80/v?user=***&Password=***&b=***"},
    {"http://127.0.0.1:80/v?pwd=x@1", "http://127.0.0.1:***"},
    {"http://ann@127.0.0.1:80/a", "http://***@127.0.0.1:80/a"},
    {"12:30 key=a@home.mp4", "12:30 key=a@home.mp4"},
};

START_TEST(a_shown_name_holds_no_password) {
  char *shown = name_for_display(shown_names[_i][0]);
  ck_assert_pstr_eq(shown, shown_names[_i][1]);
  free(shown);
}
END_TEST

/* Opens `name` with `script` in place of ffmpeg, or with no ffmpeg for NULL. */
static mfab_status_t open_with_decoder(const char *script, const char *name) {
  char text[4096];
  const char *path = getenv("PATH");
  static char saved[8192];
  (void)snprintf(saved, sizeof saved, "%s", path ? path : "/usr/bin:/bin");
  if (script)
    write_file("ffmpeg", text,
               (size_t)snprintf(text, sizeof text, "#!/bin/sh\nPATH=/usr/bin:/bin\n%s\n", script));
  write_file("film", "\0\1\2", 3);
  write_clip("clip", &plain_clip);
  if (setenv("PATH", ".", 1) != 0)
    abort();
  mfab_status_t status = source_open(name, NULL, &source);
  if (setenv("PATH", saved, 1) != 0)
    abort();
  return status;
}

START_TEST(a_missing_ffmpeg_is_a_clear_error) {
  assert_error(open_with_decoder(NULL, "film"), MFAB_ERR_UNAVAILABLE, "install ffmpeg");
}
END_TEST

START_TEST(a_password_that_the_decoder_quotes_is_hidden) {
  assert_error(open_with_decoder("echo \"[tcp @ 0x1] no host ter2 in $*\" >&2; exit 1",
                                 "rtsp://ann:hun/ter2@127.0.0.1/a"),
               MFAB_ERR_ARGUMENT, "ffmpeg says: no host");
  ck_assert_msg(!strstr(mfab_last_error(), "hun") && !strstr(mfab_last_error(), "ter2"), "%s",
                mfab_last_error());
}
END_TEST

START_TEST(a_camera_is_opened_as_one_under_any_name) {
  ck_assert_int_eq(source_kind("/dev/v4l/by-id/unplugged"), SOURCE_CAMERA);
  /* The node is this test's own, and only the script that stands in for ffmpeg is given its name. */
  if (mknod("door", S_IFCHR | 0600, makedev(81, 250)) != 0) {
    printf("skipped: this user cannot make a device node for the test of V4L2\n");
    return;
  }
  ck_assert_int_eq(source_kind("door"), SOURCE_CAMERA);
  assert_ok(open_with_decoder("case $* in *'-f v4l2 -i door '*) cat clip ;; esac", "door"));
  ck_assert(!source_info(source)->is_recording);
  ck_assert_uint_eq(read_clip(source, CLIP_WIDTH), CLIP_FRAMES);
  source_close(source);
}
END_TEST

static const struct {
  const char *format;
  mfab_colour_t colour;
} described[] = {
    {"yuv420p(tv, bt709, progressive)", MFAB_COLOUR_BT709_LIMITED},
    {"yuv420p10le(bt709/unknown/unknown)", MFAB_COLOUR_BT709_LIMITED},
    {"yuv420p(tv, unknown/bt709/bt709)", MFAB_COLOUR_BT601_LIMITED},
    {"yuv420p, 37x301 (bt709)", MFAB_COLOUR_BT601_LIMITED},
    {"rgb24(pc, bt709)", MFAB_COLOUR_BT601_LIMITED},
};

START_TEST(a_decoder_that_only_chats_gives_no_warning_and_is_heard) {
  char script[512];
  (void)snprintf(script, sizeof script,
                 "printf '%%s\\n' \"[info] Input #0, from 'two\" \"lines':\" '[h264 @ 0x1] [warning] odd' "
                 "'[info]   Duration: %s' '[info]   Stream #0:0: Video: h264, %s' >&2; cat clip",
                 _i % 2 ? "N/A" : "00:01:00", described[_i].format);
  assert_ok(open_with_decoder(script, "test://door"));
  ck_assert_int_eq(source_info(source)->colour, described[_i].colour);
  ck_assert_int_eq(source_info(source)->is_recording, _i % 2 == 0);
  ck_assert_uint_eq(read_clip(source, CLIP_WIDTH), CLIP_FRAMES);
  ck_assert_ptr_null(source_warning(source));
  source_close(source);
}
END_TEST

START_TEST(a_decoder_that_says_much_is_not_blocked) {
  assert_ok(open_with_decoder("yes bad block | head -n 50000 >&2; cat clip", "film"));
  ck_assert_uint_eq(read_clip(source, CLIP_WIDTH), CLIP_FRAMES);
  ck_assert_pstr_eq(source_warning(source),
                    "film: damaged or cut short; it gave 3 frames (ffmpeg says: bad block)");
  source_close(source);
}
END_TEST

START_TEST(a_decoder_that_is_killed_is_an_error) {
  static uint8_t luma[CLIP_WIDTH * CLIP_HEIGHT];
  assert_ok(open_with_decoder("head -c 100 clip; kill -9 $$", "film"));
  assert_error(source_read(source, &(source_frame_t){.luma = luma, .luma_pitch = CLIP_WIDTH}),
               MFAB_ERR_SYSTEM, "signal 9");
  source_close(source);
}
END_TEST

/* The stalled decoder holds a FIFO open, which hangs up when it is gone. */
START_TEST(a_stalled_decoder_ends_with_its_source_or_its_parent) {
  static const char stalls[] = "exec 5>alive; head -n 1 clip; exec sleep 60";
  ck_assert_int_eq(mkfifo("alive", 0600), 0);
  struct pollfd alive = {.fd = open("alive", O_RDONLY | O_NONBLOCK | O_CLOEXEC), .events = POLLIN};
  if (_i == 0) {
    assert_ok(open_with_decoder(stalls, "film"));
    ck_assert_int_eq(poll(&alive, 1, 0), 0);
    source_close(source);
  } else {
    pid_t parent = fork();
    if (parent == 0)
      _exit(open_with_decoder(stalls, "film") != MFAB_OK);
    await_child(parent);
  }
  ck_assert(poll(&alive, 1, 20000) == 1 && (alive.revents & POLLHUP));
  ck_assert_int_eq(close(alive.fd), 0);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("video sources");
  TCase *cases = scratch_case("sources");
  tcase_add_test(cases, what_is_no_video_is_named_with_its_cause);
  tcase_add_test(cases, a_stalled_pipe_meets_the_deadline);
  tcase_add_test(cases, a_signal_interrupts_a_wait);
  tcase_add_test(cases, the_built_in_scene_moves_and_repeats);
  tcase_add_loop_test(cases, a_shown_name_holds_no_password, 0, sizeof shown_names / sizeof *shown_names);
  tcase_add_test(cases, a_missing_ffmpeg_is_a_clear_error);
  tcase_add_test(cases, a_password_that_the_decoder_quotes_is_hidden);
  tcase_add_test(cases, a_camera_is_opened_as_one_under_any_name);
  tcase_add_loop_test(cases, a_decoder_that_only_chats_gives_no_warning_and_is_heard, 0,
                      sizeof described / sizeof *described);
  tcase_add_test(cases, a_decoder_that_says_much_is_not_blocked);
  tcase_add_test(cases, a_decoder_that_is_killed_is_an_error);
  tcase_add_loop_test(cases, a_stalled_decoder_ends_with_its_source_or_its_parent, 0, 2);
  suite_add_tcase(suite, cases);
  return suite;
}
