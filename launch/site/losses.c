/* What a run does about ranks that die: the next rank writes the outputs, and their sources count as ended.
 */
#include "launch/site/roster.h"

#include <stdlib.h>

/* A home tells every rank when a source ends, since it may not live to give its totals. */
typedef struct ending {
  uint64_t source;
  uint64_t frames;
} ending_t;

static mfab_status_t read_ending(void *context, int from, const void *body, size_t bytes) {
  site_t *site = context;
  const ending_t *ending = body;
  if (bytes != sizeof *ending || ending->source >= site->camera_count)
    return mfab_fail(MFAB_ERR_PEER, "rank %d announced the end of no source", from);
  site->cameras[ending->source].ended = true;
  site->cameras[ending->source].final_frames = ending->frames;
  return MFAB_OK;
}

mfab_status_t losses_prepare(site_t *site) {
  site->lost = calloc((size_t)site->ranks, sizeof *site->lost);
  if (!site->lost)
    return out_of_host_memory();
  site->survives = mfab_fabric_tolerates_loss(site->fabric);
  messenger_listen(site->messenger, MESSAGE_ENDING, read_ending, site);
  return MFAB_OK;
}

mfab_status_t losses_announce_end(site_t *site, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  ending_t ending = {source, site->facts[source].frames};
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; site->survives && !site->roster && !camera->ended && status >= 0 && rank < site->ranks;
       rank++)
    if (rank != site->rank)
      status = messenger_send(site->messenger, rank, MESSAGE_ENDING, &ending, sizeof ending);
  camera->ended = true;
  return status;
}

mfab_status_t losses_notice(site_t *site) {
  for (int rank = 0; site->survives && rank < site->ranks; rank++) {
    if (site->lost[rank] || !mfab_fabric_is_lost(site->fabric, rank))
      continue;
    site->lost[rank] = true;
    for (uint32_t i = (uint32_t)rank; i < site->camera_count; i += (uint32_t)site->ranks)
      if (!site->roster)
        site->facts[i].frames = site->options.live ? site->cameras[i].known_frames : site->rounds_played;
    if (site->roster)
      roster_note_loss(site);
    int writer = site->writer;
    while (site->lost[site->writer])
      site->writer++;
    if (site->writer != site->rank)
      continue;
    site_warn(site, "rank %d died; its %s", rank,
              site->roster ? "cameras move to the others" : "sources have ended");
    if (writer != site->rank && outputs_on_take_over(site_outputs(site)) < 0)
      return MFAB_ERR_SYSTEM;
  }
  return MFAB_OK;
}

mfab_status_t losses_count_frames(site_t *site) {
  mfab_status_t status = site->survives ? messenger_receive(site->messenger) : MFAB_OK;
  for (uint32_t i = 0; i < site->camera_count; i++) {
    camera_t *camera = &site->cameras[i];
    if (site->lost[i % (uint32_t)site->ranks] && camera->ended &&
        (site->options.live || camera->final_frames < site->facts[i].frames))
      site->facts[i].frames = camera->final_frames;
  }
  return status;
}
