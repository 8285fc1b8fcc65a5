/* Checks each request, and answers it. A request that must wait has its connection suspended. */
#include "launch/now.h"
#include "launch/site/http/server_state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_HEADER_BYTES = 8192, MOST_STREAMS = 256, BLOCK_BYTES = 16 << 10 };
#define MOST_WAIT_S 5.0
#define HEARTBEAT_S 5.0 /* a client that has gone shows only when it is written to */
#define PLAIN_TEXT "text/plain; charset=utf-8"

/* Destroys the response if the header cannot be added. Takes NULL too. */
static struct MHD_Response *with_header(struct MHD_Response *response, const char *name, const char *value) {
  if (!response || MHD_add_response_header(response, name, value) == MHD_YES)
    return response;
  MHD_destroy_response(response);
  return NULL;
}

static struct MHD_Response *with_usual_headers(struct MHD_Response *response, const char *type) {
  static const char *const headers[][2] = {
      {"Cache-Control", "no-store"},
      {"X-Content-Type-Options", "nosniff"},
      {"Cross-Origin-Resource-Policy", "same-origin"},
      {"Content-Security-Policy",
       "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; "
       "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"}};
  for (size_t i = 0; i < sizeof headers / sizeof *headers; i++)
    response = with_header(response, headers[i][0], headers[i][1]);
  return with_header(response, "Content-Type", type);
}

struct MHD_Response *response_of(const char *type, const char *text, size_t length) {
  return with_usual_headers(MHD_create_response_from_buffer(length, (void *)text, MHD_RESPMEM_MUST_COPY),
                            type);
}

/* Without a response, the connection is closed. */
static enum MHD_Result send_once(struct MHD_Connection *connection, unsigned status,
                                 struct MHD_Response *response) {
  if (!response)
    return MHD_NO;
  enum MHD_Result result = MHD_queue_response(connection, status, response);
  MHD_destroy_response(response);
  return result;
}

/* No refusal quotes the request. */
static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status, const char *text) {
  struct MHD_Response *response = response_of(PLAIN_TEXT, text, strlen(text));
  if (status == MHD_HTTP_UNAUTHORIZED)
    response = with_header(response, "WWW-Authenticate", "Basic realm=\"mailfab\", charset=\"UTF-8\"");
  if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
    response = with_header(response, "Allow", "GET, HEAD");
  return send_once(connection, status, response);
}

static const char *header_of(struct MHD_Connection *connection, const char *name) {
  return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* A browser asks its user for a name and a password, and then sends them with every request. */
static bool has_token(const guard_t *guard, struct MHD_Connection *connection) {
  static const char scheme[] = "Bearer ";
  const char *given = header_of(connection, "Authorization");
  if (given && strncasecmp(given, scheme, strlen(scheme)) == 0)
    return guard_knows_token(guard, given + strlen(scheme));
  char *password = NULL;
  char *user = MHD_basic_auth_get_username_password(connection, &password);
  bool is_known = user && password && guard_knows_token(guard, password);
  MHD_free(user);
  MHD_free(password);
  return is_known;
}

/* Returns the status of the refusal, or 0. */
static unsigned object_to(const guard_t *guard, struct MHD_Connection *connection, const char *method,
                          const char *version, const char **why) {
  const union MHD_ConnectionInfo *info =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
  const char *host = header_of(connection, "Host");
  const char *length = header_of(connection, "Content-Length");
  const struct {
    bool applies;
    unsigned status;
    const char *why;
  } checks[] = {
      {!info || info->header_size > MOST_HEADER_BYTES, 431, "A request has at most 8,192 bytes.\n"},
      {!host && strcmp(version, MHD_HTTP_VERSION_1_0) != 0, 400, "The request has no Host header.\n"},
      {host && !guard_knows_host(guard, host), 403,
       "This server does not go by that name. Add it to MAILFAB_HOSTS, or to `hosts` in the config file.\n"},
      {*guard->token && !has_token(guard, connection), 401,
       "Give the token as a bearer token, or as the password of any user.\n"},
      {strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0, 405, "This server only reads.\n"},
      {(length && strcmp(length, "0") != 0) || header_of(connection, "Transfer-Encoding"), 413,
       "A request has no body.\n"}};
  for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
    *why = checks[i].why;
    if (checks[i].applies)
      return checks[i].status;
  }
  return 0;
}

