/* A site's own copy of its options, checked and with the defaults filled in. */
#ifndef MAILFAB_SITE_OPTIONS_H
#define MAILFAB_SITE_OPTIONS_H

#include <mailfab/site.h>

/* In the copy, `focus` is the number of tiles, and each source has its own mask. A run has at least one
 * source: the built-in scene has no location. `fabric` is the caller's still. Free it after an error too. */
mfab_status_t site_options_copy(const mfab_site_options_t *given, mfab_site_options_t *copy);
void site_options_free(mfab_site_options_t *copy);

enum { SHARED_OPTIONS = 16 };

/* The options that every rank must give alike, as the user would write their values. */
typedef struct shared_options {
  struct shared_option {
    char name[24];
    char value[24];
  } each[SHARED_OPTIONS];
} shared_options_t;

shared_options_t site_options_list_shared(const mfab_site_options_t *options);
/* Fails if the options of `rank` differ from those of `other`, and names the first. */
mfab_status_t site_options_compare(const mfab_site_options_t *options, int rank,
                                   const shared_options_t *theirs, int other);
/* Collective. Fails on every rank if an option that they share differs, and names it. */
mfab_status_t site_options_require_same(const mfab_site_options_t *options, mfab_fabric_t *fabric);

#endif
