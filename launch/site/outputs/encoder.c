#include "launch/site/outputs/encoder.h"
#include "launch/now.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HEADER_BYTES = 128, PIPE_BYTES = 1 << 20, NAP_MS = 5, TRIAL_FRAMES = 2, TRIAL_SIDE = 64 };
#define TRIAL_SECONDS 30.0
#define STILL_GAP_US 1e6 /* each frame of a still replaces the one before, so most are left out */

struct encoder {
  encoder_options_t options;
  int descriptor;
  pid_t pid; /* of ffmpeg, or 0 */
  int log;   /* what it says */
  size_t frame_bytes;
  uint8_t *pending;
  size_t length;
  size_t written;
  off_t whole; /* bytes up to the end of the last whole frame */
  double moved_us;
  size_t held; /* the length of a frame that waits in `pending`, in case it is the last */
};

static const char *extension_of(const char *path) {
  const char *dot = strrchr(basename(path), '.');
  return dot ? dot : "";
}

static bool is_y4m(const char *path) {
  return !*extension_of(path) || strcasecmp(extension_of(path), ".y4m") == 0;
}

static bool is_still(const char *path) {
  const char *extension = extension_of(path);
  return strcasecmp(extension, ".png") == 0 || strcasecmp(extension, ".jpg") == 0 ||
         strcasecmp(extension, ".jpeg") == 0;
}

/* In a process group of its own it misses Ctrl-C. It completes the file when its input ends, however that is.
 * Returns an errno. */
static int spawn(encoder_t *encoder, int input, const char *target) {
  bool still = is_still(target);
  /* clang-format off */
  const char *arguments[] = {"ffmpeg", "-nostdin", "-loglevel", "error", "-y", "-f", "yuv4mpegpipe", "-i", "pipe:0",
                             still ? "-update" : "-colorspace", still ? "1" : "smpte170m", target, NULL};
  /* clang-format on */
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  int error = posix_spawn_file_actions_init(&actions);
  if (error)
    return error;
  if (!(error = posix_spawnattr_init(&attributes))) {
    for (int to = STDIN_FILENO; !error && to <= STDERR_FILENO; to++)
      error = posix_spawn_file_actions_adddup2(&actions, to == STDIN_FILENO ? input : encoder->log, to);
#if __GLIBC_PREREQ(2, 34)
    /* A child that held MPI's sockets would hide this rank's death from its peers. */
    if (!error)
      error = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif
    if (!error && !(error = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP)))
      error =
          posix_spawnp(&encoder->pid, arguments[0], &actions, &attributes, (char *const *)arguments, environ);
    (void)posix_spawnattr_destroy(&attributes);
  }
  (void)posix_spawn_file_actions_destroy(&actions);
  encoder->pid = error ? 0 : encoder->pid;
  return error;
}

