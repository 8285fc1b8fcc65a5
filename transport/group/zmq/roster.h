/* Who the ranks are and where they listen: from a name, a list of peers, or the caller's allgather. */
#ifndef MFAB_TRANSPORT_ZMQ_ROSTER_H
#define MFAB_TRANSPORT_ZMQ_ROSTER_H

#include "transport/group/zmq/addresses.h"
#include "transport/group/zmq/keys.h"

#include <mailfab/group.h>

typedef struct mfab_roster {
  int rank;
  int ranks;
  mfab_address_t *addresses;
  mfab_keys_t keys;
  int listener; /* this rank's socket, or -1 */
} mfab_roster_t;

/* Collective with an allgather. A rank that is alone gets no keys and no listener. Free it after an error
 * too.
 */
mfab_status_t mfab_roster_make(const mfab_group_options_t *given, mfab_roster_t *roster);
void mfab_roster_free(mfab_roster_t *roster);

#endif
