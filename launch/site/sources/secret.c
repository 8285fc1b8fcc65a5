#include "secret.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { SHORT_PIECE_BYTES = 3 };

static const char stars[] = "***";
static const char host_ends[] = "/?#";

bool name_is_url(const char *name) {
  const char *end = name;
  while (isalnum((unsigned char)*end) || *end == '+')
    end++;
  return isalpha((unsigned char)*name) && strncmp(end, "://", 3) == 0;
}

/* What follows the scheme, or NULL. A URL may stand within a longer word. */
static const char *authority_of(const char *name) {
  const char *scheme_end = strstr(name, "://");
  return scheme_end ? scheme_end + 3 : NULL;
}

/* Whether the standard reading finds a port that is no number, as in rtsp://ann:pass/word@host. */
static bool has_false_port(const char *authority, const char *end) {
  const char *at_sign = memrchr(authority, '@', (size_t)(end - authority));
  const char *host = at_sign ? at_sign + 1 : authority;
  const char *colon = *host == '[' ? NULL : memchr(host, ':', (size_t)(end - host));
  return colon && (colon + 1 == end || colon + 1 + strspn(colon + 1, "0123456789") < end);
}

static void mark(bool *secret, const char *name, const char *from, const char *to) {
  for (; from < to; from++)
    secret[from - name] = true;
}

/* People leave / and @ unescaped in passwords, so a password runs from the first colon to the last @. */
static void mark_login(bool *secret, const char *name, const char *authority) {
  const char *first = *authority == '[' ? authority + strcspn(authority, "]@") : authority;
  const char *colon = strchr(first, ':');
  const char *last_at_sign = strrchr(authority, '@');
  if (colon && last_at_sign)
    mark(secret, name, colon + 1, last_at_sign);
  const char *at_sign = memrchr(authority, '@', strcspn(authority, host_ends));
  if (at_sign && (!colon || colon + 1 >= at_sign))
    mark(secret, name, authority, at_sign); /* with no password, the user's name is a token */
}

/* Some cameras take their parameters in the path, as in /user=ann&password=x. */
static void mark_values(bool *secret, const char *name, const char *path) {
  const char *fragment = path + strcspn(path, "#");
  mark(secret, name, fragment + (*fragment != '\0'), fragment + strlen(fragment));
  const char *query = path + strcspn(path, "?#");
  const char *first_equals = memchr(path, '=', (size_t)(query - path));
  for (const char *item = first_equals ? first_equals : query + 1; item < fragment;) {
    const char *end = item + strcspn(item, "&#");
    const char *equals = memchr(item, '=', (size_t)(end - item));
    bool has_value = equals && equals + strspn(equals, "=") < end; /* a bare token may end in padding */
    mark(secret, name, has_value ? equals + 1 : item + (item == first_equals), end);
    item = end + 1;
  }
}

/* rtmp://host/application/key */
static void mark_stream_key(bool *secret, const char *name, const char *path) {
  const char *scheme = strcasestr(name, "rtmp");
  const char *key = *path == '/' ? strchr(path + 1, '/') : NULL;
  if (scheme && scheme < authority_of(name) && key)
    mark(secret, name, key + 1, key + strcspn(key, "?"));
}

/* A flag for each byte of `name`, or NULL without memory. Where a URL has two readings, both are hidden. */
static bool *find_secrets(const char *name) {
  bool *secret = calloc(strlen(name) + 1, sizeof *secret);
  const char *authority = authority_of(name);
  if (!secret || !authority)
    return secret;
  const char *host_end = authority + strcspn(authority, host_ends);
  const char *late_at_sign = has_false_port(authority, host_end) ? strchr(host_end, '@') : NULL;
  const char *path = late_at_sign ? late_at_sign + strcspn(late_at_sign, host_ends) : host_end;
  mark_login(secret, name, authority);
  mark_values(secret, name, path);
  mark_stream_key(secret, name, path);
  return secret;
}

char *name_for_display(const char *name) {
  bool *secret = find_secrets(name);
  char *shown = secret ? malloc(strlen(name) * strlen(stars) + 1) : NULL;
  char *to = shown;
  for (size_t i = 0; shown && name[i]; i++) {
    if (!secret[i])
      *to++ = (char)((unsigned char)name[i] < ' ' ? '?' : name[i]);
    else if (!secret[i + 1])
      to = stpcpy(to, stars);
  }
  if (shown)
    *to = '\0';
  free(secret);
  return shown;
}