static mfab_status_t start_ffmpeg(encoder_t *encoder, const char *file) {
  char *target = NULL;
  int ends[2];
  if ((encoder->log = memfd_create("ffmpeg", MFD_CLOEXEC)) < 0 || pipe2(ends, O_CLOEXEC) != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot start ffmpeg: %s", strerror(errno));
  encoder->descriptor = ends[1];
  (void)fcntl(ends[1], F_SETPIPE_SZ, PIPE_BYTES); /* refused, it is only slower */
  int error = fcntl(ends[1], F_SETFL, O_NONBLOCK) != 0 || asprintf(&target, "file:%s", file) < 0 ? errno : 0;
  if (!error && target) {
    error = spawn(encoder, ends[0], target);
    free(target);
  }
  (void)close(ends[0]); /* it was never used here */
  if (error == ENOENT || error == EACCES)
    return mfab_fail(
        MFAB_ERR_UNAVAILABLE,
        "cannot write %s: the ffmpeg program is not on PATH; install ffmpeg, or name a .y4m file",
        encoder->options.path);
  return error ? mfab_fail(MFAB_ERR_SYSTEM, "cannot start ffmpeg: %s", strerror(error)) : MFAB_OK;
}

/* Messages name the options' path, whatever `file` is. */
static mfab_status_t open_as(const encoder_options_t *options, const char *file, encoder_t **encoder) {
  size_t frame_bytes = (size_t)options->width * options->height * 3 / 2;
  encoder_t *made = *encoder = calloc(1, sizeof *made + HEADER_BYTES + frame_bytes);
  if (!made) {
    mfab_fail(MFAB_ERR_MEMORY, "out of memory for %s", options->path);
    return MFAB_ERR_MEMORY;
  }
  *made = (encoder_t){*options, -1, 0, -1, frame_bytes, (uint8_t *)(made + 1), .moved_us = now_us()};
  made->length = (size_t)snprintf(
      (char *)made->pending, HEADER_BYTES, "YUV4MPEG2 W%u H%u F%u:%u Ip A1:1 C420jpeg XCOLORRANGE=LIMITED\n",
      options->width, options->height, options->rate_numerator, options->rate_denominator);
  if (!is_y4m(file))
    return start_ffmpeg(made, file);
  if ((made->descriptor = open(file, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, 0666)) < 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "cannot write %s: %s", file,
                     errno == ENXIO ? "nothing reads that pipe; start its reader first" : strerror(errno));
  return MFAB_OK;
}

mfab_status_t encoder_open(const encoder_options_t *options, encoder_t **encoder) {
  return open_as(options, options->path, encoder);
}

/* Where SIGCHLD is ignored there is no status, and 0 stands. Returns whether it ended by itself. */
static bool reap(encoder_t *encoder, int *ending) {
  double deadline_us = now_us() + encoder->options.timeout_s * 1e6;
  bool ended = false;
  while (!(ended = waitpid(encoder->pid, ending, WNOHANG) != 0) && now_us() < deadline_us)
    (void)poll(NULL, 0, NAP_MS); /* a signal only shortens it */
  if (!ended && kill(-encoder->pid, SIGKILL) == 0)
    while (waitpid(encoder->pid, NULL, 0) < 0 && errno == EINTR)
      continue;
  encoder->pid = 0;
  return ended;
}

/* Some versions of ffmpeg end with status 0 when the disk is full, so any complaint counts. */
static mfab_status_t end_stream(encoder_t *encoder) {
  const char *path = encoder->options.path;
  int ending = 0;
  int closed = encoder->descriptor >= 0 ? close(encoder->descriptor) : 0;
  encoder->descriptor = -1;
  if (!encoder->pid)
    return closed == 0 ? MFAB_OK : mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
  if (!reap(encoder, &ending))
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: ffmpeg did not end within %g s; raise --timeout",
                     path, encoder->options.timeout_s);
  char log[320] = "";
  const char *complaint = pread(encoder->log, log, sizeof log - 1, 0) > 0 ? log : "";
  log[strcspn(log, "\r\n")] = '\0';
  if (*complaint == '[' && strstr(complaint, "] "))
    complaint = strstr(complaint, "] ") + 2;
  if (*complaint)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: ffmpeg says: %s", path, complaint);
  if (ending != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: ffmpeg ended with %s %d", path,
                     WIFSIGNALED(ending) ? "signal" : "status",
                     WIFSIGNALED(ending) ? WTERMSIG(ending) : WEXITSTATUS(ending));
  return MFAB_OK;
}

static mfab_status_t give_up(encoder_t *encoder, int cause) {
  if (encoder->pid && end_stream(encoder) < 0)
    return MFAB_ERR_SYSTEM;
  bool cut = encoder->written == 0 || ftruncate(encoder->descriptor, encoder->whole) == 0 || cause == EPIPE;
  return mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: %s%s", encoder->options.path, strerror(cause),
                   cut ? "" : "; its last frame is cut short");
}

