/* A V4L2 camera and a name server that never answers, by a stand-in for libavformat's open; and a FIFO that
 * blocks libavformat itself. The driver's errors are stand-ins too. */
#include "clips.h"

#include "launch/now.h"
#include "launch/site/sources/libav_log.h"

#include <libavformat/avformat.h>

#include <dirent.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static sem_t answer;
static char device_opened[64];

int __real_avformat_open_input(AVFormatContext **file, const char *url, const AVInputFormat *format,
                               AVDictionary **options);
int __wrap_avformat_open_input(AVFormatContext **file, const char *url, const AVInputFormat *format,
                               AVDictionary **options);

int __wrap_avformat_open_input(AVFormatContext **file, const char *url, const AVInputFormat *format,
                               AVDictionary **options) {
  if (strstr(url, "://")) /* as getaddrinfo does, this ignores the interrupt */
    return sem_wait(&answer) == 0 ? AVERROR(EIO) : AVERROR_BUG;
  if (!format || !strstr(format->name, "v4l2"))
    return __real_avformat_open_input(file, url, format, options);
  (void)snprintf(device_opened, sizeof device_opened, "%s", url);
  return __real_avformat_open_input(file, "clip", NULL, options);
}

static int count_threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = 0;
  ck_assert_ptr_nonnull(tasks);
  while (tasks && readdir(tasks))
    count++;
  ck_assert(tasks && closedir(tasks) == 0);
  return count;
}

static void await_threads(int count) {
  for (double end_s = now_s() + 30; count_threads() > count && now_s() < end_s;)
    ck_assert_int_eq(usleep(1000), 0);
  ck_assert_int_le(count_threads(), count);
}

START_TEST(a_lookup_that_hangs_meets_the_deadline_and_its_thread_ends_later) {
  source_t *source = NULL;
  int threads = count_threads();
  ck_assert_int_eq(sem_init(&answer, 0, 0), 0);
  assert_error(source_open("rtsp://127.0.0.1/door", &(source_options_t){.timeout_s = 0.1}, &source),
               MFAB_ERR_TIMEOUT, "door: no data came for 0.1 s");
  ck_assert_int_eq(sem_post(&answer), 0);
  await_threads(threads);
}
END_TEST

START_TEST(a_playlist_that_names_a_fifo_meets_the_deadline) {
  static const char list[] = "ffconcat version 1.0\nfile fifo\n";
  source_t *source = NULL;
  int threads = count_threads();
  write_file("list", list, sizeof list - 1);
  ck_assert_int_eq(mkfifo("fifo", 0600), 0);
  assert_error(source_open("list", &(source_options_t){.timeout_s = 0.5}, &source), MFAB_ERR_TIMEOUT,
               "list: no data came for 0.5 s");
  int writer = open("fifo", O_WRONLY | O_NONBLOCK); /* fails if libavformat never got as far */
  ck_assert(writer < 0 || close(writer) == 0);
  await_threads(threads);
}
END_TEST

START_TEST(a_camera_is_opened_as_one_under_any_name) {
  const char *name = _i ? "door" : "/dev/v4l/by-id/unplugged";
  /* The node is this test's own, and only the stand-in is given its name. */
  if (_i && mknod(name, S_IFCHR | 0600, makedev(81, 250)) != 0) {
    printf("skipped: this user cannot make a device node for the test of V4L2\n");
    return;
  }
  write_clip("clip", &plain_clip);
  ck_assert_int_eq(source_kind(name), SOURCE_CAMERA);
  source_t *source = open_source(name);
  ck_assert_str_eq(device_opened, name);
  ck_assert(!source_info(source)->is_recording);
  ck_assert_uint_eq(read_clip(source, CLIP_WIDTH), CLIP_FRAMES);
  source_close(source);
}
END_TEST

START_TEST(the_log_keeps_the_first_error_unless_the_driver_names_its_own) {
  libav_log_t log = {0};
  (void)libav_log_listen(&log);
  av_log(NULL, AV_LOG_WARNING, "odd\n");
  av_log(NULL, AV_LOG_ERROR, "no segment at %s\n", "http://127.0.0.1/1.ts?key=hunter2");
  av_log(NULL, AV_LOG_ERROR, "cuvidCreateDecoder() failed");
  ck_assert_str_eq(log.complaint, "no segment at http://127.0.0.1/1.ts?key=***");
  ck_assert(!log.gpu_failed);
  av_log(NULL, AV_LOG_ERROR, " -> CUDA_ERROR_OUT_OF_MEMORY: out of memory");
  (void)libav_log_listen(NULL);
  ck_assert_str_eq(log.complaint, "CUDA_ERROR_OUT_OF_MEMORY: out of memory");
  ck_assert(log.gpu_failed);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("video stand-ins");
  TCase *cases = scratch_case("stand-ins");
  tcase_add_test(cases, a_lookup_that_hangs_meets_the_deadline_and_its_thread_ends_later);
  tcase_add_test(cases, a_playlist_that_names_a_fifo_meets_the_deadline);
  tcase_add_loop_test(cases, a_camera_is_opened_as_one_under_any_name, 0, 2);
  tcase_add_test(cases, the_log_keeps_the_first_error_unless_the_driver_names_its_own);
  suite_add_tcase(suite, cases);
  return suite;
}
