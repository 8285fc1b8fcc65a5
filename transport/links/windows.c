#include "transport/links/windows.h"
#include "local/error.h"

#include <mailfab/detail/lane_end.h>

static mfab_range_t next_part(size_t *used, uint64_t bytes) {
  mfab_range_t part = {*used, (bytes + 255) & ~(uint64_t)255};
  *used += part.bytes;
  return part;
}

static void lay_out_window(mfab_mesh_t *mesh, const mfab_mesh_options_t *options) {
  bool has_peers = mesh->size > 1;
  bool any_gpu = false;
  for (int rank = 0; rank < mesh->size; rank++)
    any_gpu |= mesh->topology->ranks[rank].backend == MFAB_BACKEND_CUDA;
  size_t used = MFAB_PROOF_BYTES;
  mesh->flows[MFAB_FLOW_RECORDS] = next_part(&used, options->lane_bytes);
  mesh->flows[MFAB_FLOW_SIGNALS] = next_part(&used, has_peers ? options->lane_bytes : 0);
  mesh->flows[MFAB_FLOW_TENSORS] = next_part(&used, has_peers ? options->staging_bytes : 0);
  mesh->kernel_lane =
      next_part(&used, has_peers && any_gpu ? sizeof(mfab_lane_end_t) + options->lane_bytes : 0);
  mesh->window_bytes = used;
}

mfab_status_t mfab_windows_open(mfab_mesh_t *mesh, const mfab_mesh_options_t *options) {
  lay_out_window(mesh, options);
  mfab_status_t status = mfab_memory_alloc(mesh->device, MFAB_MEMORY_SHAREABLE, mfab_windows_bytes(mesh),
                                           (void **)&mesh->windows);
  if (status < 0)
    return mfab_fail(status, "%s; lower MAILFAB_STAGING_BYTES or MAILFAB_LANE_BYTES", mfab_last_error());
  for (int peer = 0; peer < mesh->size; peer++) {
    mfab_link_t *link = &mesh->links[peer];
    link->incoming = mesh->windows + (size_t)peer * mesh->window_bytes;
    for (int flow = 0; flow < MFAB_FLOWS; flow++)
      link->arenas[flow].space = mesh->flows[flow];
  }
  return MFAB_OK;
}

mfab_status_t mfab_windows_close(mfab_mesh_t *mesh) {
  for (int peer = 0; mesh->links && peer < mesh->size; peer++)
    for (int flow = 0; flow < MFAB_FLOWS; flow++)
      mfab_arena_free(&mesh->links[peer].arenas[flow]);
  return mfab_memory_free(mesh->device, MFAB_MEMORY_SHAREABLE, mesh->windows_in_use ? NULL : mesh->windows);
}

size_t mfab_windows_bytes(const mfab_mesh_t *mesh) {
  return mesh->window_bytes * (size_t)mesh->size;
}

unsigned char *mfab_window_at_peer(const mfab_mesh_t *mesh, const mfab_link_t *link) {
  return (unsigned char *)link->mapping + (size_t)mesh->rank * mesh->window_bytes;
}

mfab_status_t mfab_mesh_give_outgoing(mfab_mesh_t *mesh, mfab_link_kind_t kind, mfab_memory_kind_t where,
                                      size_t extra_windows, unsigned char **memory) {
  /* A kernel lane is for p2p only, and lies last. */
  size_t stride = mesh->kernel_lane.offset * (1 + extra_windows);
  size_t links = 0;
  for (int peer = 0; peer < mesh->size; peer++)
    links += mesh->links[peer].kind == kind;
  mfab_status_t status =
      links > 0 ? mfab_memory_alloc(mesh->device, where, links * stride, (void **)memory) : MFAB_OK;
  for (int peer = 0; status >= 0 && peer < mesh->size; peer++)
    if (mesh->links[peer].kind == kind)
      mesh->links[peer].outgoing = *memory + --links * stride;
  return status;
}
