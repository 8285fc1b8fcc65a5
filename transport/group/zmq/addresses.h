/* Where ranks listen. */
#ifndef MFAB_TRANSPORT_ZMQ_ADDRESSES_H
#define MFAB_TRANSPORT_ZMQ_ADDRESSES_H

#include "local/error.h"

#include <sys/socket.h>

enum { MFAB_HOST_BYTES = 256, MFAB_ADDRESS_TEXT_BYTES = MFAB_HOST_BYTES + 16 };

/* A `host` that starts with '@' names an abstract Unix socket, which goes with its process. */
typedef struct mfab_address {
  char host[MFAB_HOST_BYTES];
  uint16_t port;
} mfab_address_t;

typedef struct mfab_endpoint {
  struct sockaddr_storage socket;
  socklen_t bytes;
  char text[128]; /* for ZeroMQ, and as its events give it */
} mfab_endpoint_t;

/* Reads "host:port,host:port,...". The caller frees `*addresses`, also after an error. */
mfab_status_t mfab_addresses_parse(const char *list, mfab_address_t **addresses, int *count);
/* Returns `text`. */
const char *mfab_address_text(const mfab_address_t *address, char text[MFAB_ADDRESS_TEXT_BYTES]);

/* A name with several addresses gives its first of IPv4, so that all hosts choose alike. */
mfab_status_t mfab_address_resolve(const mfab_address_t *address, mfab_endpoint_t *endpoint);
bool mfab_endpoint_is_loopback(const mfab_endpoint_t *endpoint);

/* Gives this host's address on its way to `host`, and sends nothing. False if it has none but loopback. */
bool mfab_address_towards(const char *host, mfab_address_t *own);

#endif
