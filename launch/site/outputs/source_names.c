#include "launch/site/outputs/source_names.h"

#include "launch/first_error.h"
#include "launch/hash.h"
#include "launch/site/outputs/text.h"

#include <stdlib.h>

mfab_status_t source_names_open(source_names_t *names, const snapshot_t *site) {
  uint32_t capacity = snapshot_capacity(site);
  names->each = calloc((size_t)capacity + 1, sizeof *names->each);
  names->capacity = names->each ? capacity : 0;
  return names->each ? source_names_renew(names, site) : out_of_host_memory();
}

bool source_names_still_hold(const source_names_t *names, const snapshot_t *site, uint32_t source) {
  const source_name_t *name = &names->each[source];
  return site->names[source] && name->text && name->hash == hash_text(site->names[source]);
}

/* The former slot gives the name up, so that only one slot can pass its counts on. */
static uint32_t take_from_former(source_names_t *names, const snapshot_t *site, uint32_t source,
                                 uint64_t hash) {
  for (uint32_t i = 0; site->service && i < site->source_count; i++)
    if (!site->names[i] && names->each[i].hash == hash) {
      names->each[i].hash = 0;
      return i;
    }
  return source;
}

mfab_status_t source_names_renew(source_names_t *names, const snapshot_t *site) {
  for (uint32_t i = 0; i < site->source_count; i++) {
    source_name_t *name = &names->each[i];
    name->is_new = false;
    if (!site->names[i] || source_names_still_hold(names, site, i))
      continue;
    char *text = text_as_utf8(site->names[i]);
    if (!text)
      return out_of_host_memory();
    free(name->text);
    uint64_t hash = hash_text(site->names[i]);
    *name = (source_name_t){text, hash, true, take_from_former(names, site, i, hash)};
  }
  return MFAB_OK;
}

void source_names_close(source_names_t *names) {
  for (uint32_t i = 0; i < names->capacity; i++)
    free(names->each[i].text);
  free(names->each);
}
