/* Built in place of the nccl link where nccl.h is missing. The link is then never chosen. */
#include "transport/links/mesh.h"

mfab_status_t mfab_nccl_load(void) {
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "this build has no NCCL; install it and build again");
}

bool mfab_mesh_awaits_nccl(const mfab_mesh_t *mesh) {
  (void)mesh;
  return false;
}

static mfab_status_t nothing_to_do(mfab_mesh_t *mesh) {
  (void)mesh;
  return MFAB_OK;
}

/* The peers that do have the link still gather its id from every rank. */
static mfab_status_t stand_by(mfab_mesh_t *mesh) {
  char id[MFAB_NCCL_ID_BYTES] = {0};
  return mfab_nccl_share_id(mesh, MFAB_OK, 0, id);
}

const mfab_link_ops_t mfab_link_nccl = {.open = stand_by, .close = nothing_to_do};
