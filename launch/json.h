/* Builds JSON with Jansson, where the build has it. A failed allocation passes up as NULL, so only the whole
 * value needs a check. */
#ifndef MAILFAB_LAUNCH_JSON_H
#define MAILFAB_LAUNCH_JSON_H

#include <mailfab/status.h>

/* `option` is the one that asks for JSON, such as "--summary". */
static inline mfab_status_t require_jansson(const char *option) {
  return MAILFAB_HAS_JANSSON
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_UNAVAILABLE,
                         "%s needs Jansson, which this build lacks; install libjansson-dev and build again",
                         option);
}

#if MAILFAB_HAS_JANSSON
#include <jansson.h>

/* These two take `value` over and return the container. If either is NULL, they free the other and return
 * NULL. */
static inline json_t *with_element(json_t *array, json_t *value) {
  if (json_array_append_new(array, value) == 0)
    return array;
  json_decref(array);
  return NULL;
}

static inline json_t *with_key(json_t *object, const char *key, json_t *value) {
  if (json_object_set_new(object, key, value) == 0)
    return object;
  json_decref(object);
  return NULL;
}
#endif

#endif
