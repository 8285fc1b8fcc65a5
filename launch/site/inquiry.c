/* What a program may ask a site about its sources. */
#include "launch/site/site_state.h"

#include <string.h>

uint32_t mfab_site_source_count(const mfab_site_t *site) {
  return site ? site->camera_count : 0;
}

mfab_status_t mfab_site_get_source(const mfab_site_t *site, uint32_t source, mfab_source_status_t *status) {
  if (!site || !status || status->size < sizeof status->size)
    return mfab_fail(MFAB_ERR_ARGUMENT, "mfab_site_get_source needs a site, and a status with its size");
  if (site->camera_count == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no source yet");
  if (source >= site->camera_count)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no source %u; they count from 0 to %u", source,
                     site->camera_count - 1);
  const source_facts_t *facts = &site->facts[source];
  mfab_source_status_t known = {.size = status->size < sizeof known ? status->size : sizeof known,
                                .name = site->names[source] ? site->names[source] : "",
                                .health = health_name(facts->health),
                                .decoder = decoder_name(facts->decoder),
                                .home = site->homes[source].rank,
                                .width = facts->width,
                                .height = facts->height,
                                .frames = facts->frames,
                                .dropped = facts->dropped,
                                .outages = facts->outages};
  memcpy(status, &known, known.size);
  return MFAB_OK;
}
