#include "transport/group/zmq/probe.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

/* A lifeline that outlasts its listener by this much has a live process behind a firewall. */
#define LIFELINE_CLOSES_WITHIN_NS 5000000000ULL

static void stop(mfab_probe_t *probe) {
  if (probe->running)
    (void)close(probe->socket); /* nothing was written */
  probe->running = false;
}

static void end_lifeline(mfab_probe_t *probe, mfab_lifeline_t how) {
  if (probe->lifeline == MFAB_LIFELINE_OPEN)
    (void)close(probe->lifeline_socket); /* nothing was written */
  probe->lifeline = how;
  probe->refused_ns = 0;
}

void mfab_probe_close(mfab_probe_t *probe) {
  stop(probe);
  end_lifeline(probe, MFAB_LIFELINE_NONE);
}

static void check_lifeline(mfab_probe_t *probe) {
  char greeting[64];
  ssize_t got = 1;
  while (got > 0)
    got = recv(probe->lifeline_socket, greeting, sizeof greeting, 0);
  if (probe->refused_ns == 0)
    probe->refused_ns = probe->started_ns;
  if (got == 0)
    end_lifeline(probe, MFAB_LIFELINE_CLOSED);
  else if (errno != EAGAIN || probe->started_ns - probe->refused_ns > LIFELINE_CLOSES_WITHIN_NS)
    end_lifeline(probe, MFAB_LIFELINE_BROKEN);
}

static bool end_with(mfab_probe_t *probe, int cause) {
  stop(probe);
  if (cause == ECONNREFUSED && probe->lifeline == MFAB_LIFELINE_OPEN)
    check_lifeline(probe);
  return cause == ECONNREFUSED && probe->lifeline == MFAB_LIFELINE_CLOSED;
}

bool mfab_probe_start(mfab_probe_t *probe, const mfab_endpoint_t *endpoint, uint64_t now_ns) {
  const struct linger at_once = {1, 0}; /* or each probe would keep a port for a minute */
  stop(probe);
  probe->started_ns = now_ns;
  probe->socket = socket(endpoint->socket.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  probe->running = probe->socket >= 0;
  if (!probe->running || setsockopt(probe->socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once) != 0)
    return end_with(probe, errno);
  int cause =
      connect(probe->socket, (const struct sockaddr *)&endpoint->socket, endpoint->bytes) == 0 ? 0 : errno;
  if (mfab_probe_needs_lifeline(endpoint))
    return cause == 0 || cause == EINPROGRESS ? mfab_probe_check(probe) : end_with(probe, cause);
  stop(probe);
  return cause == ECONNREFUSED;
}

/* A connection that still waits in the listener's queue would be reset by a death. ZeroMQ's greeting shows
 * that the process has taken it. */
bool mfab_probe_check(mfab_probe_t *probe) {
  struct pollfd watch = {.fd = probe->socket, .events = POLLIN};
  int cause = 0;
  if (!probe->running || poll(&watch, 1, 0) != 1)
    return false;
  if (getsockopt(probe->socket, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause}) != 0)
    cause = errno;
  if (cause != 0)
    return end_with(probe, cause);
  end_lifeline(probe, MFAB_LIFELINE_OPEN);
  probe->lifeline_socket = probe->socket;
  probe->running = false;
  return false;
}
