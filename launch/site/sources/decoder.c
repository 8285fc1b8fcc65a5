#include "decoder.h"

#include "secret.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LIFELINE_FD = 3, PIPE_BYTES = 1 << 20, READ_END = 0, WRITE_END = 1 };

typedef struct pipes {
  int frames[2];
  int log[2];
  int lifeline[2];
} pipes_t;

typedef struct command_line {
  const char *words[32];
  size_t count;
  char size[24];
} command_line_t;

/* These helpers return an errno, as the posix_spawn calls do. */
static int plan_descriptors(posix_spawn_file_actions_t *actions, int source_fd, const pipes_t *pipes) {
  int error = source_fd >= 0
                  ? posix_spawn_file_actions_adddup2(actions, source_fd, STDIN_FILENO)
                  : posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (!error)
    error = posix_spawn_file_actions_adddup2(actions, pipes->frames[WRITE_END], STDOUT_FILENO);
  if (!error)
    error = posix_spawn_file_actions_adddup2(actions, pipes->log[WRITE_END], STDERR_FILENO);
  if (!error)
    error = posix_spawn_file_actions_adddup2(actions, pipes->lifeline[READ_END], LIFELINE_FD);
#if __GLIBC_PREREQ(2, 34)
  /* A child that held MPI's sockets would hide this rank's death from its peers. */
  if (!error)
    error = posix_spawn_file_actions_addclosefrom_np(actions, LIFELINE_FD + 1);
#endif
  return error;
}

static void add_words(command_line_t *line, const char *const *words) {
  while (*words)
    line->words[line->count++] = *words++;
}

#define ADD_WORDS(line, ...) add_words(line, (const char *[]){__VA_ARGS__, NULL})

static void compose(command_line_t *line, const decoder_t *decoder, const source_options_t *options) {
  ADD_WORDS(line, "ffmpeg", "-nostdin", "-hide_banner", "-nostats", "-loglevel", DECODER_LOG_LEVEL);
  if (decoder->is_device)
    ADD_WORDS(line, "-f", "v4l2");
  else if (strncmp(decoder->target, "rtsp://", strlen("rtsp://")) == 0)
    ADD_WORDS(line, "-rtsp_flags", "prefer_tcp"); /* a lost datagram smears, which looks like motion */
  ADD_WORDS(line, "-i", decoder->target, "-an", "-sn", "-dn", "-fps_mode", "passthrough");
  if (options->width > 0) {
    (void)snprintf(line->size, sizeof line->size, "%ux%u", options->width, options->height);
    ADD_WORDS(line, "-s", line->size);
  }
  ADD_WORDS(line, "-pix_fmt", "yuv420p", "-f", "yuv4mpegpipe", "pipe:1");
}

/* In a process group of its own it misses Ctrl-C, which would otherwise look like the video's end. */
static int spawn_in_own_group(pid_t *pid, const char *const *arguments,
                              const posix_spawn_file_actions_t *actions) {
  posix_spawnattr_t attributes;
  int error = posix_spawnattr_init(&attributes);
  if (error)
    return error;
  error = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  if (!error)
    error = posix_spawnp(pid, arguments[0], actions, &attributes, (char *const *)arguments, environ);
  (void)posix_spawnattr_destroy(&attributes);
  return error;
}

static int spawn(decoder_t *decoder, const input_t *input, const pipes_t *pipes) {
  command_line_t line = {0};
  compose(&line, decoder, &input->options);
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error)
    return error;
  pid_t pid = 0;
  error = plan_descriptors(&actions, input->fd, pipes);
  if (!error)
    error = spawn_in_own_group(&pid, line.words, &actions);
  (void)posix_spawn_file_actions_destroy(&actions);
  decoder->pid = error ? 0 : pid;
  return error;
}

/* A child that waits for a stalled camera never notices a broken pipe. So it holds the read end of one more,
 * on which the kernel is asked to announce events by SIGKILL. The only event is that our end closes. */
