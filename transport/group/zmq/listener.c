#include "transport/group/zmq/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

static mfab_status_t fail_to_listen(const mfab_address_t *address, int rank) {
  int cause = errno;
  char text[MFAB_ADDRESS_TEXT_BYTES];
  if (*address->host == '@' && cause == EADDRINUSE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "rank %d is doubled: an open fabric has this name and rank already",
                     rank);
  mfab_address_text(address, text);
  if (cause == EADDRINUSE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "rank %d is doubled, or another program listens at its address, %s",
                     rank, text);
  if (cause == EADDRNOTAVAIL)
    return mfab_fail(MFAB_ERR_ARGUMENT, "rank %d is to listen at %s, which is no address of this host", rank,
                     text);
  return mfab_fail(MFAB_ERR_SYSTEM, "rank %d cannot listen at %s: %s", rank, text, strerror(cause));
}

mfab_status_t mfab_listener_open(mfab_address_t *address, int rank, int *listener) {
  mfab_endpoint_t own;
  mfab_status_t status = mfab_address_resolve(address, &own);
  if (status < 0)
    return status;
  struct sockaddr *place = (struct sockaddr *)&own.socket;
  int made = socket(place->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (made < 0)
    return fail_to_listen(address, rank);
  /* The last job's connections keep the port for a minute, and must not hold up the next. */
  if (setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
      bind(made, place, own.bytes) != 0 || listen(made, SOMAXCONN) != 0 ||
      getsockname(made, place, &own.bytes) != 0) {
    status = fail_to_listen(address, rank);
    (void)close(made); /* nothing was written */
    return status;
  }
  if (place->sa_family == AF_INET)
    address->port = ntohs(((struct sockaddr_in *)place)->sin_port);
  if (place->sa_family == AF_INET6)
    address->port = ntohs(((struct sockaddr_in6 *)place)->sin6_port);
  *listener = made;
  return MFAB_OK;
}
