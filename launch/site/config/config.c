#include "launch/site/config/config.h"

#include "launch/c_locale.h"
#include "launch/first_error.h"
#include "launch/path.h"
#include "launch/site/config/document.h"
#include "launch/site/config/keys.h"
#include "launch/site/config/login.h"
#include "launch/site/config/values.h"
#include "launch/site/sources/secret.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_KEYS = 64, MOST_LIST_ITEMS = 4096 };

/* A key that a map has. */
typedef struct entry {
  const option_t *option;
  uint32_t line;
  const char *text; /* what it came to */
} entry_t;

typedef struct entries {
  entry_t each[MOST_KEYS];
  uint32_t count;
} entries_t;

typedef struct config {
  mfab_site_config_t given; /* first, so that a caller's pointer is one to this struct */
  atomic_uint holders;
  struct stat file;
  const char *shown_path; /* as the user gave it */
  const char *folder;
  texts_t texts;
  document_t *document; /* only while it is read */
  site_keys_t keys;
  entries_t entries;
  mfab_source_t *sources;
  uint32_t *camera_lines;
} config_t;

/* Puts the file and the line before this thread's last error, if `status` is one. */
static mfab_status_t at_line(const config_t *config, uint32_t line, mfab_status_t status) {
  return status < 0 ? mfab_fail(status, "%s:%u: %s", config->shown_path, line, mfab_last_error()) : status;
}

static const entry_t *find_entry(const entries_t *entries, const char *name, size_t length) {
  for (const entry_t *entry = entries->each; entry < entries->each + entries->count; entry++)
    if (strlen(entry->option->name) == length && strncmp(entry->option->name, name, length) == 0)
      return entry;
  return NULL;
}

static const entry_t *entry_named(const entries_t *entries, const char *name) {
  return find_entry(entries, name, strlen(name));
}

static mfab_status_t join_list(config_t *config, const option_t *option, node_t list, const char **text) {
  size_t bytes = 0;
  for (uint32_t i = 0; i < list.count; i++) {
    node_t item = document_item(config->document, list, i);
    bytes += strlen(item.text) + 1;
    if (item.kind != NODE_TEXT || i == MOST_LIST_ITEMS || bytes > CONFIG_MOST_BYTES)
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s takes a list of at most %d plain values", option->name,
                       MOST_LIST_ITEMS);
  }
  char *joined = calloc(bytes + 1, 1);
  char *end = joined;
  for (uint32_t i = 0; joined && i < list.count; i++)
    end = stpcpy(stpcpy(end, i > 0 ? "," : ""), document_item(config->document, list, i).text);
  return texts_keep(&config->texts, joined, text);
}

static mfab_status_t store_flag(const char *text, bool *flag) {
  static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
    *flag = i % 2;
    if (strcasecmp(text, words[i]) == 0)
      return MFAB_OK;
  }
  return mfab_fail(MFAB_ERR_ARGUMENT, "takes true or false");
}