static bool stops_in_password(const char *authority) {
  return has_false_port(authority, authority + strcspn(authority, " /?#"));
}

/* With the space before the word. A password may hold spaces, so a URL that stops within one goes on. */
static size_t word_length(const char *message) {
  size_t length = strcspn(message + 1, " ") + 1;
  const char *scheme_end = memmem(message, length, "://", 3);
  const char *at_sign = scheme_end ? strchr(scheme_end, '@') : NULL;
  if (at_sign && at_sign > message + length && stops_in_password(scheme_end + 3) &&
      !memmem(message, length, stars, strlen(stars)))
    length = (size_t)(at_sign - message) + strcspn(at_sign, " ");
  while (length > 1 && strchr("':;,)", message[length - 1])) /* the message's own punctuation */
    length--;
  return length;
}

char *message_for_display(const char *message) {
  char *shown = malloc(strlen(message) * strlen(stars) + 1);
  char *to = shown;
  for (size_t length = 0; shown && *message; message += length) {
    length = word_length(message);
    char *word = strndup(message, length);
    char *hidden = word ? name_for_display(word) : NULL;
    to = stpcpy(to, hidden ? hidden : "?");
    free(hidden);
    free(word);
  }
  if (shown)
    *to = '\0';
  return shown;
}

mfab_status_t fail_without_secrets(mfab_status_t status) {
  if (status >= 0)
    return status;
  char *text = message_for_display(mfab_last_error());
  mfab_fail(status, "%s", text ? text : "out of host memory");
  free(text);
  return status;
}

/* A short piece, such as the 1 of channel=1, is hidden only where it is a whole word. */
static void hide_piece(char *text, const char *piece, size_t length) {
  for (char *at = text; length > 0 && *at; at++) {
    if (strncmp(at, piece, length) != 0)
      continue;
    bool within_word = (at > text && isalnum((unsigned char)at[-1])) || isalnum((unsigned char)at[length]);
    if (length > SHORT_PIECE_BYTES || !within_word)
      memset(at, '*', length);
  }
}

void hide_path(char *text, const char *url) {
  const char *authority = authority_of(url);
  for (const char *at = authority ? strchr(authority, '/') : NULL; at && *at;) {
    size_t length = strcspn(++at, "/?#&");
    hide_piece(text, at, length);
    at += length;
  }
}

/* A parser that splits the URL elsewhere quotes only a part of a secret, so each part is hidden alone. */
void hide_secrets(char *text, const char *name) {
  bool *secret = find_secrets(name);
  if (!secret)
    *text = '\0';
  for (size_t start = 0; secret && name[start];) {
    size_t length = 0;
    while (secret[start + length] && !strchr(":/@?#&", name[start + length]))
      length++;
    hide_piece(text, name + start, length);
    start += length > 0 ? length : 1;
  }
  free(secret);
}

login_t url_login(const char *url) {
  const char *authority = authority_of(url);
  if (!authority)
    return LOGIN_PLAIN;
  const char *host_end = authority + strcspn(authority, host_ends);
  const char *late_at_sign = strchr(host_end, '@');
  if (!late_at_sign || !memchr(authority, ':', (size_t)(host_end - authority)))
    return LOGIN_PLAIN;
  if (!has_false_port(authority, host_end))
    return LOGIN_DOUBTFUL;
  bool decodes_logins = strncmp(url, "http", 4) == 0 || strncmp(url, "rtsp", 4) == 0;
  /* With a guess between two hosts, the password might be sent to a stranger. */
  return decodes_logins && !strchr(late_at_sign + 1, '@') ? LOGIN_RESERVED : LOGIN_UNCLEAR;
}

char *url_for_login(const char *url) {
  const char *login = authority_of(url);
  const char *login_end = strrchr(url, '@');
  if (!login || !login_end || url_login(url) != LOGIN_RESERVED)
    return strdup(url);
  char *encoded = malloc(strlen(url) * strlen("%2F") + 1);
  if (!encoded)
    return NULL;
  char *to = mempcpy(encoded, url, (size_t)(login - url));
  for (const char *at = login; at < login_end; at++) {
    if (strchr("/?#@", *at))
      to += sprintf(to, "%%%02X", (unsigned)*at);
    else
      *to++ = *at;
  }
  memcpy(to, login_end, strlen(login_end) + 1);
  return encoded;
}
