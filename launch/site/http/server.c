/* The server's thread, and the calls of its owner. Only that thread calls libmicrohttpd while it runs. */
#include "launch/first_error.h"
#include "launch/now.h"
#include "launch/site/http/server_state.h"
#include "launch/site/http/thread.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The engine keeps 512 descriptors spare. */
enum { MOST_CONNECTIONS = 400, CONNECTION_BYTES = 32 << 10, IDLE_S = 15, NICENESS = 5, LAST_TURNS = 3 };

static void send_post(http_server_t *server, post_t *post) {
  post_t *before = atomic_load(&server->sent);
  do
    post->next_sent = before;
  while (!atomic_compare_exchange_weak(&server->sent, &before, post));
  if (!before)
    (void)eventfd_write(server->wake, 1); /* it fails only when the thread is awake already */
}

void http_answer(http_server_t *server, uint32_t page, const char *text, size_t length, double fresh_s) {
  post_t *post = post_new(text, length);
  if (!post)
    return;
  post->page = page;
  post->fresh_s = fresh_s;
  send_post(server, post);
}

void http_post(http_server_t *server, uint32_t page, uint32_t key, const char *text, size_t length) {
  post_t *post = post_new(text, length);
  if (!post)
    return;
  post->page = page;
  post->key = key;
  send_post(server, post);
}

uint32_t http_take_wanted(http_server_t *server) {
  return atomic_load_explicit(&server->wanted, memory_order_relaxed) ? atomic_exchange(&server->wanted, 0)
                                                                     : 0;
}

http_view_t http_take_view(http_server_t *server, int place) {
  return atomic_exchange(&server->views[place], (http_view_t){0});
}

static void take_post(http_server_t *server, post_t *post) {
  const http_page_t *page = &server->options.pages[post->page];
  page_state_t *state = &server->pages[post->page];
  if (page->kind != HTTP_ON_DEMAND) {
    post->key = page->kind == HTTP_EVENTS ? (uint32_t)(state->board.serial % HTTP_KEPT_EVENTS) : post->key;
    board_add(&state->board, post);
    return;
  }
  if (state->response)
    MHD_destroy_response(state->response); /* its readers still hold it */
  state->response = response_of(page->type, post->text, post->length);
  state->fresh_until_s = now_s() + post->fresh_s;
  state->answers++;
  post_release(post);
}

static void take_posts(http_server_t *server) {
  post_t *oldest = NULL;
  for (post_t *post = atomic_exchange(&server->sent, NULL), *next = NULL; post; post = next) {
    next = post->next_sent;
    post->next_sent = oldest;
    oldest = post;
  }
  for (post_t *post = oldest, *next = NULL; post; post = next) {
    next = post->next_sent;
    take_post(server, post);
  }
}

static void wake_sleepers(http_server_t *server) {
  double now = now_s();
  for (request_t *request = LIST_FIRST(&server->sleepers), *next = NULL; request; request = next) {
    const page_state_t *page = &server->pages[request->page];
    next = LIST_NEXT(request, sleepers);
    if ((request->is_stream ? page->board.serial : page->answers) == request->seen &&
        now < request->wake_at_s && !server->closing)
      continue;
    LIST_REMOVE(request, sleepers);
    MHD_resume_connection(request->connection);
  }
}

/* With no client, the thread sleeps until one comes. */
static int milliseconds_to_sleep(http_server_t *server) {
  MHD_UNSIGNED_LONG_LONG library_ms = 0;
  double ms = MHD_get_timeout(server->daemon, &library_ms) == MHD_YES ? (double)library_ms : INFINITY;
  double now = now_s();
  for (const request_t *request = LIST_FIRST(&server->sleepers); request;
       request = LIST_NEXT(request, sleepers))
    ms = fmin(ms, (request->wake_at_s - now) * 1e3);
  return isinf(ms) ? -1 : (int)ceil(fmax(ms, 0));
}

static void take_turn(http_server_t *server) {
  take_posts(server);
  wake_sleepers(server);
  (void)MHD_run(server->daemon); /* it fails only for a daemon with threads of its own */
}

