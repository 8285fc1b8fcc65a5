#include "consensus/decide/reconfigure.h"

#include "local/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void mfab_reconfigurer_free(mfab_reconfigurer_t *reconfigurer) {
  mfab_config_destroy(reconfigurer->coming);
  mfab_config_destroy(reconfigurer->current);
  mfab_config_destroy(reconfigurer->former);
  free(reconfigurer->proposal);
}

static mfab_status_t check_version(const mfab_config_t *config, uint64_t asked) {
  if (!asked || asked == config->version + 1)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_STATE, "the proposal is for version %" PRIu64 ", and the next is %" PRIu64, asked,
                   config->version + 1);
}

mfab_status_t mfab_reconfigurer_judge(mfab_reconfigurer_t *reconfigurer, const mfab_config_t *config,
                                      const mfab_packed_proposal_t *proposal, uint64_t round,
                                      const bool *present) {
  if (reconfigurer->coming)
    return mfab_fail(MFAB_ERR_PEER, "rank %u made a proposal before the last one was in force",
                     proposal->proposer);
  mfab_status_t status = mfab_proposal_copy(&reconfigurer->proposal, proposal);
  if (status != MFAB_OK)
    return status;
  const mfab_change_t *changes = mfab_proposal_changes(reconfigurer->proposal);
  status = check_version(config, proposal->version);
  if (status == MFAB_OK)
    status = mfab_config_amend(config, changes, proposal->change_count, round + MFAB_RECONFIGURE_LAG, present,
                               &reconfigurer->coming);
  if (status == MFAB_ERR_MEMORY) /* the other ranks may have had enough, so it is no verdict */
    return status;
  bool accepted = status == MFAB_OK;
  (void)snprintf(reconfigurer->refusal, sizeof reconfigurer->refusal, "%s",
                 accepted ? "" : mfab_last_error());
  reconfigurer->verdict = (mfab_reconfiguration_t){.status = status,
                                                   .proposer = (int32_t)proposal->proposer,
                                                   .refusal = reconfigurer->refusal,
                                                   .round = accepted ? reconfigurer->coming->round : 0,
                                                   .version = config->version + accepted,
                                                   .changes = changes,
                                                   .change_count = proposal->change_count,
                                                   .note_bytes = proposal->note_bytes,
                                                   .note = mfab_proposal_note(reconfigurer->proposal)};
  return MFAB_OK;
}

const mfab_config_t *mfab_reconfigurer_enact(mfab_reconfigurer_t *reconfigurer) {
  mfab_config_destroy(reconfigurer->former);
  reconfigurer->former = reconfigurer->current;
  reconfigurer->current = reconfigurer->coming;
  reconfigurer->coming = NULL;
  return reconfigurer->current;
}
