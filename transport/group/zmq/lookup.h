/* Looks a peer's name up on a thread of its own, since a name server may take longer than the deadline. */
#ifndef MFAB_TRANSPORT_ZMQ_LOOKUP_H
#define MFAB_TRANSPORT_ZMQ_LOOKUP_H

#include "transport/group/zmq/addresses.h"

typedef struct mfab_lookup mfab_lookup_t;

/* Starts one unless `*lookup` is running. True if the last has ended with an endpoint, which is then in
 * `found`.
 */
bool mfab_lookup_renew(mfab_lookup_t **lookup, const mfab_address_t *address, mfab_endpoint_t *found);
/* Does not wait. Takes NULL. */
void mfab_lookup_abandon(mfab_lookup_t *lookup);

#endif
