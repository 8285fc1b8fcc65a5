/* Each direction of each link carries a pattern at set-up. A driver may report peer access while the IOMMU
 * drops the writes, so the pattern is written by a kernel's stores, as real traffic is. */
#include "local/device/memory.h"
#include "local/error.h"
#include "transport/links/gather.h"
#include "transport/links/windows.h"
#include "transport/topology/placement.h"

#include <stdlib.h>
#include <string.h>

enum { WORDS = MFAB_PROOF_BYTES / sizeof(uint32_t) };

typedef struct scratch {
  uint32_t words[WORDS];
  mfab_gather_job_t job;
} scratch_t;

/* The salt tells a packed link's pattern from one that a failed mapping left. */
static uint32_t pattern(int from, int to, uint32_t salt, uint32_t word) {
  return (((uint32_t)from * MFAB_MAX_RANKS + (uint32_t)to) * WORDS + word + 1) * 2654435761U + salt;
}

static mfab_status_t write_pattern(mfab_mesh_t *mesh, scratch_t *scratch, int peer, uint32_t salt, void *to) {
  mfab_tensor_t tensor = {scratch->words, {MFAB_DTYPE_UINT, 32, 1}, 1, {WORDS}, {1}};
  for (uint32_t word = 0; word < WORDS; word++)
    scratch->words[word] = pattern(mesh->rank, peer, salt, word);
  scratch->job = mfab_gather_plan(&tensor, MFAB_PROOF_BYTES, to);
  mfab_status_t status = mfab_gather(mesh->device, &scratch->job, 1, MFAB_PROOF_BYTES, mesh->focus_stream);
  return status < 0 ? status : mfab_stream_drain(mesh->device, mesh->focus_stream);
}

static mfab_status_t read_pattern(mfab_mesh_t *mesh, scratch_t *scratch, int peer, uint32_t salt,
                                  bool *intact) {
  mfab_status_t status = mesh->device->ops.copy(scratch->words, mesh->links[peer].incoming, MFAB_PROOF_BYTES,
                                                mesh->focus_stream);
  if (status < 0 || (status = mfab_stream_drain(mesh->device, mesh->focus_stream)) < 0)
    return status;
  *intact = true;
  for (uint32_t word = 0; word < WORDS; word++)
    *intact &= scratch->words[word] == pattern(peer, mesh->rank, salt, word);
  return MFAB_OK;
}

static bool is_candidate(const mfab_mesh_t *mesh, int peer) {
  mfab_link_kind_t kind = mfab_choose_link(mesh->topology, mesh->rank, peer).kind;
  return kind == MFAB_LINK_P2P || kind == MFAB_LINK_SHM;
}

static mfab_status_t exchange_shares(mfab_mesh_t *mesh) {
  mfab_share_t mine = {0};
  mfab_share_t *all = calloc((size_t)mesh->size, sizeof *all);
  if (!all)
    return mfab_group_abort(mesh->group, mfab_fail_memory("the peers' windows"));
  mesh->topology->ranks[mesh->rank].shares_memory =
      mesh->device->ops.share(mesh->device, mesh->windows, mfab_windows_bytes(mesh), &mine) >= 0;
  mfab_status_t status = mfab_group_allgather(mesh->group, &mine, sizeof mine, all, "to share its windows");
  for (int peer = 0; peer < mesh->size; peer++)
    mesh->links[peer].share = all[peer];
  free(all);
  return status < 0 ? status : mfab_topology_exchange(mesh->topology, mesh->group);
}

/* A window that cannot be mapped gets no pattern, and its owner then finds none. */
static mfab_status_t write_through_mappings(mfab_mesh_t *mesh, scratch_t *scratch) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && peer < mesh->size; peer++) {
    mfab_link_t *link = &mesh->links[peer];
    mfab_range_t windows = {link->share.offset, mfab_windows_bytes(mesh)};
    if (is_candidate(mesh, peer) &&
        mfab_range_holds((mfab_range_t){0, link->share.allocation_bytes}, windows) &&
        (status = mfab_memory_map(mesh->device, &link->share, &link->mapping)) == MFAB_OK)
      status = write_pattern(mesh, scratch, peer, 0, mfab_window_at_peer(mesh, link));
  }
  return status;
}

