#include "transport/links/relink.h"
#include "local/device/memory.h"
#include "transport/links/windows.h"

#include <stdlib.h>
#include <string.h>

static uint8_t *row_of(const mfab_mesh_t *mesh, int rank) {
  return mesh->topology->unproven + (size_t)rank * mfab_topology_row_bytes(mesh->topology);
}

mfab_status_t mfab_mesh_expect_peer(mfab_mesh_t *mesh, int peer) {
  mfab_link_t *link = &mesh->links[peer];
  link->expected = link->landed = 0;
  memset(row_of(mesh, peer), 0, mfab_topology_row_bytes(mesh->topology));
  for (int rank = 0; rank < mesh->size; rank++)
    row_of(mesh, rank)[peer / 8] &= (uint8_t) ~(1 << peer % 8);
  mfab_status_t status = mfab_link_host.expect_peer(mesh, link);
  return status >= 0 && mesh->nccl ? mfab_link_nccl.expect_peer(mesh, link) : status;
}

mfab_status_t mfab_mesh_take_card(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *theirs) {
  mesh->topology->ranks[peer] = theirs->facts;
  mesh->links[peer].undescribed = false;
  return mfab_topology_check(mesh->topology);
}

mfab_status_t mfab_mesh_vacate(mfab_mesh_t *mesh, int peer, mfab_link_card_t *ours, void **retired) {
  mfab_link_t *link = &mesh->links[peer];
  *ours = (mfab_link_card_t){.facts = mesh->topology->ranks[mesh->rank],
                             .window_offset = (uint64_t)(link->incoming - mesh->windows),
                             .window_bytes = link->window_bytes,
                             .salt = mfab_clock_ns()};
  ours->facts.lacks_nccl = !mesh->nccl;
  if (mesh->device->ops.share(mesh->device, mesh->windows, mesh->windows_bytes, &ours->windows) < 0)
    ours->windows = (mfab_share_t){0};
  *retired = link->mapping;
  link->mapping = NULL;
  mfab_arena_free(&link->arenas[MFAB_FLOW_TENSORS]);
  return mfab_stream_drain(mesh->device, mesh->focus_stream); /* an upload of the last life's parcel */
}

mfab_status_t mfab_mesh_try_mapping(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *theirs) {
  mfab_link_t *link = &mesh->links[peer];
  mfab_link_kind_t kind = mfab_choose_link(mesh->topology, mesh->rank, peer).kind;
  mfab_range_t all = {0, theirs->windows.allocation_bytes};
  if (!mfab_kind_maps_peer(kind) || theirs->window_bytes != link->window_bytes ||
      theirs->windows.offset > all.bytes || theirs->window_offset > all.bytes ||
      !mfab_range_holds(all,
                        (mfab_range_t){theirs->windows.offset + theirs->window_offset, link->window_bytes}))
    return MFAB_EMPTY;
  mfab_status_t status = mfab_memory_map(mesh->device, &theirs->windows, &link->mapping);
  if (status != MFAB_OK)
    return status;
  return mfab_proof_write(mesh, peer, (uint32_t)theirs->salt,
                          (unsigned char *)link->mapping + theirs->window_offset);
}

mfab_status_t mfab_mesh_check_pattern(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *ours,
                                      bool *intact) {
  const mfab_link_t *link = &mesh->links[peer];
  bool is_packed = !link->lost && !mfab_link_is_mapped(link);
  return mfab_proof_read(mesh, peer, (uint32_t)ours->salt + is_packed, intact);
}

/* The twin of the window, which a link keeps for each kind that it has had. */
static mfab_status_t take_outgoing(mfab_mesh_t *mesh, mfab_link_t *link) {
  bool bounces = link->through_host && mfab_device_is_gpu(mesh->device);
  unsigned char **twin = &link->twins[link->through_host];
  mfab_status_t status = MFAB_OK;
  if (!*twin) {
    status = mfab_memory_alloc(mesh->device, link->through_host ? MFAB_MEMORY_PINNED : MFAB_MEMORY_DEVICE,
                               (1 + bounces) * mesh->parcel_window_bytes, (void **)twin);
    link->owns_twin[link->through_host] = status >= 0;
  }
  link->outgoing = *twin;
  link->bounce = bounces && *twin ? *twin + mesh->parcel_window_bytes : NULL;
  return status;
}

static mfab_status_t clear_lane(mfab_mesh_t *mesh, const mfab_link_t *link) {
  mfab_status_t status = mesh->device->ops.fill(link->incoming + mesh->kernel_lane.offset, 0,
                                                mesh->kernel_lane.bytes, mesh->focus_stream);
  return status < 0 ? status : mfab_stream_drain(mesh->device, mesh->focus_stream);
}

mfab_status_t mfab_mesh_choose(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *theirs, bool proven) {
  mfab_link_t *link = &mesh->links[peer];
  mfab_link_info_t info = mfab_choose_link(mesh->topology, mesh->rank, peer);
  if (!proven && mfab_kind_maps_peer(info.kind)) {
    row_of(mesh, mesh->rank)[peer / 8] |= (uint8_t)(1 << peer % 8);
    info = mfab_choose_link(mesh->topology, mesh->rank, peer);
  }
  if (info.kind == MFAB_LINK_AUTO)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "the %s transport cannot be had between ranks %d and %d: %s",
                     mfab_link_name(mesh->topology->wanted), mesh->rank, peer, info.reason);
  mfab_link_set_kind(mesh, link, info.kind);
  link->lost = false;
  if (mfab_link_is_mapped(link)) {
    link->outgoing = (unsigned char *)link->mapping + theirs->window_offset;
    link->bounce = NULL;
    return info.kind == MFAB_LINK_P2P &&
                   link->window_bytes >= mesh->kernel_lane.offset + mesh->kernel_lane.bytes
               ? clear_lane(mesh, link)
               : MFAB_OK;
  }
  mfab_status_t status = take_outgoing(mesh, link);
  link->expected++;
  return status < 0 ? status
                    : link->ops->expect(mesh, link,
                                        (mfab_landing_t){link->incoming, link->bounce, MFAB_PROOF_BYTES});
}

mfab_status_t mfab_mesh_ship_pattern(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *theirs) {
  mfab_link_t *link = &mesh->links[peer];
  if (mfab_link_is_mapped(link))
    return MFAB_OK;
  mfab_status_t status = mfab_proof_write(mesh, peer, (uint32_t)theirs->salt + 1, link->outgoing);
  return status < 0 ? status : link->ops->ship(mesh, link, link->outgoing, MFAB_PROOF_BYTES);
}

mfab_status_t mfab_mesh_compare_links(mfab_mesh_t *mesh) {
  size_t row_bytes = mfab_topology_row_bytes(mesh->topology);
  uint8_t *rows = calloc((size_t)mesh->size, row_bytes);
  if (!rows)
    return mfab_group_abort(mesh->group, mfab_fail_memory("the peers' links"));
  mfab_status_t status =
      mfab_group_allgather(mesh->group, row_of(mesh, mesh->rank), row_bytes, rows, "to compare its links");
  for (int rank = 0; status >= 0 && rank < mesh->size; rank++)
    if (rank != mesh->rank && mfab_group_is_member(mesh->group, rank))
      memcpy(row_of(mesh, rank), rows + (size_t)rank * row_bytes, row_bytes);
  free(rows);
  return status;
}
