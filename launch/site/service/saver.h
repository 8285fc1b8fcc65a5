/* A thread that writes state files, so that no round waits for a disk. One other thread may call. */
#ifndef MAILFAB_SERVICE_SAVER_H
#define MAILFAB_SERVICE_SAVER_H

#include "launch/site/service/state_file.h"

typedef struct saver saver_t;

/* Close it after an error too; that takes NULL. The close writes what waits. */
mfab_status_t saver_open(saver_t **saver);
void saver_close(saver_t *saver);

/* Takes over both, which come from malloc. They replace a state that still waits for that path. */
mfab_status_t saver_add(saver_t *saver, char *path, state_header_t *state);
bool saver_is_idle(saver_t *saver);
/* Returns the error of a write that has failed since the last call, once. */
mfab_status_t saver_take_error(saver_t *saver);

#endif
