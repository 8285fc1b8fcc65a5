#include "launch/site/config/values.h"

#include "launch/first_error.h"
#include "launch/site/config/login.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_SECRET_BYTES = 4096, MOST_VALUE_BYTES = 1 << 14, MOST_VARIABLE_BYTES = 128, TEXTS_AT_ONCE = 256 };

mfab_status_t texts_keep(texts_t *texts, char *text, const char **kept) {
  char **each = texts->count % TEXTS_AT_ONCE == 0
                    ? realloc((void *)texts->each, (texts->count + TEXTS_AT_ONCE) * sizeof *each)
                    : texts->each;
  if (each)
    texts->each = each;
  if (!each || !text) {
    free(text);
    return out_of_host_memory();
  }
  each[texts->count++] = text;
  *kept = text;
  return MFAB_OK;
}

void texts_free(texts_t *texts) {
  for (size_t i = 0; i < texts->count; i++)
    free(texts->each[i]);
  free((void *)texts->each);
}

static mfab_status_t read_opened(texts_t *texts, FILE *file, size_t most_bytes, struct stat *facts,
                                 const char **bytes, size_t *count) {
  if (fstat(fileno(file), facts) != 0 || !S_ISREG(facts->st_mode))
    return mfab_fail(MFAB_ERR_ARGUMENT, "it is not an ordinary file");
  if ((size_t)facts->st_size > most_bytes)
    return mfab_fail(MFAB_ERR_LIMIT, "it has over %zu bytes", most_bytes);
  char *room = calloc((size_t)facts->st_size + 1, 1);
  *count = room ? fread(room, 1, (size_t)facts->st_size, file) : 0;
  mfab_status_t status = texts_keep(texts, room, bytes);
  return status >= 0 && ferror(file) ? mfab_fail(MFAB_ERR_SYSTEM, "%s", strerror(errno)) : status;
}

mfab_status_t value_read_file(texts_t *texts, const char *path, size_t most_bytes, struct stat *facts,
                              const char **bytes, size_t *count) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY); /* a FIFO would wait */
  if (descriptor < 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "cannot read %s: %s", path, strerror(errno));
  FILE *file = fdopen(descriptor, "r");
  mfab_status_t status =
      file ? read_opened(texts, file, most_bytes, facts, bytes, count) : out_of_host_memory();
  (void)(file ? fclose(file) : close(descriptor)); /* it was only read */
  return status < 0 ? mfab_fail(status, "cannot read %s: %s", path, mfab_last_error()) : MFAB_OK;
}

mfab_status_t value_read_secret(texts_t *texts, const char *path, const char **secret) {
  static const char bom[] = "\xef\xbb\xbf";
  struct stat facts;
  const char *bytes = "";
  size_t count = 0;
  mfab_status_t status = value_read_file(texts, path, MOST_SECRET_BYTES, &facts, &bytes, &count);
  if (status < 0)
    return status;
  const char *start = strncmp(bytes, bom, strlen(bom)) == 0 ? bytes + strlen(bom) : bytes;
  size_t length = strcspn(start, "\r\n");
  if (length == 0 || start + length + strspn(start + length, "\r\n") != bytes + count)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s must hold the secret alone, on one line and in UTF-8", path);
  return texts_keep(texts, strndup(start, length), secret);
}

/* `*at` is just past the ${, and moves past the }. */
static mfab_status_t look_up(const char **at, const char **value) {
  char name[MOST_VARIABLE_BYTES];
  size_t length = strspn(*at, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_");
  if (length == 0 || length >= sizeof name || (*at)[length] != '}')
    return mfab_fail(MFAB_ERR_ARGUMENT, "a variable is written ${NAME}; for the characters ${, write $${");
  (void)snprintf(name, sizeof name, "%.*s", (int)length, *at);
  *at += length + 1;
  *value = getenv(name);
  return *value ? MFAB_OK : mfab_fail(MFAB_ERR_ARGUMENT, "the environment has no variable %s", name);
}

static bool is_in_login_or_query(const char *url, const char *at) {
  const char *authority = strstr(url, "://");
  const char *host_end = authority ? authority + 3 + strcspn(authority + 3, "/?#") : url;
  return memchr(url, '?', (size_t)(at - url)) ||
         (authority && authority < at && at < host_end && memchr(at, '@', (size_t)(host_end - at)));
}

static mfab_status_t write_expanded(FILE *to, const char *text, bool is_url) {
  for (const char *at = text; *at && ftell(to) <= MOST_VALUE_BYTES;) {
    if (strncmp(at, "${", 2) != 0) {
      bool escapes = strncmp(at, "$${", 3) == 0;
      (void)fwrite(at + escapes, 1, escapes ? 2 : 1, to); /* the close tells of an error */
      at += escapes ? 3 : 1;
      continue;
    }
    bool encodes = is_url && is_in_login_or_query(text, at);
    const char *value = "";
    at += 2;
    if (look_up(&at, &value) < 0)
      return MFAB_ERR_ARGUMENT;
    if (encodes)
      login_encode(to, value);
    else
      (void)fputs(value, to);
  }
  return ftell(to) > MOST_VALUE_BYTES
             ? mfab_fail(MFAB_ERR_LIMIT, "a value has over %d bytes", MOST_VALUE_BYTES)
             : MFAB_OK;
}

mfab_status_t value_expand(texts_t *texts, const char *text, bool is_url, const char **expanded) {
  char *made = NULL;
  size_t bytes = 0;
  FILE *to = open_memstream(&made, &bytes);
  if (!to)
    return out_of_host_memory();
  mfab_status_t status = write_expanded(to, text, is_url);
  if (fclose(to) != 0)
    status = out_of_host_memory();
  if (status >= 0)
    return texts_keep(texts, made, expanded);
  free(made);
  return status;
}

static mfab_status_t join(texts_t *texts, const char *prefix, const char *folder, const char *name,
                          const char *suffix, const char **joined) {
  char *made = NULL;
  return asprintf(&made, "%s%s/%s%s", prefix, folder, name, suffix) < 0 ? out_of_host_memory()
                                                                        : texts_keep(texts, made, joined);
}

mfab_status_t value_resolve(texts_t *texts, const char *folder, const char **path) {
  return **path == '/' || strcmp(*path, "-") == 0 ? MFAB_OK : join(texts, "", folder, *path, "", path);
}

static bool exists_in(const char *folder, const char *name, const char *suffix) {
  char path[PATH_MAX];
  return snprintf(path, sizeof path, "%s/%s%s", folder, name, suffix) < (int)sizeof path &&
         access(path, F_OK) == 0;
}

mfab_status_t value_resolve_program(texts_t *texts, const char *folder, const char **name) {
  const char *colon = strrchr(*name, ':');
  if (strcmp(*name, "edges") == 0 || strcmp(*name, "truth") == 0)
    return MFAB_OK;
  if (strncmp(*name, "hf:", 3) == 0)
    return (*name)[3] != '/' && exists_in(folder, *name + 3, "")
               ? join(texts, "hf:", folder, *name + 3, "", name)
               : MFAB_OK;
  if (!colon || fnmatch("*.py:*", *name, 0) == 0 || exists_in(folder, *name, ""))
    return value_resolve(texts, folder, name);
  /* A module beside the file is imported from there. */
  char module[NAME_MAX];
  char function[NAME_MAX];
  (void)snprintf(module, sizeof module, "%.*s", (int)(colon - *name), *name);
  (void)snprintf(function, sizeof function, ".py%s", colon);
  return exists_in(folder, module, ".py") ? join(texts, "", folder, module, function, name) : MFAB_OK;
}
