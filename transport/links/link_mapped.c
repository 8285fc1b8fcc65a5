/* The self, p2p and shm links. The sender writes into the peer's window, so a parcel has landed by the time
 * that it is announced. */
#include "local/device/memory.h"
#include "local/error.h"
#include "transport/links/windows.h"

static mfab_status_t unmap(mfab_mesh_t *mesh, mfab_link_t *link) {
  void *mapping = link->mapping;
  link->mapping = NULL;
  return mfab_memory_unmap(mesh->device, mapping);
}

/* The proof has mapped every candidate. */
static mfab_status_t open_links(mfab_mesh_t *mesh) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; peer < mesh->size; peer++) {
    mfab_link_t *link = &mesh->links[peer];
    if (peer == mesh->rank) /* a process cannot open its own handle */
      link->outgoing = link->incoming;
    else if (mfab_link_is_mapped(link) && !link->lost)
      link->outgoing = mfab_window_at_peer(mesh, link);
    else
      status = mfab_first_error(status, unmap(mesh, link));
  }
  return status;
}

static mfab_status_t close_links(mfab_mesh_t *mesh) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; mesh->links && peer < mesh->size; peer++)
    status = mfab_first_error(status, unmap(mesh, &mesh->links[peer]));
  return status;
}

static mfab_status_t ship(mfab_mesh_t *mesh, mfab_link_t *link, const void *from, uint64_t bytes) {
  (void)mesh;
  (void)link;
  (void)from;
  (void)bytes;
  return MFAB_OK;
}

static mfab_status_t expect(mfab_mesh_t *mesh, mfab_link_t *link, mfab_landing_t parcel) {
  (void)mesh;
  (void)parcel;
  link->landed = link->expected;
  return MFAB_OK;
}

const mfab_link_ops_t mfab_link_mapped = {
    .open = open_links, .close = close_links, .ship = ship, .expect = expect};
