#include "launch/site/config/login.h"

#include "launch/first_error.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_RTSP_LOGIN_BYTES = 127 }; /* libavformat cuts a longer one short, and says nothing */

void login_encode(FILE *to, const char *text) {
  for (const unsigned char *at = (const unsigned char *)text; *at; at++)
    (void)fprintf(to, *at <= ' ' || *at > '~' || strchr("%/?#@:[]&+=;\\\"<>", *at) ? "%%%02X" : "%c", *at);
}

mfab_status_t login_join(const char *url, const char *user, const char *password, char **joined) {
  const char *scheme_end = strstr(url, "://");
  bool is_rtsp = strncmp(url, "rtsp", 4) == 0;
  if (!scheme_end || (!is_rtsp && strncmp(url, "http", 4) != 0))
    return mfab_fail(MFAB_ERR_ARGUMENT, "user and password are for an rtsp or http URL");
  const char *host = scheme_end + 3;
  if (memchr(host, '@', strcspn(host, "/?#")))
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "the url has a login already; give it there, or as user and password");
  if (!user)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a password needs a user");
  size_t bytes = 0;
  FILE *to = open_memstream(joined, &bytes);
  if (!to)
    return out_of_host_memory();
  (void)fwrite(url, 1, (size_t)(host - url), to); /* the close tells of an error */
  login_encode(to, user);
  (void)fputc(':', to);
  login_encode(to, password ? password : "");
  long login_bytes = ftell(to) - (host - url);
  (void)fprintf(to, "@%s", host);
  mfab_status_t status = fclose(to) != 0 ? out_of_host_memory() : MFAB_OK;
  if (status >= 0 && is_rtsp && login_bytes > MOST_RTSP_LOGIN_BYTES)
    status = mfab_fail(MFAB_ERR_LIMIT,
                       "RTSP takes %d bytes of user and password, in which most punctuation counts as 3",
                       MOST_RTSP_LOGIN_BYTES - 1);
  if (status < 0)
    free(*joined);
  return status;
}
