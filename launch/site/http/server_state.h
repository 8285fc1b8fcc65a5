#ifndef MAILFAB_HTTP_SERVER_STATE_H
#define MAILFAB_HTTP_SERVER_STATE_H

#include "launch/site/http/board.h"
#include "launch/site/http/guard.h"
#include "launch/site/http/server.h"

#include <microhttpd.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct page_state {
  struct MHD_Response *response; /* the latest, of a page that is fixed or made on demand */
  double fresh_until_s;
  uint64_t answers;
  board_t board;
} page_state_t;

typedef struct request {
  http_server_t *server;
  struct MHD_Connection *connection;
  uint32_t page;
  bool is_head;
  LIST_ENTRY(request) sleepers;
  double wake_at_s; /* 0 until it has slept */
  uint64_t seen;  /* the page's answers when it began to wait, or the serial of the last post that it took */
  uint64_t until; /* the last serial of a poll */
  bool is_stream;
  char head[48]; /* what goes before the post */
  post_t *post;
  size_t sent; /* of the head and the post */
} request_t;

struct http_server {
  http_options_t options;
  guard_t guard;
  int port;
  char url[HOST_BYTES + 32];
  int wake;
  bool has_thread;
  pthread_t thread;

  /* The two threads share these. */
  _Atomic(post_t *) sent; /* the latest first */
  _Atomic uint32_t wanted;
  _Atomic http_view_t views[HTTP_VIEWS];
  atomic_bool closing;

  /* The server's thread has these. */
  struct MHD_Daemon *daemon;
  page_state_t pages[HTTP_MOST_PAGES];
  LIST_HEAD(, request) sleepers; /* whose connections are suspended */
  uint32_t streams;
};

/* libmicrohttpd's two callbacks. */
enum MHD_Result answer_request(void *context, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *body, size_t *body_bytes,
                               void **state);
void end_request(void *context, struct MHD_Connection *connection, void **state,
                 enum MHD_RequestTerminationCode why);

/* NULL without memory. */
struct MHD_Response *response_of(const char *type, const char *text, size_t length);

#endif
