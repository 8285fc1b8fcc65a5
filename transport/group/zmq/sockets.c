#include "transport/group/zmq/sockets.h"

#include <string.h>
#include <unistd.h>

#define MONITOR "inproc://calls"
#define DOORMAN "inproc://zeromq.zap.01"

enum { FIRST_RETRY_MS = 10, LONGEST_RETRY_MS = 100, ASKS_PER_CALL = 64 };
/* The parts of a request, by ZeroMQ's RFC 27. */
enum { ZAP_VERSION, ZAP_ID, ZAP_KEY = 6, ZAP_PARTS };

typedef struct option {
  int name;
  const void *value;
  size_t bytes;
} option_t;

#define NUMBER(name, value) ((option_t){name, &(int){value}, sizeof(int)})
#define KEY(name, key) ((option_t){name, key, MFAB_KEY_BYTES})

static mfab_status_t set(void *socket, option_t option) {
  return MFAB_ZMQ(zmq_setsockopt, socket, option.name, option.value, option.bytes);
}

/* The layers above bound what is in flight, so ZeroMQ's queues get no limit, at which it would drop. */
static mfab_status_t make_socket(mfab_sockets_t *sockets, int type, const option_t *options, size_t count,
                                 void **socket) {
  const option_t shared[] = {NUMBER(ZMQ_LINGER, 0), NUMBER(ZMQ_SNDHWM, 0), NUMBER(ZMQ_RCVHWM, 0)};
  *socket = mfab_zmq.zmq_socket(sockets->context, type);
  mfab_status_t status = *socket ? MFAB_OK : mfab_zmq_fail("zmq_socket");
  for (size_t i = 0; status >= 0 && i < sizeof shared / sizeof *shared; i++)
    status = set(*socket, shared[i]);
  for (size_t i = 0; status >= 0 && i < count; i++)
    status = set(*socket, options[i]);
  return status;
}

static mfab_status_t open_listener(mfab_sockets_t *sockets, const mfab_keys_t *keys,
                                   const mfab_endpoint_t *own, int *listener) {
  const option_t options[] = {NUMBER(ZMQ_ROUTER_MANDATORY, 1),
                              NUMBER(ZMQ_IPV6, own->socket.ss_family == AF_INET6),
                              NUMBER(ZMQ_USE_FD, *listener),
                              NUMBER(ZMQ_CURVE_SERVER, 1),
                              KEY(ZMQ_CURVE_SECRETKEY, keys->listener.secret),
                              {ZMQ_MAXMSGSIZE, &(int64_t){MFAB_MOST_GREETING_BYTES}, sizeof(int64_t)}};
  mfab_status_t status = make_socket(sockets, ZMQ_REP, NULL, 0, &sockets->doorman);
  if (status >= 0)
    status = MFAB_ZMQ(zmq_bind, sockets->doorman, DOORMAN);
  if (status >= 0)
    status = make_socket(sockets, ZMQ_ROUTER, options, sizeof options / sizeof *options, &sockets->listener);
  /* An abstract socket has no permissions, and ZeroMQ aborts once its connections have taken every file. */
  if (status >= 0 && own->socket.ss_family == AF_UNIX)
    status = set(sockets->listener, (option_t){ZMQ_IPC_FILTER_UID, &(uid_t){geteuid()}, sizeof(uid_t)});
  if (status >= 0)
    status = MFAB_ZMQ(zmq_bind, sockets->listener, own->text);
  if (status >= 0)
    *listener = -1;
  return status;
}

static mfab_status_t open_caller(mfab_sockets_t *sockets, const mfab_keys_t *keys,
                                 int64_t most_message_bytes) {
  const option_t options[] = {NUMBER(ZMQ_ROUTER_MANDATORY, 1),
                              NUMBER(ZMQ_LINGER, MFAB_LINGER_MS),
                              NUMBER(ZMQ_RECONNECT_IVL, FIRST_RETRY_MS),
                              NUMBER(ZMQ_RECONNECT_IVL_MAX, LONGEST_RETRY_MS),
                              KEY(ZMQ_CURVE_SERVERKEY, keys->listener.public),
                              KEY(ZMQ_CURVE_PUBLICKEY, keys->caller.public),
                              KEY(ZMQ_CURVE_SECRETKEY, keys->caller.secret),
                              {ZMQ_MAXMSGSIZE, &most_message_bytes, sizeof most_message_bytes}};
  mfab_status_t status =
      make_socket(sockets, ZMQ_ROUTER, options, sizeof options / sizeof *options, &sockets->caller);
  if (status >= 0)
    status = make_socket(sockets, ZMQ_PAIR, NULL, 0, &sockets->monitor);
  if (status >= 0)
    status = MFAB_ZMQ(zmq_socket_monitor, sockets->caller, MONITOR,
                      ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED);
  return status < 0 ? status : MFAB_ZMQ(zmq_connect, sockets->monitor, MONITOR);
}

