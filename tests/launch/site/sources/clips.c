#include "clips.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_PITCH = 64, GAP = 0xa5, CHILD_LIMIT_S = 30 };

const clip_t plain_clip = {"F30000:1001 C420jpeg", "FRAME", 8, (size_t)2 * 19 * 151};

static char scratch[PATH_MAX];
static int descriptors_before;

static int count_descriptors(void) {
  int count = 0;
  for (int fd = 0; fd < 256; fd++)
    count += fcntl(fd, F_GETFD) >= 0;
  return count;
}

static void enter_scratch(void) {
  const char *base = getenv("TMPDIR");
  (void)snprintf(scratch, sizeof scratch, "%s/mailfab-video-XXXXXX", base ? base : "/tmp");
  ck_assert(mkdtemp(scratch) && chdir(scratch) == 0);
  descriptors_before = count_descriptors();
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk) {
  (void)file;
  (void)kind;
  (void)walk;
  return remove(path);
}

static void leave_scratch(void) {
  ck_assert(chdir("/") == 0 && nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
  ck_assert_int_eq(count_descriptors(), descriptors_before);
  ck_assert_msg(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD, "a child remains");
}

TCase *scratch_case(const char *name) {
  TCase *cases = tcase_create(name);
  tcase_add_checked_fixture(cases, enter_scratch, leave_scratch);
  return cases;
}

void write_file(const char *path, const void *bytes, size_t count) {
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0700);
  ck_assert(fd >= 0 && write(fd, bytes, count) == (ssize_t)count && close(fd) == 0);
}

static uint8_t clip_luma(size_t frame, size_t pixel) {
  return (uint8_t)(frame * 53 + pixel * 7 + pixel / CLIP_WIDTH);
}

size_t write_clip(const char *path, const clip_t *clip) {
  static char bytes[1 << 19];
  size_t size = (size_t)sprintf(bytes, "YUV4MPEG2 W%d H%d %s\n", CLIP_WIDTH, CLIP_HEIGHT, clip->parameters);
  for (size_t frame = 0; frame < CLIP_FRAMES; frame++) {
    size += (size_t)sprintf(bytes + size, "%s\n", clip->frame_line);
    for (size_t at = 0; at < (size_t)CLIP_WIDTH * CLIP_HEIGHT + clip->other_samples; at++) {
      uint32_t sample = ((clip_luma(frame, at) + 1U) << (clip->depth - 8)) - 1;
      bytes[size++] = (char)sample;
      if (clip->depth > 8)
        bytes[size++] = (char)(sample >> 8);
    }
  }
  write_file(path, bytes, size);
  return size;
}

source_t *open_source(const char *name) {
  source_t *source = NULL;
  assert_ok(source_open(name, NULL, &source));
  return source;
}

uint32_t read_clip(source_t *source, size_t pitch) {
  static uint8_t luma[MOST_PITCH * CLIP_HEIGHT];
  ck_assert(source_info(source)->width == CLIP_WIDTH && source_info(source)->height == CLIP_HEIGHT);
  memset(luma, GAP, sizeof luma);
  uint32_t frames = 0;
  mfab_status_t status = MFAB_OK;
  for (; (status = source_read(source, &(source_frame_t){.luma = luma, .luma_pitch = pitch})) == MFAB_OK;
       frames++) {
    size_t wrong = 0;
    for (size_t at = 0; at < pitch * CLIP_HEIGHT; at++) {
      size_t x = at % pitch;
      wrong += luma[at] != (x < CLIP_WIDTH ? clip_luma(frames, at / pitch * CLIP_WIDTH + x) : GAP);
    }
    ck_assert_uint_eq(wrong, 0);
  }
  assert_status(status, MFAB_EMPTY);
  assert_status(source_read(source, &(source_frame_t){.luma = luma, .luma_pitch = pitch}), MFAB_EMPTY);
  return frames;
}

pid_t feed_fifo(const char *fifo, const char *path, size_t step) {
  ck_assert_int_eq(mkfifo(fifo, 0600), 0);
  pid_t child = fork();
  ck_assert_int_ge(child, 0);
  if (child > 0)
    return child;
  alarm(CHILD_LIMIT_S);
  int from = open(path, O_RDONLY);
  int to = open(fifo, O_WRONLY);
  if (from < 0 || to < 0)
    _exit(1);
  char bytes[PIPE_BUF];
  for (ssize_t got = 0; (got = read(from, bytes, step)) > 0;)
    if (write(to, bytes, (size_t)got) != got)
      _exit(1);
  _exit(0);
}

void await_child(pid_t child) {
  int status = -1;
  ck_assert_int_eq(waitpid(child, &status, 0), child);
  ck_assert_int_eq(status, 0);
}
