#include "transport/group/zmq/forks.h"

#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, mfab_fork_guard) guards = LIST_HEAD_INITIALIZER(guards);
static bool watches_forks;

static bool is_guarded(const mfab_endpoint_t *end) {
  for (const mfab_fork_guard_t *guard = LIST_FIRST(&guards); guard; guard = LIST_NEXT(guard, link))
    for (const mfab_endpoint_t *known = guard->endpoints; known < guard->endpoints + guard->count; known++)
      if (known->bytes == end->bytes && memcmp(&known->socket, &end->socket, end->bytes) == 0)
        return true;
  return false;
}

static bool belongs_to_a_group(int descriptor) {
  mfab_endpoint_t near = {.bytes = sizeof near.socket};
  mfab_endpoint_t far = near;
  return getsockname(descriptor, (struct sockaddr *)&near.socket, &near.bytes) == 0 &&
         (is_guarded(&near) ||
          (getpeername(descriptor, (struct sockaddr *)&far.socket, &far.bytes) == 0 && is_guarded(&far)));
}

static void take_lock(void) {
  pthread_mutex_lock(&lock);
}

static void release_lock(void) {
  pthread_mutex_unlock(&lock);
}

/* ZeroMQ does not tell which descriptors it has, so they are known by their addresses. The child has nobody
 * to tell of a failure. */
static void close_in_child(void) {
  DIR *open_files = LIST_EMPTY(&guards) ? NULL : opendir("/proc/self/fd");
  for (const struct dirent *entry; open_files && (entry = readdir(open_files));) {
    int descriptor = (int)strtol(entry->d_name, NULL, 10);
    if (belongs_to_a_group(descriptor))
      (void)close(descriptor);
  }
  if (open_files)
    (void)closedir(open_files);
  for (mfab_fork_guard_t *guard = LIST_FIRST(&guards); guard; guard = LIST_NEXT(guard, link))
    guard->inherited = true;
  release_lock();
}

mfab_status_t mfab_fork_guard_add(mfab_fork_guard_t *guard, const mfab_endpoint_t *endpoints, int count) {
  *guard = (mfab_fork_guard_t){.endpoints = endpoints, .count = count};
  take_lock();
  LIST_INSERT_HEAD(&guards, guard, link);
  bool is_first = !watches_forks;
  watches_forks = true;
  release_lock();
  if (is_first && pthread_atfork(take_lock, release_lock, close_in_child) != 0)
    return mfab_fail_memory("the handlers of fork");
  return MFAB_OK;
}

void mfab_fork_guard_remove(mfab_fork_guard_t *guard) {
  if (!guard->endpoints)
    return;
  take_lock();
  LIST_REMOVE(guard, link);
  release_lock();
}