static mfab_status_t resolve(config_t *config, const option_t *option, const char **text) {
  if (option->kind < OPTION_INPUT)
    return MFAB_OK;
  if (name_is_url(*text))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s takes a file, and not a URL", option->name);
  bool is_program = option->kind == OPTION_PROGRAM;
  mfab_status_t status =
      (is_program ? value_resolve_program : value_resolve)(&config->texts, config->folder, text);
  bool is_read = is_program ? **text == '/' && !strchr(*text, ':') : option->kind == OPTION_INPUT;
  if (status >= 0 && is_read && access(*text, R_OK) != 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: cannot read %s: %s", option->name, *text, strerror(errno));
  return status;
}

/* An error quotes the value as it was typed, so never a variable's. */
static mfab_status_t read_value(config_t *config, entry_t *entry, node_t value, void *keys) {
  const option_t *option = entry->option;
  bool takes_list = option->kind == OPTION_LIST || option->kind == OPTION_WEIGHTS;
  const char *typed = value.text;
  if (value.kind == NODE_MAP || (value.kind == NODE_LIST && !takes_list))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s takes one value; put quotes around one that starts with { or [",
                     option->name);
  mfab_status_t status = value.kind == NODE_LIST ? join_list(config, option, value, &typed) : MFAB_OK;
  if (status >= 0)
    status = value_expand(&config->texts, typed, strcmp(option->name, "url") == 0, &entry->text);
  if (status >= 0 && (value.kind == NODE_NULL || !*entry->text))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s has no value", option->name);
  if (status >= 0)
    status = resolve(config, option, &entry->text);
  if (status < 0)
    return status;
  status = option->kind == OPTION_FLAG ? store_flag(entry->text, (bool *)((char *)keys + option->offset))
                                       : option_store(option, entry->text, keys);
  return status < 0 ? mfab_fail(status, "%s %s, not '%.100s'", option->name, mfab_last_error(), typed)
                    : MFAB_OK;
}

/* The value of `cameras` is left in `*cameras`. */
static mfab_status_t read_map(config_t *config, node_t map, const option_t *const *tables, void *keys,
                              entries_t *entries, node_t *cameras) {
  for (uint32_t i = 0; i < map.count; i += 2) {
    node_t key = document_item(config->document, map, i);
    node_t value = document_item(config->document, map, i + 1);
    const option_t *option = keys_find(tables, key.text);
    if (!option)
      return at_line(config, key.line, keys_refuse(tables, key.text, value.kind != NODE_NULL));
    const entry_t *earlier = entry_named(entries, option->name);
    if (earlier)
      return at_line(config, key.line,
                     mfab_fail(MFAB_ERR_ARGUMENT, "%s is given on line %u too", option->name, earlier->line));
    entry_t *entry = &entries->each[entries->count++];
    *entry = (entry_t){option, key.line, ""};
    mfab_status_t status = MFAB_OK;
    if (strcmp(option->name, "cameras") == 0)
      *cameras = value;
    else
      status = at_line(config, key.line, read_value(config, entry, value, keys));
    if (status < 0)
      return status;
  }
  return MFAB_OK;
}

/* Sets `*secret` from the file of the key `file_key`, if the map has that. */
static mfab_status_t read_secret(config_t *config, const entries_t *entries, const char *file_key,
                                 const char **secret) {
  const entry_t *entry = entry_named(entries, file_key);
  if (!entry)
    return MFAB_OK;
  return at_line(config, entry->line,
                 *secret ? mfab_fail(MFAB_ERR_ARGUMENT, "%s is given, and so is the secret itself", file_key)
                         : value_read_secret(&config->texts, entry->text, secret));
}

static mfab_status_t complete_location(config_t *config, camera_keys_t *camera) {
  mfab_source_t *source = &camera->source;
  if (!source->location)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the camera %s has no url", source->name);
  source->is_secret = strstr(source->location, "://") && strncmp(source->location, "file:", 5) != 0;
  if (!camera->user && !camera->password)
    return source->is_secret || strncmp(source->location, "file:", 5) == 0
               ? MFAB_OK
               : value_resolve(&config->texts, config->folder, &source->location);
  char *joined = NULL;
  mfab_status_t status = login_join(source->location, camera->user, camera->password, &joined);
  return status < 0 ? status : texts_keep(&config->texts, joined, &source->location);
}

static mfab_status_t read_name(config_t *config, node_t key, uint32_t index, const char **name) {
  if (!*key.text || strstr(key.text, "://"))
    return mfab_fail(MFAB_ERR_ARGUMENT, "a camera starts with its name, as in gate: rtsp://...");
  if (strlen(key.text) > MFAB_SITE_MAX_NAME)
    return mfab_fail(MFAB_ERR_LIMIT, "a camera's name has over %d bytes", MFAB_SITE_MAX_NAME);
  for (const char *at = key.text; *at; at++)
    if ((unsigned char)*at < ' ' || *at == '\177')
      return mfab_fail(MFAB_ERR_ARGUMENT, "a camera's name holds a control character");
  if (keys_find(camera_key_tables, key.text))
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "%s is a key of a camera, and stands where a name should; check its "
                     "indentation",
                     key.text);
  for (uint32_t i = 0; i < index; i++)
    if (strcmp(config->sources[i].name, key.text) == 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "the camera %s is given on line %u too", key.text,
                       config->camera_lines[i]);
  return texts_keep(&config->texts, strdup(key.text), name);
}

static mfab_status_t read_camera(config_t *config, node_t key, node_t value, uint32_t index) {
  camera_keys_t camera = {0};
  entries_t entries = {0};
  node_t unused;
  mfab_status_t status = at_line(config, key.line, read_name(config, key, index, &camera.source.name));
  if (status >= 0 && value.kind == NODE_MAP)
    status = read_map(config, value, camera_key_tables, &camera, &entries, &unused);
  else if (status >= 0 && value.kind != NODE_NULL)
    status =
        at_line(config, key.line,
                read_value(config, &(entry_t){keys_find(camera_key_tables, "url"), 0, ""}, value, &camera));
  if (status >= 0)
    status = read_secret(config, &entries, "password-file", &camera.password);
  if (status >= 0)
    status = at_line(config, key.line, complete_location(config, &camera));
  config->sources[index] = camera.source;
  config->camera_lines[index] = key.line;
  return status;
}

static mfab_status_t read_cameras(config_t *config, node_t cameras) {
  uint32_t count = cameras.count / 2;
  if (cameras.kind == NODE_TEXT || (cameras.kind == NODE_LIST && cameras.count > 0))
    return at_line(config, cameras.line,
                   mfab_fail(MFAB_ERR_ARGUMENT,
                             "cameras takes a name for each, as in gate: rtsp://..., with no "
                             "dash before it"));
  if (count > MFAB_MAX_PRODUCERS)
    return at_line(
        config, cameras.line,
        mfab_fail(MFAB_ERR_LIMIT, "there are %u cameras; the most is %d", count, MFAB_MAX_PRODUCERS));
  config->sources = calloc(count + 1, sizeof *config->sources);
  config->camera_lines = calloc(count + 1, sizeof *config->camera_lines);
  if (!config->sources || !config->camera_lines)
    return out_of_host_memory();
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < count; i++)
    status = read_camera(config, document_item(config->document, cameras, 2 * i),
                         document_item(config->document, cameras, 2 * i + 1), i);
  config->keys.run.site.sources = config->sources;
  config->keys.run.site.source_count = count;
  return status;
}

