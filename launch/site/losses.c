/* Tells of ranks that are lost or have returned, as soon as this rank knows, and has the next writer take the
 * outputs over. Their sources move only by a decision; see homes.h. */
#include "launch/site/site_state.h"

#include <stdlib.h>

mfab_status_t losses_prepare(site_t *site) {
  site->lost = calloc((size_t)site->ranks, sizeof *site->lost);
  site->attendees = calloc((size_t)site->ranks, sizeof *site->attendees);
  if (!site->lost || !site->attendees)
    return out_of_host_memory();
  for (int rank = 0; rank < site->ranks; rank++)
    site->attendees[rank].seat = (mfab_seat_t){.size = sizeof(mfab_seat_t), .is_agreed = true};
  site->survives = mfab_fabric_tolerates_loss(site->fabric);
  return messenger_open(site->fabric, &site->messenger);
}

mfab_status_t losses_notice(site_t *site) {
  if (!site->survives)
    return MFAB_OK;
  int writer = site->writer;
  site->writer = messenger_writer(site->messenger);
  for (int rank = 0; rank < site->ranks; rank++) {
    if (site->lost[rank] || !messenger_has_lost(site->messenger, rank))
      continue;
    site->lost[rank] = true;
    if (site->writer == site->rank)
      site_warn(site, "rank %d died; its %s move to the others", rank,
                site->options.service ? "cameras" : "sources");
  }
  return writer != site->rank && site->writer == site->rank ? outputs_on_take_over(site_outputs(site))
                                                            : MFAB_OK;
}
