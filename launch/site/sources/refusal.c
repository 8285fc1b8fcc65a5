#include "refusal.h"

#include "secret.h"

#include <libavutil/error.h>

#include <string.h>

#define ENCODING_ADVICE                                                                                      \
  "percent-encode the password: %2F for /, %3F for ?, %23 for #, %40 for @ and %25 for %"

/* A server's own words are not shown, since they may repeat a secret. */
static const struct reply {
  int status;
  int error; /* libavformat's, where the error tells the status */
  const char *meaning;
} replies[] = {
    {400, AVERROR_HTTP_BAD_REQUEST, "Bad Request"},
    {401, AVERROR_HTTP_UNAUTHORIZED, "Unauthorized; check the user name and the password"},
    {403, AVERROR_HTTP_FORBIDDEN, "Forbidden; this user or token may not see the stream"},
    {404, AVERROR_HTTP_NOT_FOUND, "Not Found; check the URL's path"},
    {405, 0, "Method Not Allowed"},
    {407, 0, "Proxy Authentication Required"},
    {408, 0, "Request Timeout"},
    {410, 0, "Gone"},
    {429, 0, "Too Many Requests"},
    {453, 0, "Not Enough Bandwidth; the camera may have too many viewers"},
    {454, 0, "Session Not Found"},
    {455, 0, "Method Not Valid in This State"},
    {461, 0, "Unsupported Transport"},
    {500, 0, "Internal Server Error"},
    {501, 0, "Not Implemented"},
    {502, 0, "Bad Gateway"},
    {503, 0, "Service Unavailable"},
    {504, 0, "Gateway Timeout"},
};

static struct reply find_reply(int status, int error) {
  for (size_t i = 0; i < sizeof replies / sizeof *replies; i++)
    if (status > 0 ? replies[i].status == status : replies[i].error == error)
      return replies[i];
  return (struct reply){status, 0, status >= 500 ? "Server Error" : "Client Error"};
}

/* Each of these characters has a meaning in a URL, which the password's owner may not have meant. */
static bool may_need_encoding(const char *url, int status) {
  const char *at_sign = strrchr(url, '@');
  return url_login(url) == LOGIN_DOUBTFUL ||
         (status == 401 && at_sign && memchr(url, '%', (size_t)(at_sign - url)));
}

mfab_status_t refusal_explain(const char *url, int reply, int error, const char *complaint) {
  struct reply found = find_reply(reply, error);
  const char *advice = may_need_encoding(url, found.status) ? REFUSAL_ADVICE_START ENCODING_ADVICE : "";
  if (found.status > 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, REFUSAL_START "%s %d %s%s%s",
                     strncmp(url, "rtsp", strlen("rtsp")) == 0 ? "RTSP" : "HTTP", found.status, found.meaning,
                     found.status >= 500 ? "; a 5XX status is the server's own fault" : "", advice);
  bool answered = error == AVERROR_INVALIDDATA || error == AVERROR_EOF;
  return mfab_fail(MFAB_ERR_ARGUMENT, "%s (ffmpeg says: %s)%s",
                   answered ? "not a video that can be read" : "cannot open it", complaint, advice);
}

mfab_status_t refusal_check_login(const char *url) {
  if (url_login(url) != LOGIN_UNCLEAR)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_ARGUMENT, "nothing tells where its password ends; %s", ENCODING_ADVICE);
}