mfab_status_t mfab_sockets_open(mfab_sockets_t *sockets, const mfab_keys_t *keys, const mfab_endpoint_t *own,
                                int *listener, int64_t most_message_bytes) {
  *sockets = (mfab_sockets_t){.context = mfab_zmq.zmq_ctx_new()};
  if (!sockets->context)
    return mfab_zmq_fail("zmq_ctx_new");
  memcpy(sockets->caller_key, keys->caller.public, MFAB_KEY_BYTES);
  mfab_status_t status = open_listener(sockets, keys, own, listener);
  return status < 0 ? status : open_caller(sockets, keys, most_message_bytes);
}

mfab_status_t mfab_sockets_close(mfab_sockets_t *sockets, int linger_ms) {
  mfab_status_t status = MFAB_OK;
  if (sockets->monitor) /* or ZeroMQ's thread would wait for ever to give it an event */
    status = mfab_first_error(status, MFAB_ZMQ(zmq_socket_monitor, sockets->caller, NULL, 0));
  void *const all[] = {sockets->caller, sockets->monitor, sockets->listener, sockets->doorman};
  for (size_t i = 0; i < sizeof all / sizeof *all; i++)
    if (all[i]) {
      status = mfab_first_error(status, set(all[i], NUMBER(ZMQ_LINGER, linger_ms)));
      status = mfab_first_error(status, MFAB_ZMQ(zmq_close, all[i]));
    }
  if (sockets->context && TEMP_FAILURE_RETRY(mfab_zmq.zmq_ctx_term(sockets->context)) < 0)
    status = mfab_zmq_fail("zmq_ctx_term");
  *sockets = (mfab_sockets_t){0};
  return status;
}

mfab_status_t mfab_sockets_call(mfab_sockets_t *sockets, const mfab_endpoint_t *peer,
                                const mfab_route_t *route) {
  mfab_status_t status = set(sockets->caller, NUMBER(ZMQ_IPV6, peer->socket.ss_family == AF_INET6));
  if (status >= 0)
    status = set(sockets->caller, (option_t){ZMQ_CONNECT_ROUTING_ID, route->bytes, route->length});
  if (status >= 0 && TEMP_FAILURE_RETRY(mfab_zmq.zmq_connect(sockets->caller, peer->text)) < 0)
    return mfab_zmq_fail("zmq_connect");
  return status;
}

mfab_status_t mfab_sockets_hang_up(mfab_sockets_t *sockets, const mfab_endpoint_t *peer) {
  bool done =
      TEMP_FAILURE_RETRY(mfab_zmq.zmq_disconnect(sockets->caller, peer->text)) == 0 || errno == ENOENT;
  return done ? MFAB_OK : mfab_zmq_fail("zmq_disconnect");
}

static void release_parts(zmq_msg_t *parts, int count) {
  for (int i = 0; i < count; i++)
    (void)mfab_zmq.zmq_msg_close(&parts[i]); /* fails only for what is no message */
}

/* Takes a whole message, which comes at once. The last of `parts` takes all that are left, and `*count` is
 * how many there were. After MFAB_OK, release all `most` of them. */
static mfab_status_t receive_parts(void *socket, zmq_msg_t *parts, int most, size_t *count) {
  for (int i = 0; i < most; i++)
    (void)mfab_zmq.zmq_msg_init(&parts[i]); /* cannot fail */
  *count = 0;
  for (zmq_msg_t *part = parts;; part += part < parts + most - 1) {
    if (TEMP_FAILURE_RETRY(mfab_zmq.zmq_msg_recv(part, socket, ZMQ_DONTWAIT)) < 0) {
      mfab_status_t status = errno == EAGAIN ? MFAB_EMPTY : mfab_zmq_fail("zmq_msg_recv");
      release_parts(parts, most);
      return status;
    }
    ++*count;
    if (!mfab_zmq.zmq_msg_more(part))
      return MFAB_OK;
  }
}

static bool part_is(zmq_msg_t *part, const void *bytes, size_t length) {
  return mfab_zmq.zmq_msg_size(part) == length && memcmp(mfab_zmq.zmq_msg_data(part), bytes, length) == 0;
}

static mfab_status_t send_part(void *socket, const void *bytes, size_t length, int flags) {
  if (TEMP_FAILURE_RETRY(mfab_zmq.zmq_send(socket, bytes, length, flags | ZMQ_DONTWAIT)) >= 0)
    return MFAB_OK;
  /* No queue is ever full, so EAGAIN too means a connection that is closing. */
  return errno == EHOSTUNREACH || errno == EAGAIN ? MFAB_EMPTY : mfab_zmq_fail("zmq_send");
}