static mfab_status_t read_site(config_t *config) {
  run_options_t *run = &config->keys.run;
  node_t root = document_root(config->document);
  node_t cameras = {.text = ""};
  if (root.kind == NODE_TEXT || root.kind == NODE_LIST)
    return at_line(config, root.line,
                   mfab_fail(MFAB_ERR_ARGUMENT, "the file takes keys with their values, such as focus: 16"));
  mfab_status_t status = read_map(config, root, site_key_tables, &config->keys, &config->entries, &cameras);
  if (status >= 0 && !entry_named(&config->entries, "cameras"))
    return at_line(config, root.line,
                   mfab_fail(MFAB_ERR_ARGUMENT, "the key cameras is missing; for none, write cameras: {}"));
  if (status >= 0)
    status = read_secret(config, &config->entries, "token-file", &run->site.token);
  if (status >= 0)
    status = read_cameras(config, cameras);
  run->fabric.size = sizeof run->fabric;
  run->site.size = sizeof run->site;
  run->site.fabric = &run->fabric;
  run->site.config = &config->given;
  config->given.options = &run->site;
  config->given.layout = run->layout;
  config->given.labels = run->labels;
  config->given.picture_width = run->picture[0];
  config->given.picture_height = run->picture[1];
  return status;
}

/* The folder is that of the name, and not of a link's target, which may move with each change. */
static mfab_status_t start(const char *path, mfab_site_config_t **given) {
  config_t *config = calloc(1, sizeof *config);
  *given = config ? &config->given : NULL;
  if (!config)
    return out_of_host_memory();
  config->holders = 1;
  char *folder = path_folder(path);
  if (!folder)
    return mfab_fail(MFAB_ERR_ARGUMENT, "cannot read %s: %s", path, strerror(errno));
  mfab_status_t status = texts_keep(&config->texts, folder, &config->folder);
  if (status >= 0)
    status = texts_keep(&config->texts, strdup(path), &config->shown_path);
  if (status < 0)
    return status;
  char *absolute = NULL;
  return asprintf(&absolute, "%s/%s", config->folder, basename(path)) < 0
             ? out_of_host_memory()
             : texts_keep(&config->texts, absolute, &config->given.path);
}