static void sleep_for(request_t *request, double seconds) {
  request->wake_at_s = now_s() + seconds;
  LIST_INSERT_HEAD(&request->server->sleepers, request, sleepers);
  MHD_suspend_connection(request->connection);
}

static void want(const request_t *request) {
  http_server_t *server = request->server;
  if (atomic_fetch_or(&server->wanted, 1U << request->page) == 0 && server->options.on_wanted)
    server->options.on_wanted(server->options.context);
}

static enum MHD_Result answer_on_demand(request_t *request) {
  const page_state_t *page = &request->server->pages[request->page];
  bool has_waited = request->wake_at_s > 0;
  if (page->response && (has_waited ? page->answers != request->seen : now_s() < page->fresh_until_s))
    return MHD_queue_response(request->connection, MHD_HTTP_OK, page->response);
  if (has_waited || request->server->closing)
    return refuse(request->connection, MHD_HTTP_SERVICE_UNAVAILABLE, "The job does not answer.\n");
  request->seen = page->answers;
  want(request);
  sleep_for(request, MOST_WAIT_S);
  return MHD_YES;
}

/* Copies what fits of the head and the post, and drops them once they have gone. */
static size_t copy_out(request_t *request, char *to, size_t room) {
  size_t head = strlen(request->head);
  size_t all = head + (request->post ? request->post->length : 0);
  bool in_head = request->sent < head || !request->post;
  size_t count = (in_head ? head : all) - request->sent;
  count = count < room ? count : room;
  memcpy(to, in_head ? request->head + request->sent : request->post->text + (request->sent - head), count);
  request->sent += count;
  if (request->sent == all) {
    post_release(request->post);
    request->post = NULL;
    request->sent = 0;
    *request->head = '\0';
  }
  return count;
}

static bool take_next(request_t *request) {
  post_t *post = board_hold_next(&request->server->pages[request->page].board, request->seen);
  if (!post || post->serial > request->until) {
    post_release(post);
    return false;
  }
  request->post = post;
  request->seen = post->serial;
  if (request->is_stream)
    (void)snprintf(request->head, sizeof request->head, "id: %" PRIu64 "\n", post->serial);
  return true;
}

static ssize_t read_posts(void *context, uint64_t position, char *to, size_t room) {
  (void)position;
  request_t *request = context;
  size_t count = 0;
  while (count < room && (request->post || *request->head || take_next(request)))
    count += copy_out(request, to + count, room - count);
  if (count == 0 && (!request->is_stream || request->server->closing))
    return MHD_CONTENT_READER_END_OF_STREAM;
  if (count == 0 && request->wake_at_s > 0 && now_s() >= request->wake_at_s) {
    (void)snprintf(request->head, sizeof request->head, ":\n\n");
    count = copy_out(request, to, room);
  }
  request->wake_at_s = 0;
  if (count == 0) {
    request->seen = request->server->pages[request->page].board.serial;
    sleep_for(request, HEARTBEAT_S);
  }
  return (ssize_t)count;
}

/* libmicrohttpd 0.9.75 would send a last chunk even for HEAD, which the client reads as its next answer. */
static struct MHD_Response *response_of_posts(request_t *request) {
  const char *type = request->server->options.pages[request->page].type;
  if (request->is_head)
    return response_of(type, "", 0);
  return with_usual_headers(
      MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_posts, request, NULL), type);
}

static uint64_t number_in(const char *text, uint64_t most, uint64_t otherwise) {
  char *end = NULL;
  uint64_t number = text ? strtoull(text, &end, 10) : 0;
  return text && end != text && !*end && number <= most ? number : otherwise;
}

