#include "launch/site/config/source_list.h"

#include "launch/first_error.h"
#include "launch/path.h"
#include "launch/site/sources/mask.h"

#include <mailfab/decision.h>

#include <stdlib.h>

enum { MOST_TEXT_BYTES = 1 << 15 };
#define MASK_TIMEOUT_S 10.0

mfab_status_t source_copy(const mfab_source_t *source, mfab_source_t *copy) {
  bool copied = true;
  *copy = *source;
  copy->location = copy_text(source->location, &copied);
  copy->name = copy_text(source->name, &copied);
  copy->mask = copy_text(source->mask, &copied);
  copy->classes = copy_text(source->classes, &copied);
  return copied ? MFAB_OK : out_of_host_memory();
}

void source_free(mfab_source_t *copy) {
  free((void *)copy->location);
  free((void *)copy->name);
  free((void *)copy->mask);
  free((void *)copy->classes);
  *copy = (mfab_source_t){0};
}

mfab_status_t source_list_copy(const mfab_source_t *sources, uint32_t count, const char *mask,
                               source_list_t *list) {
  *list = (source_list_t){.each = calloc(count + 1, sizeof *list->each)};
  mfab_status_t status = list->each ? MFAB_OK : out_of_host_memory();
  while (status >= 0 && list->count < count) {
    mfab_source_t source = sources[list->count];
    source.mask = source.mask ? source.mask : mask;
    status = source_copy(&source, &list->each[list->count++]);
  }
  return status;
}

void source_list_free(source_list_t *list) {
  for (uint32_t i = 0; i < list->count; i++)
    source_free(&list->each[i]);
  free(list->each);
  *list = (source_list_t){0};
}

mfab_status_t source_blame(const mfab_source_t *source, uint32_t number, mfab_status_t status) {
  if (status >= 0)
    return status;
  return source->name ? mfab_fail(status, "%s: %s", source->name, mfab_last_error())
                      : mfab_fail(status, "source %u: %s", number, mfab_last_error());
}

static mfab_status_t check_settings(const mfab_site_options_t *options, const mfab_source_t *source) {
  uint32_t cap = source->cap > 0 ? source->cap : options->cap;
  uint32_t floor = source->floor > 0 ? source->floor : options->floor;
  if (source->classes && !options->detector)
    return mfab_fail(MFAB_ERR_ARGUMENT, "classes needs a detector");
  if (source->cap > MFAB_MAX_FOCUS || source->floor > MFAB_MAX_FOCUS)
    return mfab_fail(MFAB_ERR_LIMIT, "a cap or a floor is at most %d", MFAB_MAX_FOCUS);
  if ((source->cap > 0 || source->floor > 0) && cap > 0 && floor > cap)
    return mfab_fail(MFAB_ERR_ARGUMENT, "its floor of %u is above its cap of %u", floor, cap);
  if (!(source->rate >= 0 && source->rate <= 1e9))
    return mfab_fail(MFAB_ERR_ARGUMENT, "its rate is %g, which is no number of frames a second",
                     source->rate);
  if (source->is_secret && !source->name)
    return mfab_fail(MFAB_ERR_ARGUMENT, "its location is a secret, so it needs a name");
  return MFAB_OK;
}

static mfab_status_t check_for_service(const mfab_site_options_t *options, const mfab_source_t *source) {
  const char *mask = source->mask ? source->mask : options->mask;
  const char *texts[] = {source->location, source->mask, source->classes};
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
    if (texts[i] && strlen(texts[i]) > MOST_TEXT_BYTES)
      return mfab_fail(MFAB_ERR_LIMIT, "one of its settings has over %d bytes", MOST_TEXT_BYTES);
  if (source->name && (!*source->name || strlen(source->name) > MFAB_SITE_MAX_NAME))
    return mfab_fail(MFAB_ERR_ARGUMENT, "a name has from 1 to %d bytes", MFAB_SITE_MAX_NAME);
  if (!*source->location || strcmp(source->location, "-") == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a service reads files and URLs, and not standard input");
  /* A service reads a mask again and again, and a pipe would hold up every later change. */
  if (mask && !path_is_ordinary(mask))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the mask %s is not an ordinary file", mask);
  return MFAB_OK;
}

mfab_status_t sources_check(const mfab_site_options_t *options, const mfab_source_t *sources,
                            uint32_t count) {
  static const mfab_source_t blank;
  uint32_t most = options->service ? MFAB_SITE_MAX_CAMERAS : MFAB_MAX_PRODUCERS;
  if (count > most)
    return mfab_fail(MFAB_ERR_LIMIT, "there are %u sources; the most is %u", count, most);
  for (uint32_t i = 0; i < count; i++) {
    if (!sources || !sources[i].location)
      return mfab_fail(MFAB_ERR_ARGUMENT, "source %u has no location", i);
    if (memcmp(sources[i].reserved, blank.reserved, sizeof blank.reserved) != 0 ||
        memcmp(sources[i].reserved_bytes, blank.reserved_bytes, sizeof blank.reserved_bytes) != 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "source %u sets a field that this version lacks", i);
    mfab_status_t status = check_settings(options, &sources[i]);
    if (status >= 0 && options->service)
      status = check_for_service(options, &sources[i]);
    if (status < 0)
      return source_blame(&sources[i], i, status);
  }
  return MFAB_OK;
}

mfab_status_t sources_check_masks(const mfab_source_t *sources, uint32_t count) {
  const char *last = "";
  for (uint32_t i = 0; i < count; i++) {
    if (!sources[i].mask || strcmp(sources[i].mask, last) == 0)
      continue;
    uint8_t *mask = NULL;
    mfab_status_t status = mask_load(sources[i].mask, 1, 1, MASK_TIMEOUT_S, &mask);
    free(mask);
    if (status < 0)
      return source_blame(&sources[i], i, status);
    last = sources[i].mask;
  }
  return MFAB_OK;
}
