#include "transport/links/windows.h"
#include "local/device/carve.h"
#include "local/error.h"

#include <mailfab/detail/atomics.h>
#include <mailfab/detail/lane_end.h>

#include <string.h>

/* Each flow has a budget that the peers share, so more peers cost no memory until a share is at its least. */
enum { FULL_RECORD_WINDOWS = 4, LEAST_RECORD_BYTES = 64 << 10, LEAST_TENSOR_BYTES = 32 << 10 };

static uint64_t share_of(const mfab_mesh_t *mesh, uint64_t budget, uint64_t least, uint64_t most) {
  return mesh->size == 1 ? most : mfab_min(mfab_max(budget / (uint64_t)(mesh->size - 1), least), most);
}

static mfab_range_t next_range(size_t *used, uint64_t bytes) {
  return (mfab_range_t){mfab_carve_offset(used, bytes), mfab_padded(bytes)};
}

static void lay_out_window(mfab_mesh_t *mesh, const mfab_mesh_options_t *options) {
  uint64_t records =
      share_of(mesh, FULL_RECORD_WINDOWS * options->lane_bytes, LEAST_RECORD_BYTES, options->lane_bytes);
  size_t used = MFAB_PROOF_BYTES;
  mesh->staging_bytes = mesh->size > 1 ? mfab_padded(options->staging_bytes) : 0;
  mesh->flows[MFAB_FLOW_TENSORS] =
      next_range(&used, share_of(mesh, mesh->staging_bytes, LEAST_TENSOR_BYTES, mesh->staging_bytes));
  mesh->kernel_lane = (mfab_range_t){used, mfab_padded(sizeof(mfab_lane_end_t) + options->lane_bytes)};
  mesh->flows[MFAB_FLOW_RECORDS] = next_range(&used, records);
  mesh->flows[MFAB_FLOW_SIGNALS] = next_range(&used, records);
  mesh->parcel_window_bytes = used;
}

/* The window that `owner` keeps for `peer`. It is made before the link is proved, so it must suit any kind.
 * A rank ships nothing to itself. */
static size_t window_bytes(const mfab_mesh_t *mesh, int owner, int peer) {
  const mfab_rank_facts_t *ours = &mesh->topology->ranks[owner];
  const mfab_rank_facts_t *theirs = &mesh->topology->ranks[peer];
  if (owner == peer)
    return MFAB_PROOF_BYTES;
  bool may_be_p2p = ours->backend == MFAB_BACKEND_CUDA && theirs->backend == MFAB_BACKEND_CUDA &&
                    strcmp(ours->host, theirs->host) == 0;
  return mfab_max(mesh->parcel_window_bytes,
                  may_be_p2p ? mesh->kernel_lane.offset + mesh->kernel_lane.bytes : 0);
}

static size_t window_offset(const mfab_mesh_t *mesh, int owner, int peer) {
  size_t offset = 0;
  for (int earlier = 0; earlier < peer; earlier++)
    offset += window_bytes(mesh, owner, earlier);
  return offset;
}

mfab_status_t mfab_windows_open(mfab_mesh_t *mesh, const mfab_mesh_options_t *options) {
  lay_out_window(mesh, options);
  mesh->windows_bytes = window_offset(mesh, mesh->rank, mesh->size);
  mfab_status_t status =
      mfab_memory_alloc(mesh->device, MFAB_MEMORY_SHAREABLE, mesh->windows_bytes, (void **)&mesh->windows);
  if (status < 0)
    return mfab_fail(status, "%s; lower MAILFAB_STAGING_BYTES or MAILFAB_LANE_BYTES", mfab_last_error());
  unsigned char *window = mesh->windows;
  for (int peer = 0; peer < mesh->size; peer++) {
    mfab_link_t *link = &mesh->links[peer];
    link->incoming = window;
    link->window_bytes = window_bytes(mesh, mesh->rank, peer);
    window += link->window_bytes;
    for (int flow = 0; flow < MFAB_FLOWS; flow++)
      link->arenas[flow].space = mesh->flows[flow];
  }
  return MFAB_OK;
}

mfab_status_t mfab_windows_close(mfab_mesh_t *mesh) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; mesh->links && peer < mesh->size; peer++) {
    mfab_link_t *link = &mesh->links[peer];
    for (int flow = 0; flow < MFAB_FLOWS; flow++)
      mfab_arena_free(&link->arenas[flow]);
    for (int on_host = 0; on_host < 2; on_host++)
      if (link->owns_twin[on_host])
        status = mfab_first_error(status, mfab_memory_free(mesh->device,
                                                           on_host ? MFAB_MEMORY_PINNED : MFAB_MEMORY_DEVICE,
                                                           link->twins[on_host]));
  }
  return mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_SHAREABLE,
                                                   mfab_mpi_may_write_device(mesh) ? NULL : mesh->windows));
}

unsigned char *mfab_window_at_peer(const mfab_mesh_t *mesh, const mfab_link_t *link) {
  return (unsigned char *)link->mapping + window_offset(mesh, link->peer, mesh->rank);
}

mfab_status_t mfab_mesh_give_outgoing(mfab_mesh_t *mesh, mfab_link_kind_t kind, mfab_memory_kind_t where,
                                      size_t extra_windows, unsigned char **memory) {
  size_t stride = mesh->parcel_window_bytes * (1 + extra_windows);
  size_t links = 0;
  for (int peer = 0; peer < mesh->size; peer++)
    links += mesh->links[peer].kind == kind;
  mfab_status_t status =
      links > 0 ? mfab_memory_alloc(mesh->device, where, links * stride, (void **)memory) : MFAB_OK;
  for (mfab_link_t *link = mesh->links; status >= 0 && link < mesh->links + mesh->size; link++)
    if (link->kind == kind)
      link->outgoing = link->twins[link->through_host] = *memory + --links * stride;
  return status;
}
