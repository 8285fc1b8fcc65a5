/* Opens the sources whose home is this rank, a few at a time, and within the rank's limits. */
#ifndef MAILFAB_SITE_OPENING_H
#define MAILFAB_SITE_OPENING_H

#include "launch/site/site_state.h"

/* The first attempt opens every source. The second gives the live cameras that were down more time. The
 * second and third also wait for cameras that have sent no keyframe. Each ends before the peers' patience. */
enum { OPENING_ATTEMPTS = 3 };

/* Checks what can be checked before any source opens, and readies the decoders. */
mfab_status_t opening_prepare(site_t *site);
reader_options_t opening_options(const site_t *site, const mfab_source_t *source);
/* See source_facts_t. */
bool opening_is_fixed(const char *location);
/* Sets the facts of each source that opens. */
mfab_status_t opening_attempt(site_t *site, int attempt);

/* A home gives up on a source before its peers give up on the home, so that the error names the source. */
static inline double opening_silence_s(const site_t *site) {
  return site->device_info.timeout_s * (site->ranks > 1 ? 0.75 : 1);
}

#endif
