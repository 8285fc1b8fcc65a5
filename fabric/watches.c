/* A push over a p2p or shm link stores its records itself, and its host says so only once they are published.
 * Other records are counted once they are in the inbox. So the count of received records never runs ahead of
 * what a pop finds, and a reader that clears the descriptor before it pops misses nothing. */
#include "fabric/watches.h"
#include "fabric/fabric_state.h"
#include "local/error.h"
#include "local/focus/ftm_link.h"

#include <sys/eventfd.h>
#include <unistd.h>

void mfab_fabric_update_watches(mfab_fabric_t *fabric) {
  mfab_inbox_watch_t *watch = &fabric->inbox_watch;
  uint64_t records = fabric->mesh->traffic.records_received;
  bool stops = !watch->stop_shown && mfab_group_health(fabric->group) < 0;
  if (watch->open && (stops || records != watch->records_shown))
    (void)eventfd_write(watch->descriptor, 1); /* fails only if the user has closed it */
  if (stops)
    mfab_ftm_stop_watches(fabric->focus);
  watch->records_shown = records;
  watch->stop_shown |= stops;
}

bool mfab_fabric_is_watched(const mfab_fabric_t *fabric) {
  return fabric->inbox_watch.open || mfab_ftm_is_watched(fabric->focus);
}

static mfab_status_t open_watch(mfab_inbox_watch_t *watch) {
  watch->descriptor = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
  watch->open = watch->descriptor >= 0;
  return watch->open ? MFAB_OK : mfab_fail_system("eventfd");
}

mfab_status_t mfab_fabric_watch_inbox(mfab_fabric_t *fabric, int *descriptor) {
  if (!descriptor)
    return mfab_fail_null(__func__, "the place for the descriptor");
  mfab_status_t status = mfab_fabric_begin(fabric, NULL, __func__);
  if (status < 0)
    return status;
  if (!fabric->inbox_watch.open)
    status = open_watch(&fabric->inbox_watch);
  if (status >= 0)
    *descriptor = fabric->inbox_watch.descriptor;
  return mfab_fabric_unlock(fabric, status);
}

mfab_status_t mfab_fabric_close_watches(mfab_fabric_t *fabric) {
  mfab_inbox_watch_t *watch = &fabric->inbox_watch;
  if (!watch->open)
    return MFAB_OK;
  watch->open = false;
  return close(watch->descriptor) == 0 ? MFAB_OK : mfab_fail_system("closing the inbox's watch");
}
