/* A site's own copies of the sources that it is given. */
#ifndef MAILFAB_CONFIG_SOURCE_LIST_H
#define MAILFAB_CONFIG_SOURCE_LIST_H

#include <mailfab/site.h>

#include <string.h>

typedef struct source_list {
  mfab_source_t *each;
  uint32_t count;
} source_list_t;

/* Clears `*copied` when memory runs out. */
static inline const char *copy_text(const char *text, bool *copied) {
  char *copy = text ? strdup(text) : NULL;
  *copied &= copy || !text;
  return copy;
}

/* Free a copy after an error too. */
mfab_status_t source_copy(const mfab_source_t *source, mfab_source_t *copy);
void source_free(mfab_source_t *copy);

/* A source that has no mask gets `mask`, which may be NULL. Free the list after an error too. */
mfab_status_t source_list_copy(const mfab_source_t *sources, uint32_t count, const char *mask,
                               source_list_t *list);
void source_list_free(source_list_t *list);

/* Whether the sources suit a site with these options. An error about a named source begins with its name. */
mfab_status_t sources_check(const mfab_site_options_t *options, const mfab_source_t *sources, uint32_t count);
/* Reads each mask. */
mfab_status_t sources_check_masks(const mfab_source_t *sources, uint32_t count);
/* Puts the name or the number of the source before this thread's last error, if `status` is one. */
mfab_status_t source_blame(const mfab_source_t *source, uint32_t number, mfab_status_t status);

#endif
