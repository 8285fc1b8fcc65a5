#include "launch/site/outputs/progress.h"
#include "launch/site/outputs/words.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { LINE_BYTES = 320, USUAL_COLUMNS = 80 };
#define RATE_SECONDS 1.0
#define WAITING_SECONDS 1.5

static bool read_link(pid_t pid, const char *entry, char *text, size_t bytes) {
  char path[64];
  (void)snprintf(path, sizeof path, "/proc/%d/%s", pid, entry);
  ssize_t length = readlink(path, text, bytes - 1);
  text[length > 0 ? length : 0] = '\0';
  return length > 0;
}

/* mpirun gives each rank a pipe, and copies it to its own standard error. */
static int launchers_terminal(void) {
  char name[512];
  if (!read_link(getpid(), "fd/2", name, sizeof name) || strncmp(name, "pipe:", 5) != 0 ||
      !read_link(getppid(), "exe", name, sizeof name))
    return -1;
  const char *program = basename(name);
  if ((strncmp(program, "mpirun", 6) != 0 && strcmp(program, "orterun") != 0 &&
       strcmp(program, "prterun") != 0 && strcmp(program, "prte") != 0) ||
      !read_link(getppid(), "fd/2", name, sizeof name) ||
      (strncmp(name, "/dev/pts/", 9) != 0 && strncmp(name, "/dev/tty", 8) != 0))
    return -1;
  return open(name, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
}

void progress_open(progress_t *progress) {
  const char *kind = getenv("TERM");
  *progress = (progress_t){.terminal = -1};
  if (kind && strcmp(kind, "dumb") == 0)
    return;
  bool direct = isatty(STDERR_FILENO);
  progress->terminal =
      direct ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : launchers_terminal();
  progress->group = getpgid(direct ? 0 : getppid());
}

void progress_close(progress_t *progress) {
  progress_clear(progress);
  if (progress->terminal >= 0)
    (void)close(progress->terminal); /* nothing depends on what it showed */
  progress->terminal = -1;
}

/* The cursor is left at the start of the line, so that whatever else is printed covers it. */
static void draw(progress_t *progress, const char *line) {
  struct winsize size = {0};
  struct pollfd room = {.fd = progress->terminal, .events = POLLOUT};
  pid_t foreground = tcgetpgrp(progress->terminal);
  if ((foreground > 0 && foreground != progress->group) || poll(&room, 1, 0) != 1)
    return;
  int columns =
      ioctl(progress->terminal, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : USUAL_COLUMNS;
  if (dprintf(progress->terminal, "\r%.*s\033[K\r", columns - 1, line) > 0)
    progress->shown = *line;
}

void progress_clear(progress_t *progress) {
  if (progress->shown)
    draw(progress, "");
}

static const char *remark(const progress_t *progress, const job_t *job, double seconds, uint32_t ailing) {
  if (job->interrupted)
    return "stopping";
  if (ailing & 1U << HEALTH_DOWN)
    return "a source is down";
  if (ailing & 1U << HEALTH_STALLED)
    return "a source is stalled";
  if (ailing & 1U << HEALTH_FROZEN)
    return "a source is frozen";
  return seconds - progress->round_at > WAITING_SECONDS ? "waiting" : "";
}

void progress_show(progress_t *progress, const job_t *job, const mfab_telemetry_t *agreed, double seconds,
                   uint32_t ailing) {
  if (job->rounds_played != progress->rounds)
    progress->round_at = seconds;
  progress->rounds = job->rounds_played;
  if (seconds - progress->marks[1].seconds >= RATE_SECONDS) {
    progress->marks[0] = progress->marks[1];
    progress->marks[1] = (progress_mark_t){seconds, job->rounds_played, agreed->analysed};
  }
  const progress_mark_t *since = &progress->marks[0];
  double span = seconds - since->seconds;
  uint64_t shed = agreed->chosen - agreed->analysed - agreed->in_flight;
  bool bounded = job->options->frames > 0 && !job->options->live;
  const char *note = remark(progress, job, seconds, ailing);
  char line[LINE_BYTES];
  (void)snprintf(line, sizeof line, "%ld:%02ld  %s%sround %s%s%s (%s/s), %s tiles (%s/s)%s%s%s",
                 (long)seconds / 60, (long)seconds % 60, note, *note ? "  " : "",
                 count_words(job->rounds_played).text, bounded ? " of " : "",
                 bounded ? count_words(job->options->frames).text : "",
                 amount_words((double)(job->rounds_played - since->rounds) / span).text,
                 count_words(agreed->analysed).text,
                 amount_words((double)(agreed->analysed - since->analysed) / span).text, shed ? ", " : "",
                 shed ? count_words(shed).text : "", shed ? " shed" : "");
  draw(progress, line);
}
