/* The cameras that a service is to have: the newest good list, from its options, its file or its program. */
#ifndef MAILFAB_SITE_WISHES_H
#define MAILFAB_SITE_WISHES_H

#include "launch/site/config/source_list.h"
#include "launch/site/site_state.h"

/* Every source has a name of its own. */
typedef struct wish {
  source_list_t list;
  uint64_t *mask_stamps;
} wish_t;

/* Once the detector is open. Sets `site->wishes`. They last for all of the site's stays. Close them after an
 * error too. */
mfab_status_t wishes_open(site_t *site);
void wishes_close(site_t *site);

/* Replaces `*wish` if there is a newer one, and says whether there was. It tells of a file that was refused.
 */
bool wishes_take(site_t *site, wish_t *wish);
/* For the next stay, unless there is a newer one. Leaves `*wish` empty. */
void wishes_give_back(site_t *site, wish_t *wish);
void wish_free(wish_t *wish);

/* Has the config file read again, if there is one. */
void wishes_reload(site_t *site);

#endif
