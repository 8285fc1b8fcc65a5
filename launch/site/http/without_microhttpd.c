/* Takes the place of server.c and answer.c in a build without libmicrohttpd. No server is ever made. */
#include "launch/site/http/server.h"

mfab_status_t http_check(const http_options_t *options) {
  (void)options;
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "--listen needs libmicrohttpd, which this build lacks; install "
                                         "libmicrohttpd-dev and build again");
}

mfab_status_t http_open(const http_options_t *options, http_server_t **server) {
  *server = NULL;
  return http_check(options);
}

void http_close(http_server_t *server) {
  (void)server;
}

const char *http_url(const http_server_t *server) {
  (void)server;
  return "";
}

int http_port(const http_server_t *server) {
  (void)server;
  return 0;
}

uint32_t http_take_wanted(http_server_t *server) {
  (void)server;
  return 0;
}

http_view_t http_take_view(http_server_t *server, int place) {
  (void)server, (void)place;
  return (http_view_t){0};
}

void http_answer(http_server_t *server, uint32_t page, const char *text, size_t length, double fresh_s) {
  (void)server, (void)page, (void)text, (void)length, (void)fresh_s;
}

void http_post(http_server_t *server, uint32_t page, uint32_t key, const char *text, size_t length) {
  (void)server, (void)page, (void)key, (void)text, (void)length;
}
