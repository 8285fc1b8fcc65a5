#include "transport/group/zmq/probe.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

void mfab_probe_stop(mfab_probe_t *probe) {
  if (probe->running)
    (void)close(probe->socket); /* nothing was written */
  probe->running = false;
}

static mfab_probe_result_t end_with(mfab_probe_t *probe, int cause) {
  mfab_probe_stop(probe);
  return cause == 0 ? MFAB_PROBE_LISTENS : cause == ECONNREFUSED ? MFAB_PROBE_VACANT : MFAB_PROBE_UNKNOWN;
}

mfab_probe_result_t mfab_probe_start(mfab_probe_t *probe, const mfab_endpoint_t *endpoint, uint64_t now_ns) {
  const struct linger at_once = {1, 0}; /* or each probe would keep a port for a minute */
  mfab_probe_stop(probe);
  probe->started_ns = now_ns;
  probe->socket = socket(endpoint->socket.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  probe->running = probe->socket >= 0;
  if (!probe->running || setsockopt(probe->socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once) != 0)
    return end_with(probe, errno);
  if (connect(probe->socket, (const struct sockaddr *)&endpoint->socket, endpoint->bytes) == 0)
    return end_with(probe, 0);
  return errno == EINPROGRESS ? mfab_probe_check(probe) : end_with(probe, errno);
}

mfab_probe_result_t mfab_probe_check(mfab_probe_t *probe) {
  struct pollfd watch = {.fd = probe->socket, .events = POLLOUT};
  int cause = 0;
  if (!probe->running || poll(&watch, 1, 0) != 1)
    return MFAB_PROBE_UNKNOWN;
  if (getsockopt(probe->socket, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause}) != 0)
    cause = errno;
  return end_with(probe, cause);
}