static void *serve(void *context) {
  http_server_t *server = context;
  (void)pthread_setname_np(pthread_self(), "mailfab-http"); /* only for those who look */
  (void)!nice(NICENESS); /* of this thread alone, so that clients give way to the rounds */
  struct pollfd waits[] = {
      {server->wake, POLLIN, 0},
      {MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, POLLIN, 0}};
  while (!server->closing) {
    eventfd_t count = 0;
    if (poll(waits, 2, milliseconds_to_sleep(server)) > 0 && waits[0].revents)
      (void)eventfd_read(server->wake, &count); /* only this thread reads it */
    take_turn(server);
  }
  for (int turn = 0; turn < LAST_TURNS; turn++) /* the streams get their last events, and their ends */
    take_turn(server);
  return NULL;
}

/* Serials start from the clock, so that a client of an earlier server is behind all of this one's. */
static mfab_status_t prepare_pages(http_server_t *server) {
  uint64_t serial = (uint64_t)(now_since_1970_s() * 1e6);
  for (uint32_t i = 0; i < server->options.page_count; i++) {
    const http_page_t *page = &server->options.pages[i];
    page_state_t *state = &server->pages[i];
    bool is_fixed = page->kind == HTTP_FIXED || page->kind == HTTP_MISSING;
    uint32_t keys = page->kind == HTTP_EVENTS   ? HTTP_KEPT_EVENTS
                    : page->kind == HTTP_POLLED ? server->options.keys
                                                : 1;
    state->response = is_fixed ? response_of(page->type, page->text, page->length) : NULL;
    if (!board_start(&state->board, keys, serial) || (is_fixed && !state->response))
      return out_of_host_memory();
  }
  return MFAB_OK;
}

static mfab_status_t start_daemon(http_server_t *server, address_t *address) {
  int listener = -1;
  if (address->given.port == 0 && server->options.port > 0)
    address->given.port = server->options.port;
  mfab_status_t status = address_listen(address, server->options.ousts, &listener);
  if (status < 0)
    return status;
  bool is_six = strchr(address->given.host, ':');
  server->port = address->given.port;
  (void)snprintf(server->url, sizeof server->url, "http://%s%s%s:%d/", is_six ? "[" : "", address->given.host,
                 is_six ? "]" : "", server->port);
  server->daemon = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, answer_request,
                                    server, MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT,
                                    (unsigned)MOST_CONNECTIONS, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
                                    (size_t)CONNECTION_BYTES, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_S,
                                    MHD_OPTION_NOTIFY_COMPLETED, end_request, server, MHD_OPTION_END);
  return server->daemon ? MFAB_OK
                        : mfab_fail(MFAB_ERR_SYSTEM, "libmicrohttpd cannot start on %s", server->url);
}

static mfab_status_t read_options(const http_options_t *options, address_t *address, guard_t *guard) {
  mfab_status_t status = address_resolve(options->listen, address);
  return status < 0 ? status : guard_prepare(guard, address, options->token, options->hosts);
}

mfab_status_t http_check(const http_options_t *options) {
  address_t address;
  guard_t guard;
  return read_options(options, &address, &guard);
}

mfab_status_t http_open(const http_options_t *options, http_server_t **server) {
  http_server_t *made = *server = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  made->options = *options;
  made->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (made->wake < 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot make an eventfd for HTTP: %s", strerror(errno));
  address_t address;
  mfab_status_t status = read_options(options, &address, &made->guard);
  if (status >= 0)
    status = prepare_pages(made);
  if (status >= 0)
    status = start_daemon(made, &address);
  if (status >= 0)
    status = thread_start(&made->thread, serve, made);
  made->has_thread = status >= 0;
  return status;
}

void http_close(http_server_t *server) {
  if (!server)
    return;
  server->closing = true;
  if (server->has_thread) {
    (void)eventfd_write(server->wake, 1);     /* it fails only when the thread is awake already */
    (void)pthread_join(server->thread, NULL); /* the thread is ours, and joined once */
  }
  if (server->daemon)
    MHD_stop_daemon(server->daemon);
  for (uint32_t i = 0; i < server->options.page_count; i++) {
    if (server->pages[i].response)
      MHD_destroy_response(server->pages[i].response);
    board_clear(&server->pages[i].board);
  }
  if (server->wake >= 0)
    (void)close(server->wake); /* it holds no data */
  free(server);
}

const char *http_url(const http_server_t *server) {
  return server->url;
}

int http_port(const http_server_t *server) {
  return server->port;
}
