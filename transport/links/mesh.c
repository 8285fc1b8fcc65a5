#include "transport/links/mesh.h"
#include "local/error.h"
#include "local/ring/pbm_state.h"
#include "transport/links/windows.h"
#include "transport/topology/placement.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const mfab_link_ops_t *const ops_of_kind[] = {
    [MFAB_LINK_SELF] = &mfab_link_mapped, [MFAB_LINK_P2P] = &mfab_link_mapped,
    [MFAB_LINK_SHM] = &mfab_link_mapped,  [MFAB_LINK_NCCL] = &mfab_link_nccl,
    [MFAB_LINK_MPI] = &mfab_link_host,    [MFAB_LINK_ZMQ] = &mfab_link_host};

static mfab_status_t allocate(mfab_mesh_t *mesh, const mfab_mesh_options_t *options) {
  mesh->links = calloc((size_t)mesh->size, sizeof *mesh->links);
  if (!mesh->links)
    return mfab_fail_memory("the links");
  for (int peer = 0; peer < mesh->size; peer++)
    mesh->links[peer] = (mfab_link_t){.peer = peer, .lost = !mfab_group_is_member(mesh->group, peer)};
  mfab_status_t status = mfab_stream_create(mesh->device, MFAB_STREAM_PERIPHERAL, &mesh->peripheral_stream);
  if (status < 0)
    return status;
  status = mfab_stream_create(mesh->device, MFAB_STREAM_FOCUS, &mesh->focus_stream);
  if (status >= 0 && mfab_group_heals(mesh->group))
    status = mfab_proof_keep_scratch(mesh);
  return status < 0 ? status : mfab_windows_open(mesh, options);
}

/* NCCL is slow to load, so only a rank that would use it finds out whether it can. */
static mfab_status_t look_for_nccl(mfab_mesh_t *mesh) {
  mfab_topology_t *topology = mesh->topology;
  bool asked = topology->wanted == MFAB_LINK_NCCL && topology->ranks[mesh->rank].backend == MFAB_BACKEND_CUDA;
  bool needed = asked || mfab_has_link(topology, mesh->rank, MFAB_LINK_NCCL) ||
                (topology->ranks[mesh->rank].backend == MFAB_BACKEND_CUDA &&
                 mfab_group_is_outside(mesh->group) && mfab_group_has_nccl(mesh->group));
  mfab_status_t loaded = needed ? mfab_nccl_load() : MFAB_OK;
  topology->ranks[mesh->rank].lacks_nccl = loaded < 0 || (!needed && mfab_group_heals(mesh->group));
  if (loaded < 0 && asked)
    loaded = mfab_fail(loaded, "the nccl transport cannot be had: %s", mfab_last_error());
  mfab_status_t status = mfab_group_agree(mesh->group, asked ? loaded : MFAB_OK, "to load NCCL");
  return status < 0 ? status : mfab_topology_exchange(topology, mesh->group);
}

/* Where ranks come and go, not all know of each pair's link. So every rank that has loaded NCCL takes part.
 */
bool mfab_nccl_takes_part(const mfab_mesh_t *mesh, int rank) {
  const mfab_rank_facts_t *facts = &mesh->topology->ranks[rank];
  if (!mfab_group_heals(mesh->group))
    return mfab_has_link(mesh->topology, rank, MFAB_LINK_NCCL);
  return facts->backend == MFAB_BACKEND_CUDA && !facts->lacks_nccl;
}

static bool any_takes_part_in_nccl(const mfab_mesh_t *mesh) {
  for (int rank = 0; rank < mesh->size; rank++)
    if (!mesh->links[rank].lost && mfab_nccl_takes_part(mesh, rank))
      return true;
  return false;
}

