/* The two ranks of a pair take the same steps. Each takes a step once it has heard of the other's last, and
 * then tells of its own. All that a pair makes goes with the loss of either, so a loss at any step leaves the
 * others as they were. Whatever is amiss between the two fails the rank that enters. */
#include "fabric/linking.h"
#include "fabric/fabric_state.h"
#include "fabric/options.h"
#include "transport/links/relink.h"
#include "transport/records/relink.h"
#include "transport/tensors/disposal.h"
#include "transport/tensors/receiver.h"
#include "transport/tensors/sender.h"

#include <stdlib.h>
#include <string.h>

typedef enum step { INTRODUCE, MAP, PROVE, AIM, START, RESUME, LINK, STEPS } step_t;

typedef struct card {
  int64_t settings[MFAB_SHARED_SETTINGS];
  mfab_link_card_t link;
  mfab_channel_card_t channel;
  mfab_share_t rings;
  mfab_past_lives_t past;
  uint64_t progress_kind;
} card_t;

/* MFAB_MESSAGE_LINK. The first step's has a card behind it. */
typedef struct report {
  uint32_t step;
  uint32_t proven; /* the mappings, as far as they have been tried */
  uint64_t positions[MFAB_WAYS];
} report_t;

typedef struct pair {
  uint32_t taken; /* steps */
  uint32_t heard;
  bool stuck; /* until the rank that enters has failed */
  report_t said;
  report_t told;
  card_t ours;
  card_t theirs;
} pair_t;

struct mfab_linking {
  mfab_fabric_t *fabric;
  pair_t **pairs; /* by rank; null unless it is being linked */
  int pair_count;
  bool enters;
  bool has_restarted;
  mfab_disposal_t disposal;
};

static mfab_status_t fail_the_entrant(const mfab_linking_t *linking, pair_t *pair, mfab_status_t status) {
  pair->stuck = true;
  return linking->enters ? status : MFAB_QUEUED;
}

static mfab_status_t introduce(mfab_linking_t *linking, int rank, pair_t *pair) {
  mfab_fabric_t *fabric = linking->fabric;
  card_t *ours = &pair->ours;
  void *retired = NULL;
  /* The rank that enters speaks first, since NCCL halts until it is known, and the sender waits for NCCL. */
  if (!linking->enters && (pair->heard == 0 || fabric->mesh->recovering))
    return MFAB_QUEUED;
  mfab_status_t status = mfab_sender_vacate(fabric->sender, rank, &linking->disposal);
  if (status == MFAB_OK)
    status = mfab_channel_vacate(fabric->records, rank, &ours->channel);
  if (status == MFAB_OK)
    status = mfab_receiver_vacate(fabric->receiver, rank, fabric->tiles != NULL, &ours->past);
  if (status == MFAB_OK)
    status = mfab_mesh_vacate(fabric->mesh, rank, &ours->link, &retired);
  if (status != MFAB_OK)
    return status;
  mfab_shared_value_t settings[MFAB_SHARED_SETTINGS];
  mfab_fabric_list_settings(fabric, settings);
  for (size_t i = 0; i < MFAB_SHARED_SETTINGS; i++)
    ours->settings[i] = settings[i].value;
  mfab_group_share_rings(fabric->group, &ours->rings);
  ours->progress_kind = fabric->progress_kinds[fabric->mesh->rank];
  return mfab_disposal_unmap(&linking->disposal, retired);
}

static mfab_status_t map(mfab_linking_t *linking, int rank, pair_t *pair) {
  mfab_fabric_t *fabric = linking->fabric;
  void *retired = NULL;
  mfab_shared_value_t settings[MFAB_SHARED_SETTINGS];
  mfab_fabric_list_settings(fabric, settings);
  mfab_status_t status =
      mfab_group_compare(fabric->group, settings, MFAB_SHARED_SETTINGS, rank, pair->theirs.settings);
  if (status < 0)
    return fail_the_entrant(linking, pair, status);
  status = mfab_mesh_try_mapping(fabric->mesh, rank, &pair->theirs.link);
  if (status == MFAB_OK)
    status = mfab_channel_map(fabric->records, rank, &pair->theirs.channel, &retired);
  pair->said.proven = status == MFAB_OK;
  return mfab_first_error(status < 0 ? status : MFAB_OK, mfab_disposal_unmap(&linking->disposal, retired));
}

static mfab_status_t prove(mfab_linking_t *linking, int rank, pair_t *pair) {
  bool intact = false;
  mfab_status_t status = MFAB_OK;
  if (pair->said.proven && pair->told.proven)
    status = mfab_mesh_check_pattern(linking->fabric->mesh, rank, &pair->ours.link, &intact);
  pair->said.proven = intact;
  return status;
}

