/* Who is answered. The Host header is checked so that a web page cannot reach the server through a name of
 * its own that leads here. */
#ifndef MAILFAB_HTTP_GUARD_H
#define MAILFAB_HTTP_GUARD_H

#include "launch/site/http/address.h"

enum { MOST_TOKEN_BYTES = 512, MOST_HOSTS_BYTES = 2048 };

typedef struct guard {
  char token[MOST_TOKEN_BYTES + 1]; /* empty if none is needed */
  char hosts[MOST_HOSTS_BYTES + 1]; /* the user's, with commas between */
  char listener[HOST_BYTES];        /* the host in --listen */
  char machine[HOST_BYTES];
} guard_t;

/* A NULL `token` or `hosts` is read from MAILFAB_TOKEN or MAILFAB_HOSTS. Only loopback goes without a token.
 */
mfab_status_t guard_prepare(guard_t *guard, const address_t *address, const char *token, const char *hosts);

bool guard_knows_host(const guard_t *guard, const char *header);
/* Its time depends only on the length of `given`. */
bool guard_knows_token(const guard_t *guard, const char *given);

#endif