static enum MHD_Result answer_with_events(request_t *request) {
  http_server_t *server = request->server;
  uint64_t latest = server->pages[request->page].board.serial;
  if (server->streams == MOST_STREAMS)
    return refuse(request->connection, MHD_HTTP_SERVICE_UNAVAILABLE, "256 streams are open already.\n");
  server->streams++;
  request->is_stream = true;
  request->seen = number_in(header_of(request->connection, "Last-Event-ID"), latest, latest);
  request->until = UINT64_MAX;
  (void)snprintf(request->head, sizeof request->head, "retry: 1000\n\n");
  return send_once(request->connection, MHD_HTTP_OK,
                   with_header(response_of_posts(request), "X-Accel-Buffering", "no"));
}

static uint64_t argument(const request_t *request, const char *name, uint64_t most) {
  return number_in(MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name), most, 0);
}

static enum MHD_Result answer_poll(request_t *request) {
  http_server_t *server = request->server;
  http_view_t view = {(uint16_t)argument(request, "first", UINT16_MAX),
                      (uint16_t)argument(request, "last", UINT16_MAX),
                      (uint16_t)argument(request, "side", UINT16_MAX), true};
  uint32_t mixed = ((uint32_t)view.first << 20 ^ (uint32_t)view.last << 10 ^ view.side) * 0x9e3779b1U;
  if (view.side > 0)
    atomic_store(&server->views[(mixed >> 24) % HTTP_VIEWS], view);
  want(request);
  request->until = server->pages[request->page].board.serial;
  request->seen = argument(request, "after", request->until);
  char serial[24];
  (void)snprintf(serial, sizeof serial, "%" PRIu64, request->until);
  return send_once(request->connection, MHD_HTTP_OK,
                   with_header(response_of_posts(request), "Serial", serial));
}

static enum MHD_Result answer_page(request_t *request) {
  const http_server_t *server = request->server;
  if (request->page == server->options.page_count)
    return refuse(request->connection, MHD_HTTP_NOT_FOUND, "There is no such page.\n");
  http_page_kind_t kind = server->options.pages[request->page].kind;
  if (kind == HTTP_ON_DEMAND)
    return answer_on_demand(request);
  if (kind == HTTP_EVENTS)
    return answer_with_events(request);
  if (kind == HTTP_POLLED)
    return answer_poll(request);
  return MHD_queue_response(request->connection, kind == HTTP_FIXED ? MHD_HTTP_OK : MHD_HTTP_NOT_IMPLEMENTED,
                            server->pages[request->page].response);
}

/* The first call has only the headers. A refusal then ends the connection, so that no body is read. */
enum MHD_Result
answer_request(void *context, struct MHD_Connection *connection, const char *path, const char *method,
               const char *version, const char *body,
               size_t *body_bytes, // NOLINT(readability-non-const-parameter): the library's type
               void **state) {
  (void)body, (void)body_bytes;
  http_server_t *server = context;
  if (*state)
    return answer_page(*state);
  const char *why = NULL;
  unsigned refusal = object_to(&server->guard, connection, method, version, &why);
  if (refusal)
    return refuse(connection, refusal, why);
  request_t *request = *state = malloc(sizeof *request);
  if (!request)
    return MHD_NO;
  *request = (request_t){.server = server, .connection = connection, .is_head = strcmp(method, "HEAD") == 0};
  while (request->page < server->options.page_count &&
         strcmp(path, server->options.pages[request->page].path) != 0)
    request->page++;
  return MHD_YES;
}

void end_request(void *context, struct MHD_Connection *connection, void **state,
                 enum MHD_RequestTerminationCode why) {
  (void)connection, (void)why;
  request_t *request = *state;
  if (!request)
    return;
  ((http_server_t *)context)->streams -= request->is_stream;
  post_release(request->post);
  free(request);
  *state = NULL;
}
