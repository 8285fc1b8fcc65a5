#include "spread.h"

#include "cores.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { MOST_PARTS = 4 };

typedef struct part {
  uint8_t *to;
  size_t unread;
  off_t position;
  pthread_t thread;
  int fd;
  int error;
  bool has_thread;
} part_t;

static void *read_part(void *context) {
  part_t *part = context;
  while (part->unread > 0) {
    ssize_t got = pread(part->fd, part->to, part->unread, part->position);
    if (got < 0 && errno == EINTR)
      continue;
    if (got <= 0) {
      part->error = got < 0 ? errno : 0;
      break;
    }
    part->to += got;
    part->position += got;
    part->unread -= (size_t)got;
  }
  return NULL;
}

static size_t count_parts(size_t bytes) {
  size_t most = count_cores();
  size_t count = 1;
  while (count < MOST_PARTS && count < most && (count + 1) * SPREAD_PART_BYTES <= bytes)
    count++;
  return count;
}

mfab_status_t spread_read(int fd, uint8_t *to, size_t bytes) {
  part_t parts[MOST_PARTS];
  size_t count = count_parts(bytes);
  off_t end = lseek(fd, (off_t)bytes, SEEK_CUR);
  if (end < 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot seek: %s", strerror(errno));
  for (size_t i = 0; i < count; i++) {
    size_t first = bytes / count * i;
    parts[i] = (part_t){.fd = fd,
                        .to = to + first,
                        .unread = i + 1 < count ? bytes / count : bytes - first,
                        .position = end - (off_t)(bytes - first)};
    parts[i].has_thread = i > 0 && pthread_create(&parts[i].thread, NULL, read_part, &parts[i]) == 0;
  }
  mfab_status_t status = MFAB_OK;
  for (part_t *part = parts; part < parts + count; part++) {
    if (part->has_thread)
      (void)pthread_join(part->thread, NULL); /* it is ours, and joinable */
    else
      (void)read_part(part);
    if (part->error)
      status = mfab_fail(MFAB_ERR_SYSTEM, "cannot read: %s", strerror(part->error));
    else if (part->unread > 0 && status == MFAB_OK)
      status = MFAB_EMPTY;
  }
  return status;
}
