/* The secrets of a URL, found by their place: the password, or a user name that stands alone; each value in
 * the path or the query; the fragment; and an RTMP stream's key. */
#ifndef MFAB_VIDEO_SECRET_H
#define MFAB_VIDEO_SECRET_H

#include <mailfab/status.h>

bool name_is_url(const char *name);

/* A copy of `name` on one line, with *** for each secret. NULL without memory. */
char *name_for_display(const char *name);

/* A copy of a message, with each URL in it as name_for_display gives it. NULL without memory. */
char *message_for_display(const char *message);

/* If `status` is an error, hides the secrets of each URL that its text quotes. Returns `status`. */
mfab_status_t fail_without_secrets(mfab_status_t status);

/* Stars out, in place, every part of the URL's path that `text` quotes. */
void hide_path(char *text, const char *url);
/* Stars out, in place, every piece of `name`'s secrets that `text` quotes. */
void hide_secrets(char *text, const char *name);

/* How a URL's password sits with the characters that end a host's name: / ? and #. */
typedef enum login {
  LOGIN_PLAIN,
  LOGIN_DOUBTFUL, /* the URL has a meaning as it stands, and another if the password holds such a character */
  LOGIN_RESERVED, /* the password holds one, and url_for_login encodes it */
  LOGIN_UNCLEAR,  /* the password holds one, and nothing tells where the host's name starts */
} login_t;

login_t url_login(const char *url);
/* A copy of `url`, in which a password that is LOGIN_RESERVED is percent-encoded. NULL without memory. */
char *url_for_login(const char *url);

#endif