static int arm_lifeline(int read_end, pid_t child) {
  bool armed = fcntl(read_end, F_SETOWN, -child) == 0 && fcntl(read_end, F_SETSIG, SIGKILL) == 0 &&
               fcntl(read_end, F_SETFL, O_ASYNC) == 0;
  return armed ? 0 : errno;
}

static void close_end(int fd) {
  if (fd >= 0)
    (void)close(fd);
}

mfab_status_t decoder_start(decoder_t *decoder, const char *prefix, const char *name, bool is_device,
                            input_t *input) {
  char *target = NULL;
  if (asprintf(&target, "%s%s", prefix, name) < 0)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory");
  pipes_t pipes = {{-1, -1}, {-1, -1}, {-1, -1}};
  bool piped = pipe2(pipes.frames, O_CLOEXEC) == 0 && pipe2(pipes.log, O_CLOEXEC) == 0 &&
               pipe2(pipes.lifeline, O_CLOEXEC) == 0;
  int error = piped ? 0 : errno;
  *decoder = (decoder_t){.lifeline = pipes.lifeline[WRITE_END], .target = target, .is_device = is_device};
  if (!error) {
    (void)fcntl(pipes.frames[READ_END], F_SETPIPE_SZ, PIPE_BYTES); /* refused, it is only slower */
    error = spawn(decoder, input, &pipes);
  }
  if (!error)
    error = arm_lifeline(pipes.lifeline[READ_END], decoder->pid);
  close_end(pipes.frames[WRITE_END]);
  close_end(pipes.log[WRITE_END]);
  close_end(pipes.lifeline[READ_END]);
  input_close(input);
  input_attach(input, pipes.frames[READ_END], pipes.log[READ_END], false);
  if (error == ENOENT || error == EACCES)
    return mfab_fail(MFAB_ERR_UNAVAILABLE,
                     "it is not Y4M, and the ffmpeg program is not on PATH; install ffmpeg");
  return error ? mfab_fail(MFAB_ERR_SYSTEM, "cannot start ffmpeg: %s", strerror(error)) : MFAB_OK;
}

/* A child that is already exiting keeps its own status. Where SIGCHLD is ignored there is none, and 0 stands.
 */
static int kill_and_reap(decoder_t *decoder) {
  int status = 0;
  (void)kill(-decoder->pid, SIGKILL);
  while (waitpid(decoder->pid, &status, 0) < 0 && errno == EINTR)
    continue;
  decoder->pid = 0;
  return status;
}

/* It may start "target: ". */
static const char *tidy_complaint(char *complaint, const char *target) {
  size_t target_length = strlen(target);
  if (strncmp(complaint, target, target_length) == 0 && strncmp(complaint + target_length, ": ", 2) == 0)
    complaint += target_length + 2;
  hide_secrets(complaint, target);
  return complaint;
}

mfab_status_t decoder_finish(decoder_t *decoder, input_t *input, decoder_end_t *end) {
  mfab_status_t status = input_finish_log(input);
  if (status < 0)
    return status;
  int ending = kill_and_reap(decoder);
  const char *complaint = tidy_complaint(input->log.complaint, decoder->target);
  *end = (decoder_end_t){.crashed = WIFSIGNALED(ending)};
  if (end->crashed)
    (void)snprintf(end->complaint, sizeof end->complaint, "ffmpeg was ended by signal %d", WTERMSIG(ending));
  else if (*complaint)
    (void)snprintf(end->complaint, sizeof end->complaint, "ffmpeg says: %.300s", complaint);
  else if (WEXITSTATUS(ending))
    (void)snprintf(end->complaint, sizeof end->complaint, "ffmpeg ended with status %d", WEXITSTATUS(ending));
  return MFAB_OK;
}

void decoder_close(decoder_t *decoder) {
  if (!decoder->target)
    return;
  if (decoder->pid)
    (void)kill_and_reap(decoder);
  close_end(decoder->lifeline);
  free(decoder->target);
  *decoder = (decoder_t){0};
}