static mfab_status_t try_mappings(mfab_mesh_t *mesh, scratch_t *scratch) {
  uint8_t unproven[MFAB_MAX_RANKS / 8] = {0};
  mfab_status_t status = exchange_shares(mesh);
  if (status < 0 || (status = mfab_group_agree(mesh->group, write_through_mappings(mesh, scratch),
                                               "to test its mappings")) < 0)
    return status;
  for (int peer = 0; status >= 0 && peer < mesh->size; peer++) {
    bool intact = true;
    if (is_candidate(mesh, peer))
      status = read_pattern(mesh, scratch, peer, 0, &intact);
    unproven[peer / 8] |= (uint8_t)(!intact << peer % 8);
  }
  if ((status = mfab_group_agree(mesh->group, status, "to check its mappings")) < 0)
    return status;
  return mfab_group_allgather(mesh->group, unproven, mfab_topology_row_bytes(mesh->topology),
                              mesh->topology->unproven, "to report on its mappings");
}

static mfab_status_t keep_moving(void *context) {
  mfab_mesh_t *mesh = context;
  mfab_status_t status = mfab_group_progress(mesh->group);
  return status < 0 ? status : mfab_mesh_progress(mesh);
}

static mfab_status_t start_patterns(mfab_mesh_t *mesh, scratch_t *scratch) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && peer < mesh->size; peer++) {
    mfab_link_t *link = &mesh->links[peer];
    if (mfab_link_is_mapped(link))
      continue;
    link->expected++;
    if ((status = write_pattern(mesh, scratch, peer, 1, link->outgoing)) >= 0 &&
        (status = link->ops->ship(mesh, link, link->outgoing, MFAB_PROOF_BYTES)) >= 0)
      status = link->ops->expect(mesh, link, (mfab_range_t){0, MFAB_PROOF_BYTES});
  }
  return status;
}

static mfab_status_t try_packed_links(mfab_mesh_t *mesh, scratch_t *scratch) {
  mfab_status_t status = start_patterns(mesh, scratch);
  if (status < 0)
    return mfab_group_abort(mesh->group, status);
  if ((status = mfab_group_agree(mesh->group, MFAB_OK, "to start the test of its links")) < 0)
    return status;
  mfab_wait_t wait = mfab_wait_begin(mesh->group, "to send its test pattern");
  for (int peer = 0; peer < mesh->size; peer++)
    while (mesh->links[peer].landed < mesh->links[peer].expected)
      if ((status = keep_moving(mesh)) < 0 || (status = mfab_wait_pause(mesh->group, &wait, peer)) < 0)
        return mfab_group_abort(mesh->group, status);
  for (int peer = 0; status >= 0 && peer < mesh->size; peer++) {
    bool intact = true;
    if (!mfab_link_is_mapped(&mesh->links[peer]) &&
        (status = read_pattern(mesh, scratch, peer, 1, &intact)) >= 0 && !intact)
      status = mfab_fail(MFAB_ERR_PEER, "the %s link from rank %d delivered wrong data in its test",
                         mfab_link_name(mesh->links[peer].kind), peer);
  }
  mfab_group_on_wait(mesh->group, keep_moving, mesh);
  status = mfab_group_agree(mesh->group, status, "to finish the test of its links");
  mfab_group_on_wait(mesh->group, NULL, NULL);
  return status;
}

static mfab_status_t with_scratch(mfab_mesh_t *mesh, mfab_status_t (*test)(mfab_mesh_t *, scratch_t *)) {
  void *scratch = NULL;
  if (mesh->size == 1)
    return MFAB_OK;
  mfab_status_t status = mfab_memory_alloc(mesh->device, MFAB_MEMORY_PINNED, sizeof(scratch_t), &scratch);
  if ((status = mfab_group_agree(mesh->group, status, "to prepare a test")) >= 0)
    status = test(mesh, scratch);
  if (mfab_group_health(mesh->group) < 0 && mesh->nccl) /* or the free would wait for NCCL's kernel */
    status = mfab_first_error(status, mfab_link_nccl.close(mesh));
  mfab_status_t freed = mfab_memory_free(mesh->device, MFAB_MEMORY_PINNED, scratch);
  return mfab_first_error(status, freed < 0 ? mfab_group_abort(mesh->group, freed) : MFAB_OK);
}

mfab_status_t mfab_prove_mappings(mfab_mesh_t *mesh) {
  return with_scratch(mesh, try_mappings);
}

mfab_status_t mfab_prove_packed_links(mfab_mesh_t *mesh) {
  return with_scratch(mesh, try_packed_links);
}
