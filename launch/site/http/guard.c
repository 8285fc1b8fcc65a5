#include "launch/site/http/guard.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *or_setting(const char *given, const char *name) {
  const char *value = given ? given : getenv(name);
  return value ? value : "";
}

static bool fits_a_header(const char *token) {
  for (const char *at = token; *at; at++)
    if ((unsigned char)*at < ' ' || *at == '\x7f')
      return false;
  return !*token || (*token != ' ' && token[strlen(token) - 1] != ' ');
}

mfab_status_t guard_prepare(guard_t *guard, const address_t *address, const char *token, const char *hosts) {
  token = or_setting(token, "MAILFAB_TOKEN");
  hosts = or_setting(hosts, "MAILFAB_HOSTS");
  *guard = (guard_t){0};
  if (!*token && !address->is_loopback)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "other machines can reach %s, so listening there needs a token: set MAILFAB_TOKEN, or "
                     "`token` in the config file",
                     address->given.host);
  if (strlen(token) > MOST_TOKEN_BYTES || !fits_a_header(token))
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "a token has at most %d bytes, no control character, and no space at either end",
                     MOST_TOKEN_BYTES);
  if (strlen(hosts) > MOST_HOSTS_BYTES)
    return mfab_fail(MFAB_ERR_LIMIT, "the list of hosts has over %d bytes", MOST_HOSTS_BYTES);
  (void)snprintf(guard->token, sizeof guard->token, "%s", token);
  (void)snprintf(guard->hosts, sizeof guard->hosts, "%s", hosts);
  memcpy(guard->listener, address->given.host, HOST_BYTES);
  if (gethostname(guard->machine, HOST_BYTES - 1) != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot read this machine's name: %s", strerror(errno));
  return MFAB_OK;
}

static bool is_listed(const char *list, const char *host) {
  for (const char *at = list + strspn(list, ", "); *at; at += strspn(at, ", ")) {
    size_t length = strcspn(at, ", :");
    if (length == strlen(host) && strncasecmp(at, host, length) == 0)
      return true;
    at += strcspn(at, ", ");
  }
  return false;
}

/* The port is not checked, since a tunnel or a container may change it. */
bool guard_knows_host(const guard_t *guard, const char *header) {
  endpoint_t asked;
  bool is_loopback = false;
  if (!endpoint_read(header, &asked) || !*asked.host)
    return false;
  if (strcasecmp(asked.host, "localhost") == 0 || strcasecmp(asked.host, guard->listener) == 0 ||
      is_listed(guard->hosts, asked.host))
    return true;
  if (host_is_numeric(asked.host, &is_loopback))
    return is_loopback || *guard->token;
  return *guard->token && strcasecmp(asked.host, guard->machine) == 0;
}

/* The token is padded with zeros, so comparing the terminator too compares the lengths. */
bool guard_knows_token(const guard_t *guard, const char *given) {
  size_t length = strlen(given);
  if (length > MOST_TOKEN_BYTES)
    return false;
  volatile unsigned char difference = 0;
  for (size_t i = 0; i <= length; i++)
    difference |= (unsigned char)(given[i] ^ guard->token[i]);
  return difference == 0;
}