mfab_status_t mfab_sockets_next_event(mfab_sockets_t *sockets, const mfab_endpoint_t *peers, int count,
                                      mfab_call_event_t *event) {
  for (;;) {
    zmq_msg_t parts[2]; /* the event, which starts with its kind, and its endpoint */
    size_t part_count = 0;
    mfab_status_t status = receive_parts(sockets->monitor, parts, 2, &part_count);
    if (status != MFAB_OK)
      return status;
    uint16_t kind = 0;
    memcpy(&kind, mfab_zmq.zmq_msg_data(&parts[0]), sizeof kind);
    int peer = 0;
    while (peer < count && !part_is(&parts[1], peers[peer].text, strlen(peers[peer].text)))
      peer++;
    release_parts(parts, 2);
    *event = (mfab_call_event_t){peer, kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED};
    if (peer < count)
      return MFAB_OK;
  }
}

static mfab_status_t answer(mfab_sockets_t *sockets, zmq_msg_t *request) {
  const char *code = part_is(&request[ZAP_KEY], sockets->caller_key, MFAB_KEY_BYTES) ? "200" : "400";
  const char *const rest[] = {code, "", "", ""};
  enum { REST = sizeof rest / sizeof *rest };
  mfab_status_t status = MFAB_OK;
  for (int i = ZAP_VERSION; status >= 0 && i <= ZAP_ID; i++)
    status = send_part(sockets->doorman, mfab_zmq.zmq_msg_data(&request[i]),
                       mfab_zmq.zmq_msg_size(&request[i]), ZMQ_SNDMORE);
  for (int i = 0; status >= 0 && i < REST; i++)
    status = send_part(sockets->doorman, rest[i], strlen(rest[i]), i < REST - 1 ? ZMQ_SNDMORE : 0);
  return status;
}

mfab_status_t mfab_sockets_check_keys(mfab_sockets_t *sockets) {
  mfab_status_t status = MFAB_OK;
  for (int asked = 0; status == MFAB_OK && asked < ASKS_PER_CALL; asked++) {
    zmq_msg_t request[ZAP_PARTS];
    size_t count = 0;
    status = receive_parts(sockets->doorman, request, ZAP_PARTS, &count);
    if (status != MFAB_OK)
      break;
    status = answer(sockets, request);
    release_parts(request, ZAP_PARTS);
  }
  return status < 0 ? status : MFAB_OK;
}

mfab_status_t mfab_frame_send(void *socket, const mfab_route_t *route, uint8_t type, const void *body,
                              size_t bytes) {
  zmq_msg_t message;
  if (mfab_zmq.zmq_msg_init_size(&message, 1 + bytes) < 0)
    return mfab_fail_memory("a message");
  unsigned char *data = mfab_zmq.zmq_msg_data(&message);
  *data = type;
  if (bytes > 0)
    memcpy(data + 1, body, bytes);
  mfab_status_t status = send_part(socket, route->bytes, route->length, ZMQ_SNDMORE);
  if (status == MFAB_OK && TEMP_FAILURE_RETRY(mfab_zmq.zmq_msg_send(&message, socket, ZMQ_DONTWAIT)) < 0)
    status = mfab_zmq_fail("zmq_msg_send");
  release_parts(&message, 1);
  return status;
}

mfab_status_t mfab_frame_receive(void *socket, mfab_frame_in_t *frame) {
  zmq_msg_t parts[2];
  size_t count = 0;
  mfab_status_t status = receive_parts(socket, parts, 2, &count);
  if (status != MFAB_OK)
    return status;
  *frame = (mfab_frame_in_t){0};
  size_t route_length = mfab_zmq.zmq_msg_size(&parts[0]);
  if (route_length <= sizeof frame->route.bytes) {
    memcpy(frame->route.bytes, mfab_zmq.zmq_msg_data(&parts[0]), route_length);
    frame->route.length = (uint8_t)route_length;
  }
  (void)mfab_zmq.zmq_msg_init(&frame->message);            /* cannot fail */
  (void)mfab_zmq.zmq_msg_move(&frame->message, &parts[1]); /* fails only for what is no message */
  release_parts(parts, 2);
  size_t bytes = mfab_zmq.zmq_msg_size(&frame->message);
  const unsigned char *data = mfab_zmq.zmq_msg_data(&frame->message);
  if (count == 2 && bytes > 0 && frame->route.length > 0) {
    frame->type = *data;
    frame->body = data + 1;
    frame->bytes = bytes - 1;
  }
  return MFAB_OK;
}

void mfab_frame_release(mfab_frame_in_t *frame) {
  release_parts(&frame->message, 1);
}
