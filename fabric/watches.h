/* Keeps a fabric's descriptors up to date. Call with the fabric locked. */
#ifndef MFAB_FABRIC_WATCHES_H
#define MFAB_FABRIC_WATCHES_H

#include <mailfab/watch.h>

typedef struct mfab_inbox_watch {
  bool open;
  int descriptor;
  uint64_t records_shown;
  bool stop_shown;
} mfab_inbox_watch_t;

/* Call after the links have moved, or failed to. */
void mfab_fabric_update_watches(mfab_fabric_t *fabric);
/* Whether the program may be asleep on a descriptor. */
bool mfab_fabric_is_watched(const mfab_fabric_t *fabric);
mfab_status_t mfab_fabric_close_watches(mfab_fabric_t *fabric);

#endif
