/* Where the server listens. */
#ifndef MAILFAB_HTTP_ADDRESS_H
#define MAILFAB_HTTP_ADDRESS_H

#include <mailfab/status.h>

#include <netinet/in.h>

enum { HOST_BYTES = 256 };

typedef struct endpoint {
  char host[HOST_BYTES]; /* without its brackets; may be empty */
  int port;              /* -1 if there is none */
} endpoint_t;

typedef struct address {
  endpoint_t given;
  struct sockaddr_storage socket;
  socklen_t length;
  bool is_loopback;
} address_t;

/* Reads HOST, HOST:PORT or :PORT, with an IPv6 address in brackets. */
bool endpoint_read(const char *text, endpoint_t *endpoint);
/* Reads the value of --listen, which is PORT or HOST:PORT. The host's default is 127.0.0.1. */
mfab_status_t address_read(const char *text, endpoint_t *endpoint);
mfab_status_t address_resolve(const char *text, address_t *address);
/* Gives a socket that listens. `address` gets the port that the system chose for port 0. With `ousts`, it
 * takes the new clients of one such socket that listens there already, whose process may be stopped. */
mfab_status_t address_listen(address_t *address, bool ousts, int *descriptor);

/* Whether `host` is an IP address, and if so whether it is one of loopback. */
bool host_is_numeric(const char *host, bool *is_loopback);

#endif