mfab_status_t mfab_nccl_share_id(mfab_mesh_t *mesh, mfab_status_t status, int root, char *id) {
  char *all = calloc((size_t)mesh->size, MFAB_NCCL_ID_BYTES);
  if (!all)
    return mfab_group_abort(mesh->group, mfab_fail_memory("NCCL's id"));
  status = mfab_group_agree(mesh->group, status, "to prepare NCCL");
  if (status >= 0)
    status = mfab_group_allgather(mesh->group, id, MFAB_NCCL_ID_BYTES, all, "to share NCCL's id");
  if (status >= 0)
    memcpy(id, all + (size_t)root * MFAB_NCCL_ID_BYTES, MFAB_NCCL_ID_BYTES);
  free(all);
  return status;
}

static bool any_pair_has(const mfab_topology_t *topology, mfab_link_kind_t kind) {
  for (int rank = 0; rank < topology->size; rank++)
    if (mfab_has_link(topology, rank, kind))
      return true;
  return false;
}

void mfab_link_set_kind(const mfab_mesh_t *mesh, mfab_link_t *link, mfab_link_kind_t kind) {
  enum { PACKS_BELOW = 128 << 10 };
  link->kind = kind;
  link->ops = ops_of_kind[kind];
  link->through_host = link->ops == &mfab_link_host;
  bool is_on_hosts = link->through_host && !mfab_device_is_gpu(mesh->device);
  link->ships_in_place = kind == MFAB_LINK_NCCL || is_on_hosts;
  link->packs_below = is_on_hosts ? PACKS_BELOW : 0;
}

static void choose_links(mfab_mesh_t *mesh) {
  for (int peer = 0; peer < mesh->size; peer++) {
    mfab_link_t *link = &mesh->links[peer];
    mfab_link_set_kind(mesh, link, mfab_choose_link(mesh->topology, mesh->rank, peer).kind);
    link->twins[0] = NULL;
    link->expected = link->landed = 0;
  }
}

static mfab_status_t open_links(mfab_mesh_t *mesh, const mfab_link_ops_t *ops) {
  return mfab_group_agree(mesh->group, ops->open(mesh), "to open its links");
}

/* Every rank comes here with the same error. */
static mfab_status_t fall_back_to_host(mfab_mesh_t *mesh, mfab_nccl_fate_t fate) {
  mfab_topology_t *topology = mesh->topology;
  topology->nccl_fate = fate;
  (void)snprintf(topology->nccl_failure, sizeof topology->nccl_failure, "%s", mfab_last_error());
  mfab_status_t status = mfab_group_agree(mesh->group, mfab_link_nccl.close(mesh), "to give NCCL up");
  choose_links(mesh);
  return status;
}

static mfab_status_t try_nccl(mfab_mesh_t *mesh) {
  mfab_nccl_fate_t fate = MFAB_NCCL_DID_NOT_START;
  mesh->trial.running = true;
  mfab_status_t status = open_links(mesh, &mfab_link_nccl);
  if (status >= 0)
    status = mfab_await_nccl(mesh);
  if (status >= 0) {
    fate = MFAB_NCCL_FAILED_ITS_TEST;
    status = mfab_prove_packed_links(mesh, MFAB_LINK_NCCL);
  }
  bool falls_back = status == MFAB_ERR_NCCL && mesh->topology->wanted == MFAB_LINK_AUTO;
  if (falls_back)
    status = fall_back_to_host(mesh, fate);
  mesh->trial = (mfab_trial_t){0};
  if (mesh->nccl)
    mfab_group_note_nccl(mesh->group);
  return status;
}

static mfab_status_t connect_links(mfab_mesh_t *mesh) {
  choose_links(mesh);
  mfab_status_t status = open_links(mesh, &mfab_link_mapped);
  if (status >= 0 && any_takes_part_in_nccl(mesh))
    status = try_nccl(mesh);
  mfab_link_kind_t through_host = mfab_host_link_kind(mesh->topology);
  if (status < 0 || !(any_pair_has(mesh->topology, through_host) || mfab_group_heals(mesh->group)))
    return status;
  status = open_links(mesh, &mfab_link_host);
  return status < 0 ? status : mfab_prove_packed_links(mesh, through_host);
}