static mfab_status_t parse(config_t *config, const char *bytes, size_t count) {
  mfab_status_t status = document_parse(bytes, count, &config->document);
  if (status == MFAB_ERR_ARGUMENT || status == MFAB_ERR_LIMIT)
    mfab_fail(status, "%s:%s", config->shown_path, mfab_last_error());
  if (status >= 0)
    status = read_site(config);
  document_close(config->document);
  return status;
}

mfab_status_t config_parse(const char *path, const char *bytes, size_t count, mfab_site_config_t **config) {
  mfab_status_t status = start(path, config);
  return status < 0 ? status : parse((config_t *)*config, bytes, count);
}

static mfab_status_t read_file(const char *path, mfab_site_config_t **given) {
  const char *bytes = "";
  size_t count = 0;
  mfab_status_t status = start(path, given);
  config_t *config = (config_t *)*given;
  if (status >= 0)
    status = value_read_file(&config->texts, path, CONFIG_MOST_BYTES, &config->file, &bytes, &count);
  return status < 0 ? status : parse(config, bytes, count);
}

mfab_status_t mfab_site_read_config(const char *path, mfab_site_config_t **config) {
  if (!path || !config)
    return mfab_fail(MFAB_ERR_ARGUMENT, "mfab_site_read_config needs a path, and a place for the config");
  locale_t locale = use_c_locale();
  mfab_status_t status = read_file(path, config);
  restore_locale(locale);
  if (status >= 0)
    return MFAB_OK;
  mfab_site_free_config(*config);
  *config = NULL;
  return fail_without_secrets(status);
}

void mfab_site_free_config(mfab_site_config_t *given) {
  config_t *config = (config_t *)given;
  if (!config || --config->holders > 0)
    return;
  texts_free(&config->texts);
  free(config->sources);
  free(config->camera_lines);
  free(config);
}

void config_retain(const mfab_site_config_t *config) {
  ((config_t *)config)->holders++;
}

const struct stat *config_file(const mfab_site_config_t *config) {
  return &((const config_t *)config)->file;
}

/* The first of `a`'s keys that `b` lacks or gives otherwise. */
static const entry_t *first_difference(const config_t *a, const config_t *b) {
  for (const entry_t *entry = a->entries.each; entry < a->entries.each + a->entries.count; entry++) {
    const entry_t *other = entry_named(&b->entries, entry->option->name);
    bool has_new_token = strcmp(entry->option->name, "token-file") == 0 && other &&
                         strcmp(a->keys.run.site.token, b->keys.run.site.token) != 0;
    if (!other || strcmp(entry->text, other->text) != 0 || has_new_token)
      return entry;
  }
  return NULL;
}

mfab_status_t config_require_same_site(const mfab_site_config_t *config, const mfab_site_config_t *later) {
  const config_t *before = (const config_t *)config;
  const config_t *after = (const config_t *)later;
  const entry_t *changed = first_difference(after, before);
  const entry_t *gone = first_difference(before, after);
  if (changed)
    return at_line(after, changed->line,
                   mfab_fail(MFAB_ERR_STATE, "a change of %s needs a restart", changed->option->name));
  return gone ? mfab_fail(MFAB_ERR_STATE, "%s: taking %s away needs a restart", after->shown_path,
                          gone->option->name)
              : MFAB_OK;
}

mfab_status_t config_locate_error(const mfab_site_config_t *given, mfab_status_t status) {
  const config_t *config = (const config_t *)given;
  const char *text = mfab_last_error();
  if (status >= 0 || !config)
    return status;
  for (uint32_t i = 0; i < config->keys.run.site.source_count; i++) {
    size_t length = strlen(config->sources[i].name);
    if (strncmp(text, config->sources[i].name, length) == 0 && strncmp(text + length, ": ", 2) == 0)
      return at_line(config, config->camera_lines[i], status);
  }
  const char *option = strncmp(text, "--", 2) == 0 ? text : strstr(text, " --");
  const char *name = option ? option + strspn(option, " -") : "";
  const entry_t *entry = find_entry(&config->entries, name, strspn(name, "abcdefghijklmnopqrstuvwxyz"));
  return entry ? at_line(config, entry->line, status) : status;
}
