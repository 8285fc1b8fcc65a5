#include "launch/site/outputs/journal.h"

#include "launch/now.h"
#include "launch/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TAIL_BYTES = 1 << 14, MOST_REPEATED_BYTES = 1 << 24 };
#define RETRY_GAP_S 1.0

typedef struct tail {
  char text[TAIL_BYTES];
  size_t length; /* 0 if the file cannot be read */
} tail_t;

/* Returns the bytes that were read, which are none if the file cannot be. */
static size_t read_end(const char *path, char *text, size_t most) {
  struct stat facts;
  int descriptor = path_is_ordinary(path) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
  size_t length = 0;
  if (descriptor < 0)
    return 0;
  if (fstat(descriptor, &facts) == 0) {
    size_t wanted = (size_t)facts.st_size < most ? (size_t)facts.st_size : most;
    if (pread(descriptor, text, wanted, facts.st_size - (off_t)wanted) == (ssize_t)wanted)
      length = wanted;
  }
  (void)close(descriptor); /* it was only read */
  return length;
}

static void read_tail(const char *path, tail_t *tail) {
  tail->length = read_end(path, tail->text, sizeof tail->text);
}

/* The bytes up to the end of the last whole line. */
static size_t whole_lines(const char *text, size_t length) {
  const char *end = length > 0 ? memrchr(text, '\n', length) : NULL;
  return end ? (size_t)(end + 1 - text) : 0;
}

/* Whether this is what a kill leaves of a line, or the zeros that a power cut leaves. */
static bool is_torn(const char *text, size_t length) {
  bool quoted = false;
  int depth = 0;
  for (size_t i = 0; i < length; i++) {
    if (quoted && text[i] == '\\')
      i++;
    else if (text[i] == '"')
      quoted = !quoted;
    else if (!quoted)
      depth += (text[i] == '{') - (text[i] == '}');
  }
  return text[0] == '\0' || (text[0] == '{' && depth > 0);
}

static bool cut_end(int descriptor, size_t bytes) {
  struct stat facts;
  return fstat(descriptor, &facts) == 0 && ftruncate(descriptor, facts.st_size - (off_t)bytes) == 0;
}

/* Any other last line without its newline is somebody's, and is only ended. */
static bool mend_end(const char *path, int descriptor) {
  tail_t tail;
  read_tail(path, &tail);
  size_t whole = whole_lines(tail.text, tail.length);
  size_t rest = tail.length - whole;
  if (rest == 0 || (is_torn(tail.text + whole, rest) && rest < TAIL_BYTES && cut_end(descriptor, rest)))
    return true;
  return write(descriptor, "\n", 1) == 1;
}

