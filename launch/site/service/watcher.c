/* Changes are found by the name's stat, which follows renames and links, and works on any filesystem. inotify
 * only tells that a writer has yet to close the file, whose first half may well be valid. */
#include "launch/site/service/watcher.h"

#include "launch/first_error.h"
#include "launch/nap.h"
#include "launch/now.h"
#include "launch/site/config/config.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

enum { LOOK_AGAIN_NS = 100000000, EVENT_BYTES = 1 << 14 };
#define REST_S 0.5 /* for which a changed file must stay as it is */

struct watcher {
  const char *path;
  watcher_reader_t *reader;
  void *context;
  pthread_t thread;
  bool running;
  atomic_bool closing;
  atomic_bool poked;

  /* The thread's own. */
  int events; /* -1 if the system has no watch to spare */
  char name[NAME_MAX + 1];
  bool is_being_written;
  struct stat read;
  struct stat seen;
  double seen_at_s;
};

/* Zeros if there is no such file. */
static struct stat examine(const char *path) {
  struct stat file;
  return stat(path, &file) == 0 ? file : (struct stat){0};
}

static bool is_same(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
         a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static void follow_writers(watcher_t *watcher) {
  char bytes[EVENT_BYTES] __attribute__((aligned(__alignof__(struct inotify_event))));
  for (ssize_t count; (count = read(watcher->events, bytes, sizeof bytes)) > 0;) {
    for (const char *at = bytes; at < bytes + count;) {
      const struct inotify_event *event = (const struct inotify_event *)at;
      if (event->mask & IN_Q_OVERFLOW || (event->len > 0 && strcmp(event->name, watcher->name) == 0))
        watcher->is_being_written = event->mask & IN_MODIFY;
      at += sizeof *event + event->len;
    }
  }
}

static void look(watcher_t *watcher) {
  struct stat file = examine(watcher->path);
  follow_writers(watcher);
  if (!is_same(&file, &watcher->seen)) {
    watcher->seen = file;
    watcher->seen_at_s = now_s();
  }
  bool is_at_rest = now_s() > watcher->seen_at_s + REST_S;
  bool is_new = !is_same(&file, &watcher->read) && !watcher->is_being_written;
  if (!is_at_rest || !(atomic_exchange(&watcher->poked, false) || is_new))
    return;
  mfab_site_config_t *config = NULL;
  (void)mfab_site_read_config(watcher->path, &config); /* the reader gets its error */
  struct stat after = examine(watcher->path);
  if (is_same(&file, &after)) {
    watcher->read = file;
    watcher->reader(watcher->context, config);
  }
  mfab_site_free_config(config);
}

static void *run(void *context) {
  watcher_t *watcher = context;
  while (!watcher->closing) {
    look(watcher);
    nap_ns(LOOK_AGAIN_NS);
  }
  return NULL;
}

static void watch_folder(watcher_t *watcher) {
  char *target = realpath(watcher->path, NULL);
  char *slash = target ? strrchr(target, '/') : NULL;
  if (slash && watcher->events >= 0) {
    (void)snprintf(watcher->name, sizeof watcher->name, "%s", slash + 1);
    slash[1] = '\0';
    /* Without the watch, a file still has to come to rest. */
    (void)inotify_add_watch(watcher->events, target, IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO | IN_DELETE);
  }
  free(target);
}

mfab_status_t watcher_open(const mfab_site_config_t *config, watcher_reader_t *reader, void *context,
                           watcher_t **watcher) {
  watcher_t *made = *watcher = malloc(sizeof *made);
  if (!made)
    return out_of_host_memory();
  *made = (watcher_t){.path = config->path,
                      .reader = reader,
                      .context = context,
                      .events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
                      .read = *config_file(config),
                      .seen = *config_file(config)};
  watch_folder(made);
  int cause = pthread_create(&made->thread, NULL, run, made);
  made->running = cause == 0;
  return made->running
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_SYSTEM, "cannot start to watch %s: %s", made->path, strerror(cause));
}

void watcher_close(watcher_t *watcher) {
  if (!watcher)
    return;
  watcher->closing = true;
  if (watcher->running)
    (void)pthread_join(watcher->thread, NULL); /* the thread is ours, and joinable */
  if (watcher->events >= 0)
    (void)close(watcher->events); /* it was only read */
  free(watcher);
}

void watcher_poke(watcher_t *watcher) {
  watcher->poked = true;
}