mfab_status_t encoder_step(encoder_t *encoder) {
  while (encoder->written < encoder->length) {
    ssize_t wrote =
        write(encoder->descriptor, encoder->pending + encoder->written, encoder->length - encoder->written);
    if (wrote < 0 && errno != EAGAIN && errno != EINTR)
      return give_up(encoder, errno);
    if (wrote <= 0 && now_us() - encoder->moved_us > encoder->options.timeout_s * 1e6)
      return mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: its reader took nothing for %g s",
                       encoder->options.path, encoder->options.timeout_s);
    if (wrote <= 0)
      return MFAB_FULL;
    encoder->written += (size_t)wrote;
    encoder->moved_us = now_us();
  }
  encoder->whole += (off_t)encoder->length;
  encoder->written = encoder->length = 0;
  return MFAB_OK;
}

void encoder_give(encoder_t *encoder, const uint8_t *frame) {
  size_t marker = (size_t)snprintf((char *)encoder->pending, HEADER_BYTES, "FRAME\n");
  memcpy(encoder->pending + marker, frame, encoder->frame_bytes);
  bool holds = is_still(encoder->options.path) && now_us() - encoder->moved_us < STILL_GAP_US;
  encoder->held = holds ? marker + encoder->frame_bytes : 0;
  encoder->length = holds ? 0 : marker + encoder->frame_bytes;
  encoder->moved_us = holds ? encoder->moved_us : now_us();
}

static mfab_status_t flush(encoder_t *encoder) {
  mfab_status_t status;
  while ((status = encoder_step(encoder)) == MFAB_FULL) /* which says so if the poll failed */
    (void)poll(&(struct pollfd){.fd = encoder->descriptor, .events = POLLOUT}, 1, NAP_MS);
  return status;
}

mfab_status_t encoder_finish(encoder_t *encoder) {
  encoder->length += encoder->held;
  encoder->moved_us = now_us();
  mfab_status_t status = flush(encoder);
  return status < 0 ? status : end_stream(encoder);
}

/* It is unfinished only after an error, which is the one to tell. */
void encoder_close(encoder_t *encoder) {
  int ending = 0;
  if (!encoder)
    return;
  if (encoder->descriptor >= 0)
    (void)close(encoder->descriptor);
  if (encoder->pid)
    (void)reap(encoder, &ending);
  if (encoder->log >= 0)
    (void)close(encoder->log);
  free(encoder);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

static mfab_status_t encode_trial(const encoder_options_t *options, const char *file) {
  static const uint8_t frame[TRIAL_SIDE * TRIAL_SIDE * 3 / 2];
  encoder_options_t trial = *options;
  encoder_t *encoder = NULL;
  trial.width = trial.height = TRIAL_SIDE;
  trial.timeout_s = TRIAL_SECONDS;
  mfab_status_t status = open_as(&trial, file, &encoder);
  for (int i = 0; i < TRIAL_FRAMES && status >= 0 && (status = flush(encoder)) >= 0; i++)
    encoder_give(encoder, frame);
  if (status >= 0)
    status = encoder_finish(encoder);
  encoder_close(encoder);
  return status;
}

mfab_status_t encoder_try(const encoder_options_t *options) {
  char folder[4096];
  char file[sizeof folder + 300];
  if (is_y4m(options->path))
    return MFAB_OK;
  const char *temporary = getenv("TMPDIR");
  (void)snprintf(folder, sizeof folder, "%s/mailfab.XXXXXX", temporary && *temporary ? temporary : "/tmp");
  if (!mkdtemp(folder))
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot try ffmpeg in %s: %s; set TMPDIR", folder, strerror(errno));
  (void)snprintf(file, sizeof file, "%s/trial%s", folder, extension_of(options->path));
  mfab_status_t status = encode_trial(options, file);
  (void)nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS); /* what stays is small, and temporary */
  return status == MFAB_ERR_SYSTEM
             ? mfab_fail(MFAB_ERR_ARGUMENT, "%s; name a .y4m, .mp4, .mkv or .png file", mfab_last_error())
             : status;
}
