/* What a fabric tells of itself. */
#include "fabric/fabric_state.h"
#include "local/error.h"
#include "transport/group/launcher.h"
#include "transport/links/mesh.h"

#include <mailfab/detail/atomics.h>

#include <stdio.h>
#include <string.h>

int mfab_launcher_rank(void) {
  return mfab_launched_rank();
}

int mfab_fabric_rank(const mfab_fabric_t *fabric) {
  return fabric ? mfab_group_rank(fabric->group) : -1;
}

int mfab_fabric_ranks(const mfab_fabric_t *fabric) {
  return fabric ? mfab_group_size(fabric->group) : 0;
}

bool mfab_fabric_tolerates_loss(const mfab_fabric_t *fabric) {
  return fabric && mfab_group_tolerates_loss(fabric->group);
}

bool mfab_fabric_is_lost(const mfab_fabric_t *fabric, int rank) {
  if (rank < 0 || rank >= mfab_fabric_ranks(fabric))
    return false;
  mfab_fabric_lock(fabric);
  bool lost = !mfab_group_is_present(fabric->group, rank);
  mfab_fabric_unlock(fabric, MFAB_OK);
  return lost;
}

mfab_device_t *mfab_fabric_device(mfab_fabric_t *fabric) {
  return fabric ? fabric->device : NULL;
}

mfab_pbm_t *mfab_fabric_outbox(mfab_fabric_t *fabric) {
  return fabric ? fabric->outbox : NULL;
}

mfab_pbm_t *mfab_fabric_inbox(mfab_fabric_t *fabric) {
  return fabric ? fabric->inbox : NULL;
}

mfab_ftm_t *mfab_fabric_focus(mfab_fabric_t *fabric) {
  return fabric ? fabric->focus : NULL;
}

/* Unlike the other calls, those that describe ranks and links still answer after a failure. */
static mfab_status_t check_rank(const mfab_fabric_t *fabric, int rank, const char *function) {
  if (!fabric)
    return mfab_fail_null(function, "the fabric");
  if (rank < 0 || rank >= fabric->topology->size)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: there is no rank %d", function, rank);
  return MFAB_OK;
}

mfab_status_t mfab_fabric_get_rank_info(const mfab_fabric_t *fabric, int rank, mfab_rank_info_t *info) {
  if (check_rank(fabric, rank, __func__) < 0)
    return MFAB_ERR_ARGUMENT;
  const mfab_rank_facts_t *facts = &fabric->topology->ranks[rank];
  mfab_rank_info_t found = {.backend = (mfab_backend_t)facts->backend,
                            .ordinal = facts->ordinal,
                            .progress = (mfab_progress_kind_t)fabric->progress_kinds[rank]};
  memcpy(found.host, facts->host, sizeof found.host);
  memcpy(found.device, facts->device, sizeof found.device);
  memcpy(found.cores, facts->cores, sizeof found.cores);
  if (facts->bound_to_one_core && mfab_has_link(fabric->topology, rank, MFAB_LINK_NCCL))
    (void)snprintf(found.advice, sizeof found.advice,
                   "it is bound to one core, which starves NCCL's proxy thread; give mpirun --bind-to none");
  else if (found.progress == MFAB_PROGRESS_BARRED_BY_MPI)
    (void)snprintf(
        found.advice, sizeof found.advice,
        "its links move only within its calls, because a progress thread may not call MPI; start MPI "
        "with MPI_THREAD_MULTIPLE");
  return mfab_sized_write(info, &found, sizeof found);
}

mfab_status_t mfab_fabric_get_link_info(const mfab_fabric_t *fabric, int from, int to,
                                        mfab_link_info_t *info) {
  if (check_rank(fabric, from, __func__) < 0 || check_rank(fabric, to, __func__) < 0)
    return MFAB_ERR_ARGUMENT;
  mfab_link_info_t found = mfab_choose_link(fabric->topology, from, to);
  return mfab_sized_write(info, &found, sizeof found);
}

mfab_status_t mfab_fabric_get_stats(const mfab_fabric_t *fabric, mfab_fabric_stats_t *stats) {
  if (!fabric)
    return mfab_fail_null(__func__, "the fabric");
  mfab_fabric_lock(fabric);
  mfab_fabric_stats_t traffic = fabric->mesh->traffic;
  traffic.records_received += fabric->closed ? 0 : mfab_channel_untold(fabric->records);
  return mfab_fabric_unlock(fabric, mfab_sized_write(stats, &traffic, sizeof traffic));
}

static mfab_status_t describe_lane(const mfab_fabric_t *fabric, int peer, uint32_t layout,
                                   mfab_lane_view_t *view) {
  const mfab_link_t *link = &fabric->mesh->links[peer];
  if (layout != MFAB_LANE_LAYOUT)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the kernel was built for lane layout %#x, and this library has %#x",
                     layout, MFAB_LANE_LAYOUT);
  if (link->kind != MFAB_LINK_P2P)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "a kernel lane needs a p2p link, and the link to rank %d is %s",
                     peer, mfab_link_name(link->kind));
  uint64_t offset = fabric->mesh->kernel_lane.offset;
  *view = (mfab_lane_view_t){
      .layout = MFAB_LANE_LAYOUT,
      .record_bytes = fabric->options.record_bytes,
      .capacity = 1ULL << mfab_highest_bit(fabric->options.lane_bytes / fabric->options.record_bytes),
      .here = (struct mfab_lane_end *)(link->incoming + offset),
      .there = (struct mfab_lane_end *)(link->outgoing + offset)};
  return MFAB_OK;
}

mfab_status_t mfab_fabric_attach_lane(mfab_fabric_t *fabric, int peer, uint32_t layout,
                                      mfab_lane_view_t *view) {
  mfab_status_t status =
      view ? mfab_fabric_begin(fabric, &peer, __func__) : mfab_fail_null(__func__, "the view");
  return status < 0 ? status : mfab_fabric_unlock(fabric, describe_lane(fabric, peer, layout, view));
}
