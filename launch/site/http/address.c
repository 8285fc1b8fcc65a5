#include "launch/site/http/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-._"
#define IPV6_CHARACTERS DIGITS "abcdefABCDEF:."

static bool read_port(const char *text, int *port) {
  size_t digits = strspn(text, DIGITS);
  if (digits == 0 || digits > 5 || text[digits])
    return false;
  *port = (int)strtol(text, NULL, 10);
  return *port <= UINT16_MAX;
}

bool endpoint_read(const char *text, endpoint_t *endpoint) {
  bool has_brackets = *text == '[';
  const char *host = text + has_brackets;
  size_t length = strspn(host, has_brackets ? IPV6_CHARACTERS : NAME_CHARACTERS);
  *endpoint = (endpoint_t){.port = -1};
  if (length >= HOST_BYTES || (has_brackets && (host[length] != ']' || !memchr(host, ':', length))))
    return false;
  memcpy(endpoint->host, host, length);
  const char *rest = host + length + has_brackets;
  return *rest == '\0' || (*rest == ':' && read_port(rest + 1, &endpoint->port));
}

mfab_status_t address_read(const char *text, endpoint_t *endpoint) {
  *endpoint = (endpoint_t){0};
  if (!read_port(text, &endpoint->port) && (!endpoint_read(text, endpoint) || endpoint->port < 0))
    return mfab_fail(
        MFAB_ERR_ARGUMENT,
        "--listen takes PORT or HOST:PORT, such as 8420, 0.0.0.0:8420 or [::1]:8420, with a port "
        "up to 65535");
  if (!*endpoint->host || strcasecmp(endpoint->host, "localhost") == 0)
    (void)snprintf(endpoint->host, sizeof endpoint->host, "127.0.0.1");
  return MFAB_OK;
}

static bool is_loopback_4(struct in_addr address) {
  return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool host_is_numeric(const char *host, bool *is_loopback) {
  struct in_addr four;
  struct in6_addr six;
  bool is_four = inet_pton(AF_INET, host, &four) == 1;
  bool is_six = inet_pton(AF_INET6, host, &six) == 1;
  *is_loopback = (is_four && is_loopback_4(four)) || (is_six && IN6_IS_ADDR_LOOPBACK(&six));
  return is_four || is_six;
}

mfab_status_t address_resolve(const char *text, address_t *address) {
  *address = (address_t){0};
  mfab_status_t status = address_read(text, &address->given);
  if (status < 0)
    return status;
  struct addrinfo *found = NULL;
  int error = getaddrinfo(address->given.host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (error)
    return mfab_fail(MFAB_ERR_ARGUMENT, "cannot listen on %s: %s", address->given.host, gai_strerror(error));
  address->length = found->ai_addrlen;
  memcpy(&address->socket, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  address->is_loopback = address->socket.ss_family == AF_INET
                             ? is_loopback_4(((struct sockaddr_in *)&address->socket)->sin_addr)
                             : IN6_IS_ADDR_LOOPBACK(&((struct sockaddr_in6 *)&address->socket)->sin6_addr);
  return MFAB_OK;
}

static in_port_t *port_of(address_t *address) {
  return address->socket.ss_family == AF_INET ? &((struct sockaddr_in *)&address->socket)->sin_port
                                              : &((struct sockaddr_in6 *)&address->socket)->sin6_port;
}

static bool share_port(int descriptor) {
  return setsockopt(descriptor, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int)) == 0;
}

/* The sockets that share a port are numbered as they came. Once one is left, it gets every client anyway. */
static bool prefer_second(int descriptor) {
  struct sock_filter choice = BPF_STMT(BPF_RET | BPF_K, 1);
  return setsockopt(descriptor, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &(struct sock_fprog){1, &choice},
                    sizeof(struct sock_fprog)) == 0;
}

mfab_status_t address_listen(address_t *address, bool ousts, int *descriptor) {
  struct sockaddr *name = (struct sockaddr *)&address->socket;
  *port_of(address) = htons((uint16_t)address->given.port);
  int made = socket(name->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  /* A service that restarts takes its port again at once. Sharing only after the bind keeps a second job out.
   */
  if (made >= 0 && setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
      (!ousts || share_port(made)) && bind(made, name, address->length) == 0 && share_port(made) &&
      listen(made, SOMAXCONN) == 0 && (!ousts || prefer_second(made)) &&
      getsockname(made, name, &address->length) == 0) {
    address->given.port = ntohs(*port_of(address));
    *descriptor = made;
    return MFAB_OK;
  }
  mfab_fail(MFAB_ERR_ARGUMENT, "cannot listen on port %d of %s: %s", address->given.port, address->given.host,
            strerror(errno));
  if (made >= 0)
    (void)close(made); /* it was never used */
  return MFAB_ERR_ARGUMENT;
}
