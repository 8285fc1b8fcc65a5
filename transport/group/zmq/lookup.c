#include "transport/group/zmq/lookup.h"
#include "transport/group/background.h"

#include <stdlib.h>

struct mfab_lookup {
  mfab_address_t address;
  mfab_endpoint_t endpoint;
  bool found;
  int owners; /* its thread and its caller, of which the last frees it */
};

void mfab_lookup_abandon(mfab_lookup_t *lookup) {
  if (lookup && __atomic_sub_fetch(&lookup->owners, 1, __ATOMIC_ACQ_REL) == 0)
    free(lookup);
}

static void *run(void *context) {
  mfab_lookup_t *lookup = context;
  lookup->found = mfab_address_resolve(&lookup->address, &lookup->endpoint) >= 0;
  mfab_lookup_abandon(lookup);
  return NULL;
}

/* NULL if it cannot start, and the next try may do better. */
static mfab_lookup_t *start(const mfab_address_t *address) {
  pthread_t thread;
  mfab_lookup_t *lookup = malloc(sizeof *lookup);
  if (!lookup)
    return NULL;
  *lookup = (mfab_lookup_t){.address = *address, .owners = 2};
  if (mfab_background_start(&thread, run, lookup) != 0) {
    free(lookup);
    return NULL;
  }
  (void)pthread_detach(thread); /* fails only for what is no thread */
  return lookup;
}

bool mfab_lookup_renew(mfab_lookup_t **lookup, const mfab_address_t *address, mfab_endpoint_t *found) {
  mfab_lookup_t *last = *lookup;
  if (last && __atomic_load_n(&last->owners, __ATOMIC_ACQUIRE) > 1)
    return false;
  bool has_found = last && last->found;
  if (has_found)
    *found = last->endpoint;
  free(last);
  *lookup = start(address);
  return has_found;
}
