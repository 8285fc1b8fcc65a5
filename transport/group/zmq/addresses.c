#include "transport/group/zmq/addresses.h"

#include <mailfab/link.h>

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#define BLANKS " \t\r\n"

enum { MOST_QUOTED = 80, ANY_PORT = 9 };

static bool is_host(const char *host, size_t length, bool in_brackets) {
  for (size_t i = 0; i < length; i++)
    if (!isalnum((unsigned char)host[i]) && !strchr(in_brackets ? ":.%-_" : ".-_", host[i]))
      return false;
  return length > 0 && length < MFAB_HOST_BYTES;
}

/* Returns what is wrong with the entry, or NULL. */
static const char *parse_entry(const char *entry, size_t length, mfab_address_t *address) {
  const char *colon = memrchr(entry, ':', length);
  if (!colon || entry[length - 1] == ']')
    return "it takes host:port";
  size_t digits = (size_t)(entry + length - colon - 1);
  long port = strspn(colon + 1, "0123456789") == digits && digits > 0 ? strtol(colon + 1, NULL, 10) : 0;
  if (port < 1 || port > UINT16_MAX)
    return "a port is a number from 1 to 65535";
  bool in_brackets = *entry == '[' && colon[-1] == ']';
  const char *host = entry + in_brackets;
  size_t host_length = (size_t)(colon - in_brackets - host);
  if (!is_host(host, host_length, in_brackets))
    return "a host is a name, an IPv4 address, or an IPv6 address in brackets";
  memcpy(address->host, host, host_length);
  address->port = (uint16_t)port;
  return NULL;
}

static mfab_status_t add_entry(mfab_address_t *addresses, int rank, const char *entry, size_t length) {
  while (length > 0 && strchr(BLANKS, entry[length - 1]))
    length--;
  int quoted = length < MOST_QUOTED ? (int)length : MOST_QUOTED;
  const char *fault = parse_entry(entry, length, &addresses[rank]);
  if (fault)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the list of peers has '%.*s' for rank %d; %s", quoted, entry, rank,
                     fault);
  for (int other = 0; other < rank; other++)
    if (addresses[other].port == addresses[rank].port &&
        strcasecmp(addresses[other].host, addresses[rank].host) == 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "the list of peers has '%.*s' for both rank %d and rank %d", quoted,
                       entry, other, rank);
  return MFAB_OK;
}

mfab_status_t mfab_addresses_parse(const char *list, mfab_address_t **addresses, int *count) {
  *addresses = NULL;
  *count = 1;
  for (const char *at = list; *at && *count <= MFAB_MAX_RANKS; at++)
    *count += *at == ',';
  if (*count > MFAB_MAX_RANKS)
    return mfab_fail(MFAB_ERR_LIMIT, "the list of peers has more than %d ranks", MFAB_MAX_RANKS);
  *addresses = calloc((size_t)*count, sizeof **addresses);
  mfab_status_t status = *addresses ? MFAB_OK : mfab_fail_memory("the list of peers");
  for (int rank = 0; status >= 0 && rank < *count; rank++) {
    list += strspn(list, BLANKS);
    size_t length = strcspn(list, ",");
    status = add_entry(*addresses, rank, list, length);
    list += length + 1;
  }
  return status;
}

const char *mfab_address_text(const mfab_address_t *address, char text[MFAB_ADDRESS_TEXT_BYTES]) {
  bool in_brackets = strchr(address->host, ':');
  (void)snprintf(text, MFAB_ADDRESS_TEXT_BYTES, in_brackets ? "[%s]:%u" : "%s:%u", address->host,
                 address->port);
  return text;
}

static mfab_status_t resolve_unix(const mfab_address_t *address, mfab_endpoint_t *endpoint) {
  struct sockaddr_un *local = (struct sockaddr_un *)&endpoint->socket;
  size_t length = strnlen(address->host, sizeof local->sun_path - 1);
  local->sun_family = AF_UNIX;
  memcpy(local->sun_path + 1, address->host + 1, length - 1);
  endpoint->bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
  (void)snprintf(endpoint->text, sizeof endpoint->text, "ipc://%.*s", (int)length, address->host);
  return MFAB_OK;
}

static int name_by_number(const mfab_endpoint_t *endpoint, char *host, socklen_t bytes) {
  return getnameinfo((const struct sockaddr *)&endpoint->socket, endpoint->bytes, host, bytes, NULL, 0,
                     NI_NUMERICHOST);
}

mfab_status_t mfab_address_resolve(const mfab_address_t *address, mfab_endpoint_t *endpoint) {
  *endpoint = (mfab_endpoint_t){0};
  if (*address->host == '@')
    return resolve_unix(address, endpoint);
  char port[8];
  char number[INET6_ADDRSTRLEN + 32];
  struct addrinfo *found = NULL;
  (void)snprintf(port, sizeof port, "%u", address->port);
  int cause = getaddrinfo(address->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (cause == 0) {
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *next = found->ai_next; next && chosen->ai_family != AF_INET;
         next = next->ai_next)
      chosen = next->ai_family == AF_INET ? next : chosen;
    memcpy(&endpoint->socket, chosen->ai_addr, chosen->ai_addrlen);
    endpoint->bytes = chosen->ai_addrlen;
    freeaddrinfo(found);
    cause = name_by_number(endpoint, number, sizeof number);
  }
  if (cause != 0)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "the host %s cannot be found: %s", address->host,
                     gai_strerror(cause));
  if (strcmp(number, "0.0.0.0") == 0 || strcmp(number, "::") == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s stands for every address; give the one that the other ranks call",
                     address->host);
  (void)snprintf(endpoint->text, sizeof endpoint->text, strchr(number, ':') ? "tcp://[%s]:%s" : "tcp://%s:%s",
                 number, port);
  return MFAB_OK;
}

bool mfab_endpoint_is_loopback(const mfab_endpoint_t *endpoint) {
  const struct sockaddr_in *four = (const struct sockaddr_in *)&endpoint->socket;
  const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)&endpoint->socket;
  if (endpoint->socket.ss_family == AF_INET)
    return ntohl(four->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return endpoint->socket.ss_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&six->sin6_addr);
}

bool mfab_address_towards(const char *host, mfab_address_t *own) {
  mfab_address_t goal = {.port = ANY_PORT};
  mfab_endpoint_t far;
  mfab_endpoint_t near = {.bytes = sizeof near.socket};
  (void)snprintf(goal.host, sizeof goal.host, "%s", host);
  if (*host == '@' || mfab_address_resolve(&goal, &far) < 0)
    return false;
  int probe = socket(far.socket.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0)
    return false;
  bool routed = connect(probe, (struct sockaddr *)&far.socket, far.bytes) == 0 &&
                getsockname(probe, (struct sockaddr *)&near.socket, &near.bytes) == 0;
  (void)close(probe); /* nothing was written */
  return routed && !mfab_endpoint_is_loopback(&near) &&
         name_by_number(&near, own->host, sizeof own->host) == 0;
}