/* A broadcast has one position at all its receivers, so this rank's go on from the furthest that any has
 * seen.
 */
static mfab_status_t restart_broadcasts(mfab_linking_t *linking) {
  uint64_t position = 0;
  for (int rank = 0; rank < linking->fabric->mesh->size; rank++) {
    const pair_t *pair = linking->pairs[rank];
    if (pair && pair->heard == 0)
      return MFAB_QUEUED;
    if (pair)
      position = mfab_max(position, pair->theirs.channel.places.ends[MFAB_BROADCAST]);
  }
  linking->has_restarted = true;
  return mfab_channel_restart(linking->fabric->records, position);
}

/* A kernel that is running may have the rings' old targets in its cache. A free waits for every such kernel.
 */
static mfab_status_t await_kernels(mfab_linking_t *linking) {
  void *token = NULL;
  mfab_status_t status = mfab_memory_alloc(linking->fabric->device, MFAB_MEMORY_DEVICE, 1, &token);
  return status < 0 ? status : mfab_disposal_free(&linking->disposal, MFAB_MEMORY_DEVICE, token);
}

static mfab_status_t aim(mfab_linking_t *linking, int rank, pair_t *pair) {
  mfab_fabric_t *fabric = linking->fabric;
  const mfab_link_t *link = &fabric->mesh->links[rank];
  mfab_status_t status = linking->enters && !linking->has_restarted ? restart_broadcasts(linking) : MFAB_OK;
  if (status == MFAB_OK && link->lost)
    status = mfab_mesh_choose(fabric->mesh, rank, &pair->theirs.link, pair->said.proven && pair->told.proven);
  if (status == MFAB_ERR_UNAVAILABLE)
    return fail_the_entrant(linking, pair, status);
  if (status == MFAB_OK)
    status = mfab_channel_aim(fabric->records, rank, &pair->theirs.channel, linking->enters);
  if (status != MFAB_OK || !mfab_link_is_mapped(link))
    return status;
  status = mfab_group_meet_neighbour(fabric->group, rank, &pair->theirs.rings);
  return status < 0 || linking->enters ? status : await_kernels(linking);
}

static mfab_status_t start(mfab_linking_t *linking, int rank, pair_t *pair) {
  mfab_fabric_t *fabric = linking->fabric;
  if (mfab_link_is_mapped(&fabric->mesh->links[rank]) && !mfab_disposal_is_done(&linking->disposal))
    return MFAB_QUEUED;
  mfab_status_t status =
      mfab_channel_start(fabric->records, rank, &pair->theirs.channel, pair->said.positions);
  return status < 0 ? status : mfab_mesh_ship_pattern(fabric->mesh, rank, &pair->theirs.link);
}

static mfab_status_t resume(mfab_linking_t *linking, int rank, pair_t *pair) {
  mfab_fabric_t *fabric = linking->fabric;
  const mfab_link_t *link = &fabric->mesh->links[rank];
  bool intact = true;
  if (link->landed < link->expected)
    return MFAB_QUEUED;
  mfab_status_t status = mfab_mesh_check_pattern(fabric->mesh, rank, &pair->ours.link, &intact);
  if (status < 0)
    return status;
  if (!intact)
    return fail_the_entrant(linking, pair,
                            mfab_fail(MFAB_ERR_PEER,
                                      "the %s link from rank %d delivered wrong data in its test",
                                      mfab_link_name(link->kind), rank));
  return mfab_channel_resume(fabric->records, rank, &pair->theirs.channel, pair->told.positions);
}

void mfab_linking_forget(mfab_linking_t *linking, int rank) {
  linking->pair_count -= linking->pairs[rank] != NULL;
  free(linking->pairs[rank]);
  linking->pairs[rank] = NULL;
}

/* Both ranks can hear each other's traffic by now. */
static mfab_status_t open_to_traffic(mfab_linking_t *linking, int rank, pair_t *pair) {
  mfab_fabric_t *fabric = linking->fabric;
  mfab_group_finish_linking(fabric->group, rank);
  mfab_channel_link(fabric->records, rank);
  fabric->progress_kinds[rank] =
      pair->theirs.progress_kind == MFAB_PROGRESS_THREAD ? MFAB_PROGRESS_THREAD : MFAB_PROGRESS_MANUAL;
  mfab_status_t status = mfab_sender_link(fabric->sender, rank, &pair->theirs.past);
  return status < 0 ? status : mfab_regions_offer_all(fabric->regions, rank);
}

static mfab_status_t report(const mfab_linking_t *linking, int rank, pair_t *pair) {
  struct {
    report_t report;
    card_t card;
  } message = {pair->said, pair->ours};
  message.report.step = pair->taken++;
  return mfab_group_send(linking->fabric->group, rank, MFAB_MESSAGE_LINK, &message,
                         message.report.step == INTRODUCE ? sizeof message : sizeof message.report);
}

