/* Sources that FFmpeg's libraries read. The ffmpeg program makes them. */
#include "clips.h"

#include <arpa/inet.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define FFMPEG(...) run((const char *[]){"ffmpeg", "-nostdin", "-v", "error", __VA_ARGS__, NULL})

static bool run(const char **arguments) {
  pid_t child = 0;
  int status = -1;
  return posix_spawnp(&child, arguments[0], NULL, NULL, (char *const *)arguments, environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

static void write_lossless(const char *path, const char *filter) {
  write_clip("clip", &plain_clip);
  ck_assert(FFMPEG("-i", "clip", "-vf", filter, "-fps_mode", "passthrough", "-c:v", "ffv1", "film.mkv"));
  ck_assert_int_eq(rename("film.mkv", path), 0);
}

static void assert_gives_clip(const char *name) {
  source_t *source = open_source(name);
  ck_assert_uint_eq(read_clip(source, 48), CLIP_FRAMES);
  ck_assert_pstr_eq(source_warning(source), NULL);
  source_close(source);
}

static const char *const names[] = {"a b.mkv", "12:30.mkv", "-i", "it's \"caf\xc3\xa9\" $x;.mkv",
                                    "pipe:1",  "named.y4m"};

START_TEST(any_name_works) {
  write_lossless(names[_i], "null");
  assert_gives_clip(names[_i]);
}
END_TEST

START_TEST(an_uneven_rate_neither_repeats_nor_drops_a_frame) {
  write_lossless("film", _i ? "setpts=N*N*20" : "setpts=floor(N/2)*9");
  assert_gives_clip("film");
}
END_TEST

START_TEST(a_fifo_is_decoded_too) {
  write_lossless("film", "null");
  pid_t writer = feed_fifo("fifo", "film", 512);
  assert_gives_clip("fifo");
  await_child(writer);
}
END_TEST

START_TEST(a_full_range_video_matches_its_conversion) {
  static uint8_t luma[2][96 * 64];
  ck_assert(FFMPEG("-f", "lavfi", "-i", "testsrc=s=96x64:d=0.4", "-c:v", "mjpeg", "film.avi"));
  ck_assert(FFMPEG("-i", "film.avi", "-pix_fmt", "yuv420p", "-color_range", "tv", "film.y4m"));
  source_t *decoded = open_source("film.avi");
  source_t *converted = open_source("film.y4m");
  for (int frame = 0; frame <= 10; frame++) {
    assert_status(source_read(decoded, &(source_frame_t){.luma = luma[0], .luma_pitch = 96}),
                  frame < 10 ? MFAB_OK : MFAB_EMPTY);
    assert_status(source_read(converted, &(source_frame_t){.luma = luma[1], .luma_pitch = 96}),
                  frame < 10 ? MFAB_OK : MFAB_EMPTY);
    ck_assert_int_eq(memcmp(luma[0], luma[1], sizeof luma[0]), 0);
  }
  source_close(decoded);
  source_close(converted);
}
END_TEST

START_TEST(a_film_cut_short_gives_a_warning) {
  struct stat file;
  write_lossless("film", "null");
  ck_assert(stat("film", &file) == 0 && truncate("film", file.st_size - 100) == 0);
  source_t *source = open_source("film");
  ck_assert_uint_eq(read_clip(source, CLIP_WIDTH), CLIP_FRAMES - 1);
  const char *warning = source_warning(source);
  ck_assert(warning && strstr(warning, "film: damaged or cut short"));
  source_close(source);
}
END_TEST

START_TEST(what_ffmpeg_cannot_decode_is_refused_in_one_line) {
  source_t *source = NULL;
  write_file("junk.mp4", "\0\1\2\3 not a film", 15);
  assert_error(source_open("junk.mp4", NULL, &source), MFAB_ERR_ARGUMENT,
               "junk.mp4: not a video that can be read (ffmpeg says: ");
  ck_assert_ptr_null(strchr(mfab_last_error(), '\n'));
  ck_assert(FFMPEG("-f", "lavfi", "-i", "sine=d=0.1", "sound.wav"));
  assert_error(source_open("sound.wav", NULL, &source), MFAB_ERR_ARGUMENT, "sound.wav: not a video");
}
END_TEST

START_TEST(a_refused_url_shows_no_password) {
  /* The port is this test's own, and nothing listens on it. */
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  int port = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  ck_assert(port >= 0 && bind(port, (struct sockaddr *)&address, size) == 0 &&
            getsockname(port, (struct sockaddr *)&address, &size) == 0);
  char url[64];
  (void)snprintf(url, sizeof url, "rtsp://ann:hunter2@127.0.0.1:%d/door", ntohs(address.sin_port));
  source_t *source = NULL;
  assert_error(source_open(url, NULL, &source), MFAB_ERR_ARGUMENT, "Connection refused");
  ck_assert(strstr(mfab_last_error(), "rtsp://ann:***@127.0.0.1") && !strstr(mfab_last_error(), "hunter2"));
  ck_assert_int_eq(close(port), 0);
}
END_TEST

static const struct {
  const char *format;
  const char *range;
  const char *matrix;
  mfab_colour_t colour;
} tagged[] = {{"yuv420p", "tv", "bt709", MFAB_COLOUR_BT709_LIMITED},
              {"yuv420p10le", "tv", "bt709", MFAB_COLOUR_BT709_LIMITED},
              {"yuv420p", "pc", "bt709", MFAB_COLOUR_BT709_FULL},
              {"yuv420p", "tv", "unknown", MFAB_COLOUR_BT601_LIMITED},
              {"bgr0", "pc", "rgb", MFAB_COLOUR_BT601_LIMITED}};

START_TEST(the_colours_are_those_that_the_film_names) {
  ck_assert(FFMPEG("-f", "lavfi", "-i", "testsrc=s=96x64:d=0.1", "-c:v", "ffv1", "-pix_fmt",
                   tagged[_i].format, "-color_range", tagged[_i].range, "-colorspace", tagged[_i].matrix,
                   "-color_primaries", "bt709", "-f", "matroska", "film"));
  source_t *source = open_source("film");
  ck_assert_int_eq(source_info(source)->colour, tagged[_i].colour);
  source_close(source);
}
END_TEST

START_TEST(a_playlist_plays_its_files) {
  static const char list[] = "ffconcat version 1.0\nfile part.mkv\n";
  write_lossless("part.mkv", "null");
  write_file("list.txt", list, sizeof list - 1);
  assert_gives_clip("list.txt");
}
END_TEST

START_TEST(a_picture_above_the_limit_is_refused) {
  const char *name = _i ? "wide.mkv" : "wide.png";
  source_t *source = NULL;
  ck_assert(FFMPEG("-f", "lavfi", "-i", "color=s=16400x2", "-frames:v", "1", "-c:v", "png", name));
  assert_error(source_open(name, NULL, &source), MFAB_ERR_LIMIT, "above the limit of 16384");
}
END_TEST

Suite *test_suite(void) {
  if (!MAILFAB_HAS_FFMPEG)
    test_skip("this build has no FFmpeg");
  if (!FFMPEG("-f", "lavfi", "-i", "nullsrc=s=2x2:d=0.04", "-f", "null", "-"))
    test_skip("the ffmpeg program is not on PATH");
  Suite *suite = suite_create("video ffmpeg");
  TCase *cases = scratch_case("ffmpeg");
  tcase_add_loop_test(cases, any_name_works, 0, sizeof names / sizeof *names);
  tcase_add_loop_test(cases, an_uneven_rate_neither_repeats_nor_drops_a_frame, 0, 2);
  tcase_add_test(cases, a_fifo_is_decoded_too);
  tcase_add_test(cases, a_full_range_video_matches_its_conversion);
  tcase_add_test(cases, a_film_cut_short_gives_a_warning);
  tcase_add_test(cases, what_ffmpeg_cannot_decode_is_refused_in_one_line);
  tcase_add_test(cases, a_refused_url_shows_no_password);
  tcase_add_loop_test(cases, the_colours_are_those_that_the_film_names, 0, sizeof tagged / sizeof *tagged);
  tcase_add_test(cases, a_playlist_plays_its_files);
  tcase_add_loop_test(cases, a_picture_above_the_limit_is_refused, 0, 2);
  suite_add_tcase(suite, cases);
  return suite;
}
