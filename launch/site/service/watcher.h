/* A thread that reads a config file again once it has changed and come to rest. */
#ifndef MAILFAB_SERVICE_WATCHER_H
#define MAILFAB_SERVICE_WATCHER_H

#include <mailfab/site.h>

typedef struct watcher watcher_t;

/* Runs on the watcher's thread. `config` is NULL after an error, which is that thread's last. */
typedef void watcher_reader_t(void *context, const mfab_site_config_t *config);

/* `config` is what the file said last, and must outlive the watcher. Close it after an error too; that takes
 * NULL. */
mfab_status_t watcher_open(const mfab_site_config_t *config, watcher_reader_t *reader, void *context,
                           watcher_t **watcher);
void watcher_close(watcher_t *watcher);

/* Has the file read soon, whether or not it has changed. */
void watcher_poke(watcher_t *watcher);

#endif
