/* The sources' names as valid UTF-8. A vacant slot keeps its last name, since objects come after their round.
 */
#ifndef MAILFAB_OUTPUTS_SOURCE_NAMES_H
#define MAILFAB_OUTPUTS_SOURCE_NAMES_H

#include "launch/site/outputs/snapshot.h"

typedef struct source_name {
  char *text;      /* NULL for a slot that has never had a camera */
  uint64_t hash;   /* tells ranks whether they speak of the same camera */
  bool is_new;     /* the last renewal gave the slot this name */
  uint32_t former; /* of a new name: the vacant slot that had it last, or else its own */
} source_name_t;

typedef struct source_names {
  source_name_t *each;
  uint32_t capacity;
} source_names_t;

/* Close them after an error too. */
mfab_status_t source_names_open(source_names_t *names, const snapshot_t *site);
mfab_status_t source_names_renew(source_names_t *names, const snapshot_t *site);
void source_names_close(source_names_t *names);

/* Before a renewal: whether the slot still has the camera that the names know. */
bool source_names_still_hold(const source_names_t *names, const snapshot_t *site, uint32_t source);

static inline const char *source_name(const source_names_t *names, uint32_t source) {
  return names->each[source].text ? names->each[source].text : "";
}

#endif
