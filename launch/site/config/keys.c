#include "launch/site/config/keys.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

enum { MOST_KEY_BYTES = 24, CLOSE_EDITS = 2 };

static const option_t site_table[] = {
    {.name = "cameras", .kind = OPTION_TEXT, .offset = offsetof(site_keys_t, cameras)},
    {.name = "token", .kind = OPTION_TEXT, .offset = offsetof(site_keys_t, run.site.token)},
    {.name = "token-file", .kind = OPTION_INPUT, .offset = offsetof(site_keys_t, token_file)},
    {.name = "hosts", .kind = OPTION_LIST, .offset = offsetof(site_keys_t, run.site.hosts)},
    {0}};

#define AT(field) offsetof(camera_keys_t, field)
static const option_t camera_table[] = {
    {.name = "url", .kind = OPTION_TEXT, .offset = AT(source.location)},
    {.name = "user", .kind = OPTION_TEXT, .offset = AT(user)},
    {.name = "password", .kind = OPTION_TEXT, .offset = AT(password)},
    {.name = "password-file", .kind = OPTION_INPUT, .offset = AT(password_file)},
    {.name = "mask", .kind = OPTION_INPUT, .offset = AT(source.mask)},
    {.name = "cap", .kind = OPTION_COUNT, .offset = AT(source.cap), .least = 1, .most = MFAB_MAX_FOCUS},
    {.name = "floor", .kind = OPTION_COUNT, .offset = AT(source.floor), .least = 1, .most = MFAB_MAX_FOCUS},
    {.name = "classes", .kind = OPTION_LIST, .offset = AT(source.classes)},
    {.name = "rate", .kind = OPTION_RATE, .offset = AT(source.rate)},
    {0}};

const option_t *const site_key_tables[] = {site_table, run_option_table, fabric_option_table, NULL};
const option_t *const camera_key_tables[] = {camera_table, NULL};

const option_t *keys_find(const option_t *const *tables, const char *key) {
  const option_t *found = NULL;
  for (; !found && *tables; tables++)
    found = option_find(*tables, key, strlen(key));
  return found;
}

static int least_of(int a, int b) {
  return a < b ? a : b;
}

/* The edits that turn one word into the other, whatever their case. A swap of neighbours is one. */
static int count_edits(const char *typed, const char *valid) {
  int edits[MOST_KEY_BYTES + 1][MOST_KEY_BYTES + 1] = {{0}};
  int rows = (int)strnlen(typed, MOST_KEY_BYTES);
  int columns = (int)strnlen(valid, MOST_KEY_BYTES);
  for (int i = 0; i <= rows; i++) {
    for (int j = 0; j <= columns; j++) {
      edits[i][j] = i + j;
      if (i > 0 && j > 0)
        edits[i][j] = least_of(least_of(edits[i - 1][j], edits[i][j - 1]) + 1,
                               edits[i - 1][j - 1] + (tolower((unsigned char)typed[i - 1]) != valid[j - 1]));
      if (i > 1 && j > 1 && typed[i - 1] == valid[j - 2] && typed[i - 2] == valid[j - 1])
        edits[i][j] = least_of(edits[i][j], edits[i - 2][j - 2] + 1);
    }
  }
  return edits[rows][columns];
}

/* A key that begins another, as pass does password, is near to it. */
static const char *nearest_key(const option_t *const *tables, const char *key, int *edits) {
  const char *nearest = "";
  *edits = INT_MAX;
  for (; *tables; tables++) {
    for (const option_t *option = *tables; option->name; option++) {
      size_t shared = strnlen(key, strlen(option->name));
      int count = count_edits(key, option->name);
      if (shared > CLOSE_EDITS && strncmp(key, option->name, shared) == 0)
        count = least_of(count, CLOSE_EDITS);
      nearest = count < *edits ? option->name : nearest;
      *edits = least_of(count, *edits);
    }
  }
  return nearest;
}

mfab_status_t keys_refuse(const option_t *const *tables, const char *key, bool has_value) {
  bool is_camera = tables == camera_key_tables;
  size_t letters = strspn(key, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-");
  bool is_word = letters > 0 && letters <= MOST_KEY_BYTES && !key[letters];
  int edits = 0;
  const char *nearest = nearest_key(tables, key + strspn(key, "-"), &edits);
  if (keys_find(is_camera ? site_key_tables : camera_key_tables, key))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s is a key of %s; check its indentation", key,
                     is_camera ? "the whole site, and not of a camera"
                               : "a camera, and not of the whole site");
  if (is_word && (has_value || edits <= 1))
    return mfab_fail(MFAB_ERR_ARGUMENT, "unknown key %s; the nearest is %s", key, nearest);
  if (has_value)
    return mfab_fail(MFAB_ERR_ARGUMENT, "unknown key; the nearest is %s", nearest);
  return mfab_fail(MFAB_ERR_ARGUMENT, "unknown key with no value; a colon needs a space after it, and within "
                                      "braces a value that holds a comma needs quotes around it");
}