/* Returns an errno, or 0. Opening /dev/stdout anew fails for a socket, so a descriptor is shared. */
static int open_file(journal_t *journal, output_t *file) {
  struct stat facts;
  int inherited = path_descriptor(file->path);
  int descriptor =
      inherited >= 0
          ? fcntl(inherited, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
          : open(file->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
  journal->retry_at_s = now_s() + RETRY_GAP_S;
  if (descriptor < 0)
    return errno;
  if (fstat(descriptor, &facts) != 0 || !mend_end(file->path, descriptor)) {
    int error = errno;
    (void)close(descriptor); /* the first error is the one to tell */
    return error;
  }
  journal->is_ordinary = S_ISREG(facts.st_mode);
  file->may_block = inherited >= 0 && !journal->is_ordinary;
  file->descriptor = descriptor;
  return 0;
}

static const char *cause_of(int error) {
  return error == ENXIO || error == EPIPE ? "nothing reads that pipe" : strerror(error);
}

mfab_status_t journal_open(journal_t *journal, output_t *file) {
  int error = open_file(journal, file);
  journal->cause = error ? cause_of(error) : NULL;
  bool may_pass = error == 0 || error == ENXIO || error == ENOSPC || error == EDQUOT;
  return may_pass ? MFAB_OK : path_fail_to_write(MFAB_ERR_ARGUMENT, file->path, journal->cause);
}

static void drop_from(journal_t *journal, output_t *file, size_t kept, const char *cause) {
  for (size_t i = kept; i < file->length; i++)
    journal->lost_lines += file->text[i] == '\n';
  journal->cause = kept < file->length ? cause : journal->cause;
  file->length = kept;
}

static void drop_first(output_t *file, size_t bytes) {
  file->length -= bytes;
  memmove(file->text, file->text + bytes, file->length);
}

/* A pipe takes PIPE_BUF bytes whole or not at all, so its reader gets whole lines even if this process dies.
 */
static size_t next_piece(const journal_t *journal, const char *text, size_t length) {
  if (journal->is_ordinary || length <= PIPE_BUF)
    return length;
  size_t whole = whole_lines(text, PIPE_BUF);
  return whole > 0 ? whole : PIPE_BUF;
}

static void close_file(output_t *file) {
  if (file->descriptor >= 0)
    (void)close(file->descriptor); /* the next open mends what a late error has left */
  file->descriptor = -1;
}

/* Returns an errno, or 0. A reader that takes no more for now is no error. */
static int write_lines(journal_t *journal, output_t *file) {
  size_t done = 0;
  int error = 0;
  while (!error && done < file->length) {
    const char *text = file->text + done;
    ssize_t wrote = output_try_write(file, text, next_piece(journal, text, file->length - done));
    if (wrote > 0)
      done += (size_t)wrote;
    else if (wrote == 0 || errno == EAGAIN)
      break;
    else if (errno != EINTR)
      error = errno;
  }
  size_t whole = whole_lines(file->text, done);
  if (error && journal->is_ordinary && done > whole && !cut_end(file->descriptor, done - whole))
    close_file(file);
  drop_first(file, done);
  return error;
}

/* Without memory, the repeats are written. */
void journal_expect_repeats(journal_t *journal, const output_t *file) {
  journal_forget_repeats(journal);
  journal->written = malloc(MOST_REPEATED_BYTES);
  journal->written_bytes = journal->written ? read_end(file->path, journal->written, MOST_REPEATED_BYTES) : 0;
}

void journal_forget_repeats(journal_t *journal) {
  free(journal->written);
  journal->written = NULL;
  journal->written_bytes = journal->repeated_bytes = 0;
}

static void drop_repeats(journal_t *journal, output_t *file) {
  size_t dropped = 0;
  while (journal->written && dropped < file->length) {
    const char *line = file->text + dropped;
    size_t bytes = (size_t)((const char *)rawmemchr(line, '\n') + 1 - line);
    const char *found = memmem(journal->written + journal->repeated_bytes,
                               journal->written_bytes - journal->repeated_bytes, line, bytes);
    if (!found) {
      journal_forget_repeats(journal);
      break;
    }
    journal->repeated_bytes = (size_t)(found - journal->written) + bytes;
    dropped += bytes;
  }
  if (dropped > 0)
    drop_first(file, dropped);
}

void journal_publish(journal_t *journal, output_t *file) {
  if (file->out_of_memory) {
    file->length = whole_lines(file->text, file->length);
    file->out_of_memory = false;
    journal->lost_lines++; /* at least */
  }
  drop_repeats(journal, file);
  if (file->length == 0)
    return;
  int error = file->descriptor < 0 && now_s() >= journal->retry_at_s ? open_file(journal, file) : 0;
  if (file->descriptor < 0) {
    drop_from(journal, file, 0, error ? cause_of(error) : journal->cause);
    return;
  }
  error = write_lines(journal, file);
  if (error) {
    drop_from(journal, file, 0, cause_of(error));
    if (!journal->is_ordinary)
      close_file(file);
  } else if (file->length > JOURNAL_BACKLOG_BYTES) {
    drop_from(journal, file, whole_lines(file->text, JOURNAL_BACKLOG_BYTES), "its reader is too slow");
  } else if (file->length == 0) {
    journal->cause = NULL;
  }
}

/* A pipe is not rotated, and closing it would tell its reader that the lines have ended. */
void journal_reopen(journal_t *journal, output_t *file) {
  journal_publish(journal, file);
  if (file->descriptor >= 0 && !journal->is_ordinary)
    return;
  close_file(file);
  int error = open_file(journal, file);
  journal->cause = error ? cause_of(error) : journal->cause;
}

void journal_skip_written(output_t *file) {
  static const char time_key[] = ",\"time\"";
  tail_t tail;
  read_tail(file->path, &tail);
  if (tail.length == 0 || file->length == 0)
    return;
  size_t start = whole_lines(tail.text, tail.length - 1);
  const char *line = tail.text + start;
  const char *end = memmem(line, tail.length - start, time_key, strlen(time_key));
  const char *found = end ? memmem(file->text, file->length, line, (size_t)(end - line)) : NULL;
  if (found)
    drop_first(file, (size_t)((const char *)rawmemchr(found, '\n') + 1 - file->text));
}

void journal_finish(journal_t *journal, output_t *file) {
  journal_publish(journal, file);
  drop_from(journal, file, 0, "its reader is too slow");
  close_file(file);
  journal_forget_repeats(journal);
}
