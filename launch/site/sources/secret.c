#include "secret.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char stars[] = "***";

bool name_is_url(const char *name) {
  const char *end = name;
  while (isalnum((unsigned char)*end) || *end == '+')
    end++;
  return isalpha((unsigned char)*name) && strncmp(end, "://", 3) == 0;
}

/* Many cameras take their password as a parameter. */
static bool follows_secret_key(const char *name, const char *at) {
  static const char *const keys[] = {
      "password=", "passwd=", "pass=", "pwd=", "passphrase=", "token=", "secret=", "key=", "auth="};
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
    size_t length = strlen(keys[i]);
    if ((size_t)(at - name) >= length && strncasecmp(at - length, keys[i], length) == 0)
      return true;
  }
  return false;
}

/* The length of the secret that starts at `at`, or 0. People leave / and @ unescaped in passwords, so one
 * runs from the first colon after the scheme to the last @. */
static size_t secret_length(const char *name, const char *at) {
  const char *scheme_end = strstr(name, "://");
  if (!scheme_end || at <= scheme_end)
    return 0;
  const char *colon = strchr(scheme_end + 1, ':');
  const char *last_at_sign = strrchr(at, '@');
  if (colon && at == colon + 1 && last_at_sign) {
    /* That @ may itself lie in a secret parameter, whose rest must go too. */
    const char *key_end = memrchr(at, '=', (size_t)(last_at_sign - at));
    bool in_parameter = key_end && follows_secret_key(name, key_end + 1);
    return (size_t)(last_at_sign - at) + (in_parameter ? strcspn(last_at_sign, "&") : 0);
  }
  return follows_secret_key(name, at) ? strcspn(at, "&") : 0;
}

char *name_for_display(const char *name) {
  char *shown = malloc(strlen(name) * strlen(stars) + 1);
  if (!shown)
    return NULL;
  char *to = shown;
  for (const char *at = name; *at;) {
    size_t secret = secret_length(name, at);
    if (secret)
      to = stpcpy(to, stars);
    else
      *to++ = (char)((unsigned char)*at < ' ' ? '?' : *at);
    at += secret ? secret : 1;
  }
  *to = '\0';
  return shown;
}

char *message_for_display(const char *message) {
  char *shown = malloc(strlen(message) * strlen(stars) + 1);
  char *to = shown;
  for (size_t length = 0; shown && *message; message += length) {
    length = strcspn(message + 1, " ") + 1;
    while (length > 1 && strchr("':;,", message[length - 1])) /* the message's own */
      length--;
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

static void hide_piece(char *text, const char *piece, size_t length) {
  for (; *text; text++)
    if (strncmp(text, piece, length) == 0)
      memset(text, '*', length);
}

/* A parser that splits the URL elsewhere quotes only a part of a secret, so each part is hidden alone. */
void hide_secrets(char *text, const char *name) {
  for (const char *at = name; *at; at++) {
    const char *end = at + secret_length(name, at);
    for (const char *piece = at; piece < end; piece++) {
      size_t length = strcspn(piece, ":/@?#&");
      hide_piece(text, piece, length);
      piece += length;
    }
  }
}