static mfab_status_t advance(mfab_linking_t *linking, int rank) {
  static mfab_status_t (*const steps[STEPS])(mfab_linking_t *, int, pair_t *) = {
      introduce, map, prove, aim, start, resume, open_to_traffic};
  pair_t *pair = linking->pairs[rank];
  while (pair->taken < STEPS && pair->taken <= pair->heard && !pair->stuck) {
    mfab_status_t status = steps[pair->taken](linking, rank, pair);
    if (status == MFAB_OK)
      status = report(linking, rank, pair);
    if (status != MFAB_OK)
      return status < 0 ? status : MFAB_OK;
  }
  if (pair->taken == STEPS && pair->heard == STEPS)
    mfab_linking_forget(linking, rank);
  return MFAB_OK;
}

/* The peer's traffic may follow its report at once, so the next step is not left to a later progress. */
static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_linking_t *linking = context;
  pair_t *pair = linking->pairs[rank];
  const report_t *told = body;
  if (!pair || bytes != sizeof *told + (pair->heard == INTRODUCE ? sizeof(card_t) : 0) ||
      told->step != pair->heard || pair->heard > pair->taken || pair->heard == STEPS)
    return mfab_fail_malformed(rank, "a step of its link is out of turn");
  pair->told = *told;
  mfab_status_t status = MFAB_OK;
  if (pair->heard++ == INTRODUCE) {
    memcpy(&pair->theirs, told + 1, sizeof pair->theirs);
    status = mfab_mesh_take_card(linking->fabric->mesh, rank, &pair->theirs.link);
  }
  return status < 0 ? status : advance(linking, rank);
}

mfab_status_t mfab_linking_open(mfab_fabric_t *fabric, mfab_linking_t **linking) {
  mfab_linking_t *made = *linking = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a fabric");
  made->fabric = fabric;
  made->enters = mfab_group_is_outside(fabric->group);
  made->pairs = (pair_t **)calloc((size_t)fabric->mesh->size, sizeof(pair_t *));
  mfab_disposal_open(&made->disposal, fabric->device);
  mfab_group_listen(fabric->group, MFAB_MESSAGE_LINK, hear, made);
  return made->pairs ? MFAB_OK : mfab_fail_memory("a fabric");
}

mfab_status_t mfab_linking_close(mfab_linking_t *linking) {
  if (!linking)
    return MFAB_OK;
  mfab_group_listen(linking->fabric->group, MFAB_MESSAGE_LINK, NULL, NULL);
  for (int rank = 0; linking->pairs && rank < linking->fabric->mesh->size; rank++)
    mfab_linking_forget(linking, rank);
  mfab_status_t status = mfab_disposal_close(&linking->disposal);
  free((void *)linking->pairs);
  free(linking);
  return status;
}

mfab_status_t mfab_linking_begin(mfab_linking_t *linking, int rank) {
  linking->pairs[rank] = calloc(1, sizeof(pair_t));
  if (!linking->pairs[rank])
    return mfab_fail_memory("a link");
  linking->pair_count++;
  return mfab_mesh_expect_peer(linking->fabric->mesh, rank);
}

mfab_status_t mfab_linking_progress(mfab_linking_t *linking) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && linking->pair_count > 0 && rank < linking->fabric->mesh->size; rank++)
    if (linking->pairs[rank])
      status = advance(linking, rank);
  return status;
}

static mfab_status_t look_at_pairs(mfab_fabric_t *fabric, void *subject, int *straggler) {
  const mfab_linking_t *linking = subject;
  bool has_peers = false;
  *straggler = MFAB_ANY_RANK;
  if (mfab_group_is_outside(fabric->group))
    return MFAB_OK;
  *straggler = MFAB_NO_RANK;
  for (int rank = 0; rank < fabric->mesh->size; rank++) {
    has_peers |= mfab_group_is_present(fabric->group, rank);
    *straggler = linking->pairs[rank] ? rank : *straggler;
  }
  if (has_peers || *straggler != MFAB_NO_RANK)
    return MFAB_OK;
  return mfab_group_abort(fabric->group,
                          mfab_fail(MFAB_ERR_EVICTED, "the job that this rank was joining has gone"));
}

mfab_status_t mfab_linking_enter(mfab_linking_t *linking) {
  mfab_group_t *group = linking->fabric->group;
  mfab_status_t status = mfab_fabric_wait(linking->fabric, look_at_pairs, linking, "to link to this rank");
  linking->enters = false;
  if (status >= 0)
    status = mfab_group_finish_entering(group);
  return status < 0 ? mfab_group_abort(group, status) : MFAB_OK;
}
