/* An HTTP server that only reads, on a thread of its own. Its owner posts text, and asks what clients want.
 * Those calls take no lock and never wait, whatever the clients do. One thread at a time may make them. */
#ifndef MAILFAB_HTTP_SERVER_H
#define MAILFAB_HTTP_SERVER_H

#include <mailfab/status.h>

enum { HTTP_MOST_PAGES = 16, HTTP_VIEWS = 8, HTTP_KEPT_EVENTS = 4096 };

typedef struct http_server http_server_t;

typedef enum http_page_kind {
  HTTP_FIXED,
  HTTP_MISSING,   /* `text` says what this build lacks */
  HTTP_ON_DEMAND, /* a client waits for a post, unless the last is still fresh */
  HTTP_EVENTS,    /* server-sent events: each post is one, without its id */
  HTTP_POLLED,    /* the latest post for each key, of those that are later than ?after= */
} http_page_kind_t;

typedef struct http_page {
  const char *path;
  const char *type;
  http_page_kind_t kind;
  const char *text;
  size_t length;
} http_page_t;

/* The ?first=, ?last= and ?side= with which a client has polled. */
typedef struct http_view {
  uint16_t first;
  uint16_t last;
  uint16_t side;
  uint16_t is_set;
} http_view_t;

typedef struct http_options {
  const char *listen;
  const char *token; /* as guard_prepare takes this and the next */
  const char *hosts;
  int port;                 /* if above 0, takes the place of port 0 in `listen` */
  bool ousts;               /* as for address_listen */
  const http_page_t *pages; /* they outlive the server */
  uint32_t page_count;
  uint32_t keys; /* of a polled page */
  /* May be NULL. The server's thread calls it when a client begins to want a page. */
  void (*on_wanted)(void *context);
  void *context;
} http_options_t;

/* Checks the address and the token, and listens on nothing. */
mfab_status_t http_check(const http_options_t *options);
/* Close it after an error too; that takes NULL. */
mfab_status_t http_open(const http_options_t *options, http_server_t **server);
void http_close(http_server_t *server);

const char *http_url(const http_server_t *server);
int http_port(const http_server_t *server);

/* A bit for each page that has been polled, or that a client has waited for, since the last call. */
uint32_t http_take_wanted(http_server_t *server);
/* Clears the place, which is below HTTP_VIEWS. */
http_view_t http_take_view(http_server_t *server, int place);

/* These copy the text. Without memory, it is dropped. */
void http_answer(http_server_t *server, uint32_t page, const char *text, size_t length, double fresh_s);
/* An empty post withdraws the last with its key. Events need no key. */
void http_post(http_server_t *server, uint32_t page, uint32_t key, const char *text, size_t length);

#endif
