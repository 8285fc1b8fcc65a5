/* Tells of ranks that are lost or have returned, as soon as this rank knows, and has the next writer take the
 * outputs over. Their sources move only by a decision; see homes.h. */
#include "launch/site/site_state.h"

#include <stdlib.h>

mfab_status_t losses_prepare(site_t *site) {
  site->lost = calloc((size_t)site->ranks, sizeof *site->lost);
  site->attendees = calloc((size_t)site->ranks, sizeof *site->attendees);
  if (!site->lost || !site->attendees)
    return out_of_host_memory();
  site->survives = mfab_fabric_tolerates_loss(site->fabric);
  mfab_status_t status = messenger_open(site->fabric, &site->messenger);
  for (int rank = 0; status >= 0 && rank < site->ranks; rank++) {
    site->attendees[rank].seat = (mfab_seat_t){.size = sizeof(mfab_seat_t), .is_agreed = true};
    site->lost[rank] = site->options.service && messenger_has_lost(site->messenger, rank);
  }
  if (status >= 0 && !site->is_guest)
    site->writer = messenger_writer(site->messenger);
  return status;
}

static void tell_loss(const site_t *site, int rank) {
  mfab_member_info_t member = {.size = sizeof member};
  (void)mfab_fabric_get_member(site->fabric, rank, &member); /* the rank is the job's own */
  if (member.last_loss == MFAB_RANK_LEFT)
    site_notify(site, "rank %d has left", rank);
  else
    site_warn(site, "rank %d %s; its %s move to the others", rank,
              member.last_loss == MFAB_RANK_EVICTED ? "was silent, and is evicted" : "died",
              site->options.service ? "cameras" : "sources");
}

void losses_note_return(site_t *site, int rank) {
  if (site->writer == site->rank && !site->lost[rank])
    tell_loss(site, rank);
  site->lost[rank] = false;
  outputs_on_return(site_outputs(site), rank);
  if (site->writer == site->rank)
    site_notify(site, "rank %d has joined", rank);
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
      tell_loss(site, rank);
  }
  return writer != site->rank && site->writer == site->rank ? outputs_on_take_over(site_outputs(site))
                                                            : MFAB_OK;
}