mfab_status_t mfab_mesh_open(mfab_group_t *group, mfab_device_t *device, mfab_topology_t *topology,
                             const mfab_mesh_options_t *options, mfab_mesh_t **mesh) {
  mfab_mesh_t *made = *mesh = calloc(1, sizeof *made);
  if (!made)
    return mfab_group_abort(group, mfab_fail_memory("the links"));
  *made = (mfab_mesh_t){.group = group,
                        .device = device,
                        .topology = topology,
                        .rank = mfab_group_rank(group),
                        .size = mfab_group_size(group)};
  topology->wanted = options->wanted;
  topology->without_mpi = !mfab_group_uses_mpi(group);
  mfab_status_t status = mfab_group_agree(group, allocate(made, options), "to allocate its windows");
  if (status >= 0)
    status = mfab_prove_mappings(made);
  if (status >= 0)
    status = look_for_nccl(made);
  if (status >= 0)
    status = mfab_require_links(topology);
  return status < 0 ? status : connect_links(made);
}

mfab_status_t mfab_mesh_disconnect(mfab_mesh_t *mesh) {
  mfab_status_t status = mfab_link_nccl.close(mesh);
  status = mfab_first_error(status, mfab_link_host.close(mesh));
  if (mesh->focus_stream) { /* our kernels may still be writing to a peer */
    status = mfab_first_error(status, mfab_stream_drain(mesh->device, mesh->peripheral_stream));
    status = mfab_first_error(status, mfab_stream_drain(mesh->device, mesh->focus_stream));
  }
  return mfab_first_error(status, mfab_link_mapped.close(mesh));
}

mfab_status_t mfab_mesh_close(mfab_mesh_t *mesh) {
  mfab_status_t status = mfab_first_error(mfab_windows_close(mesh), mfab_pbm_destroy_retired(&mesh->retired));
  status = mfab_first_error(status, mfab_stream_destroy(mesh->device, mesh->peripheral_stream));
  status = mfab_first_error(status, mfab_stream_destroy(mesh->device, mesh->focus_stream));
  status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_PINNED, mesh->scratch));
  free(mesh->links);
  free(mesh);
  return status;
}

mfab_status_t mfab_mesh_progress(mfab_mesh_t *mesh) {
  mfab_status_t status = mesh->nccl ? mfab_link_nccl.progress(mesh) : MFAB_OK;
  return status >= 0 && mesh->host_links ? mfab_link_host.progress(mesh) : status;
}

mfab_status_t mfab_mesh_forget(mfab_mesh_t *mesh, int peer) {
  mfab_link_t *link = &mesh->links[peer];
  link->lost = true;
  link->undescribed = false;
  mfab_status_t status = mesh->nccl ? mfab_link_nccl.forget(mesh, link) : MFAB_OK;
  return status >= 0 && mesh->host_links ? mfab_link_host.forget(mesh, link) : status;
}

bool mfab_mesh_may_be_written_by(const mfab_mesh_t *mesh, int peer) {
  const mfab_link_t *link = &mesh->links[peer];
  return link->lost && link->mapping && mfab_group_heals(mesh->group) &&
         mfab_group_describe(mesh->group, peer).last_loss != MFAB_RANK_LEFT;
}

mfab_status_t mfab_link_expect_in(mfab_mesh_t *mesh, mfab_link_t *link, mfab_landing_t place,
                                  mfab_range_t parcel, uint64_t *ticket) {
  if (parcel.bytes == 0 || parcel.offset % 16 != 0 ||
      !mfab_range_holds((mfab_range_t){0, place.bytes}, parcel))
    return mfab_fail_malformed(link->peer, "a parcel lies outside its window");
  *ticket = ++link->expected;
  return link->ops->expect(mesh, link, mfab_landing_part(place, parcel));
}

mfab_status_t mfab_link_expect(mfab_mesh_t *mesh, mfab_link_t *link, mfab_flow_t flow, mfab_range_t parcel,
                               uint64_t *ticket) {
  if (!mfab_range_holds(mesh->flows[flow], parcel))
    return mfab_fail_malformed(link->peer, "a parcel lies outside its window");
  return mfab_link_expect_in(mesh, link, mfab_link_window(mesh, link), parcel, ticket);
}
