/* Each direction of each link carries a pattern at set-up. A driver may report peer access while the IOMMU
 * drops the writes, so the pattern is written by a kernel's stores, as real traffic is. */
#include "local/device/memory.h"
#include "local/error.h"
#include "transport/links/gather.h"
#include "transport/links/windows.h"
#include "transport/topology/placement.h"

#include <stdio.h>
#include <stdlib.h>

enum { WORDS = MFAB_PROOF_BYTES / sizeof(uint32_t) };

typedef struct mfab_proof_scratch {
  uint32_t words[WORDS];
  mfab_gather_job_t job;
} scratch_t;

/* The salt tells a link's pattern from one that a failed link of another kind left. */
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
  if (status >= 0)
    status = mfab_stream_drain(mesh->device, mesh->focus_stream);
  if (status < 0)
    return status;
  *intact = true;
  for (uint32_t word = 0; word < WORDS; word++)
    *intact &= scratch->words[word] == pattern(peer, mesh->rank, salt, word);
  return MFAB_OK;
}

mfab_status_t mfab_proof_keep_scratch(mfab_mesh_t *mesh) {
  return mfab_memory_alloc(mesh->device, MFAB_MEMORY_PINNED, sizeof *mesh->scratch, (void **)&mesh->scratch);
}

mfab_status_t mfab_proof_write(mfab_mesh_t *mesh, int peer, uint32_t salt, void *to) {
  return write_pattern(mesh, mesh->scratch, peer, salt, to);
}

mfab_status_t mfab_proof_read(mfab_mesh_t *mesh, int peer, uint32_t salt, bool *intact) {
  return read_pattern(mesh, mesh->scratch, peer, salt, intact);
}

static bool has_link(const mfab_mesh_t *mesh, int peer, mfab_link_kind_t kind) {
  return mesh->links[peer].kind == kind && !mesh->links[peer].lost;
}

static bool is_candidate(const mfab_mesh_t *mesh, int peer) {
  mfab_link_kind_t kind = mfab_choose_link(mesh->topology, mesh->rank, peer).kind;
  return mfab_kind_maps_peer(kind) && !mesh->links[peer].lost;
}

static mfab_status_t exchange_shares(mfab_mesh_t *mesh) {
  mfab_share_t mine = {0};
  mfab_share_t *all = calloc((size_t)mesh->size, sizeof *all);
  if (!all)
    return mfab_group_abort(mesh->group, mfab_fail_memory("the peers' windows"));
  mesh->topology->ranks[mesh->rank].shares_memory =
      mesh->device->ops.share(mesh->device, mesh->windows, mesh->windows_bytes, &mine) >= 0;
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
    mfab_range_t windows = {link->share.offset, mesh->windows_bytes};
    if (!is_candidate(mesh, peer) ||
        !mfab_range_holds((mfab_range_t){0, link->share.allocation_bytes}, windows))
      continue;
    status = mfab_memory_map(mesh->device, &link->share, &link->mapping);
    if (status == MFAB_OK)
      status = write_pattern(mesh, scratch, peer, 0, mfab_window_at_peer(mesh, link));
  }
  return status;
}

static mfab_status_t try_mappings(mfab_mesh_t *mesh, scratch_t *scratch) {
  uint8_t unproven[MFAB_MAX_RANKS / 8] = {0};
  mfab_status_t status = exchange_shares(mesh);
  if (status >= 0)
    status = mfab_group_agree(mesh->group, write_through_mappings(mesh, scratch), "to test its mappings");
  if (status < 0)
    return status;
  for (int peer = 0; status >= 0 && peer < mesh->size; peer++) {
    bool intact = true;
    if (is_candidate(mesh, peer))
      status = read_pattern(mesh, scratch, peer, 0, &intact);
    unproven[peer / 8] |= (uint8_t)(!intact << peer % 8);
  }
  status = mfab_group_agree(mesh->group, status, "to check its mappings");
  if (status < 0)
    return status;
  return mfab_group_allgather(mesh->group, unproven, mfab_topology_row_bytes(mesh->topology),
                              mesh->topology->unproven, "to report on its mappings");
}

/* Keeps this thread's last error, and tells the peers, which would otherwise wait within NCCL for this rank.
 */
static mfab_status_t give_nccl_up(mfab_mesh_t *mesh) {
  mfab_status_t status = MFAB_OK;
  mesh->trial.given_up = true;
  (void)snprintf(mesh->trial.failure, sizeof mesh->trial.failure, "%s", mfab_last_error());
  for (int peer = 0; status >= 0 && peer < mesh->size; peer++)
    if (peer != mesh->rank)
      status = mfab_group_send(mesh->group, peer, MFAB_MESSAGE_NCCL, NULL, 0);
  return status;
}

static mfab_status_t own_failure(const mfab_mesh_t *mesh) {
  return *mesh->trial.failure ? mfab_fail(MFAB_ERR_NCCL, "%s", mesh->trial.failure) : MFAB_OK;
}

static mfab_status_t keep_moving(void *context) {
  mfab_mesh_t *mesh = context;
  mfab_status_t status = mfab_group_progress(mesh->group);
  if (status < 0 || mesh->trial.given_up)
    return status;
  status = mfab_mesh_progress(mesh);
  return status == MFAB_ERR_NCCL && mesh->trial.running ? give_nccl_up(mesh) : status;
}

/* One step of a wait. NCCL gets less than the deadline, since the ranks that do not use it are waiting too.
 */
static mfab_status_t wait_a_little(mfab_mesh_t *mesh, mfab_wait_t *wait, int suspect) {
  uint64_t patience_ns = wait->deadline.span_ns / 4 * 3;
  mfab_status_t status = keep_moving(mesh);
  if (status < 0 || mesh->trial.given_up)
    return status;
  if (!mesh->trial.running || mfab_clock_ns() - wait->deadline.start_ns < patience_ns)
    return mfab_wait_pause(mesh->group, wait, suspect);
  mfab_fail(MFAB_ERR_NCCL, "timed out after %.3g s waiting for the ranks %s", (double)patience_ns / 1e9,
            wait->step);
  return give_nccl_up(mesh);
}

mfab_status_t mfab_await_nccl(mfab_mesh_t *mesh) {
  mfab_wait_t wait = mfab_wait_begin(mesh->group, "to start NCCL");
  while (mfab_mesh_awaits_nccl(mesh) && !mesh->trial.given_up) {
    mfab_status_t status = wait_a_little(mesh, &wait, -1);
    if (status < 0)
      return mfab_group_abort(mesh->group, status);
  }
  return mfab_group_agree(mesh->group, own_failure(mesh), "to start NCCL");
}

static mfab_status_t start_pattern(mfab_mesh_t *mesh, scratch_t *scratch, mfab_link_t *link) {
  link->expected++;
  mfab_status_t status = write_pattern(mesh, scratch, link->peer, link->kind, link->outgoing);
  if (status >= 0)
    status = link->ops->ship(mesh, link, link->outgoing, MFAB_PROOF_BYTES);
  return status < 0 ? status
                    : link->ops->expect(mesh, link,
                                        (mfab_landing_t){link->incoming, link->bounce, MFAB_PROOF_BYTES});
}

static mfab_status_t carry_patterns(mfab_mesh_t *mesh, scratch_t *scratch, mfab_link_kind_t kind) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && peer < mesh->size; peer++)
    if (has_link(mesh, peer, kind))
      status = start_pattern(mesh, scratch, &mesh->links[peer]);
  if (status >= 0)
    status = mfab_group_agree(mesh->group, MFAB_OK, "to start the test of its links");
  mfab_wait_t wait = mfab_wait_begin(mesh->group, kind == MFAB_LINK_NCCL ? "to send a test pattern by NCCL"
                                                                         : "to send its test pattern");
  for (int peer = 0; peer < mesh->size; peer++)
    while (status >= 0 && mesh->links[peer].landed < mesh->links[peer].expected && !mesh->trial.given_up)
      status = wait_a_little(mesh, &wait, peer);
  if (status < 0)
    return mfab_group_abort(mesh->group, status);
  mfab_group_on_wait(mesh->group, keep_moving, mesh);
  status = mfab_group_agree(mesh->group, MFAB_OK, "to finish the test of its links");
  mfab_group_on_wait(mesh->group, NULL, NULL);
  return status;
}

static mfab_status_t check_patterns(mfab_mesh_t *mesh, scratch_t *scratch, mfab_link_kind_t kind) {
  if (mesh->trial.given_up)
    return own_failure(mesh);
  for (int peer = 0; peer < mesh->size; peer++) {
    bool intact = true;
    mfab_status_t status =
        has_link(mesh, peer, kind) ? read_pattern(mesh, scratch, peer, kind, &intact) : MFAB_OK;
    if (status < 0)
      return status;
    if (!intact)
      return mfab_fail(kind == MFAB_LINK_NCCL ? MFAB_ERR_NCCL : MFAB_ERR_PEER,
                       "the %s link from rank %d delivered wrong data in its test", mfab_link_name(kind),
                       peer);
  }
  return MFAB_OK;
}

static mfab_status_t try_packed_links(mfab_mesh_t *mesh, scratch_t *scratch, mfab_link_kind_t kind) {
  mfab_status_t status = carry_patterns(mesh, scratch, kind);
  return status < 0
             ? status
             : mfab_group_agree(mesh->group, check_patterns(mesh, scratch, kind), "to check its links");
}

static mfab_status_t take_scratch(mfab_mesh_t *mesh, scratch_t **scratch) {
  mfab_status_t status =
      mfab_memory_alloc(mesh->device, MFAB_MEMORY_PINNED, sizeof **scratch, (void **)scratch);
  return mfab_group_agree(mesh->group, status, "to prepare a test");
}

/* Passes the test's `status` on, with its text. */
static mfab_status_t free_scratch(mfab_mesh_t *mesh, scratch_t *scratch, mfab_status_t status) {
  char text[MFAB_ERROR_TEXT_BYTES];
  (void)snprintf(text, sizeof text, "%s", mfab_last_error());
  mfab_status_t freed =
      status < 0 ? mfab_link_nccl.close(mesh) : MFAB_OK; /* or the free would wait for NCCL's kernel */
  freed = mfab_first_error(freed, mfab_memory_free(mesh->device, MFAB_MEMORY_PINNED, scratch));
  if (freed < 0)
    mfab_group_abort(mesh->group, freed);
  return status < 0 ? mfab_fail(status, "%s", text) : freed;
}

mfab_status_t mfab_prove_mappings(mfab_mesh_t *mesh) {
  scratch_t *scratch = NULL;
  if (mesh->size == 1)
    return MFAB_OK;
  mfab_status_t status = take_scratch(mesh, &scratch);
  return free_scratch(mesh, scratch, status < 0 ? status : try_mappings(mesh, scratch));
}

mfab_status_t mfab_prove_packed_links(mfab_mesh_t *mesh, mfab_link_kind_t kind) {
  scratch_t *scratch = NULL;
  mfab_status_t status = take_scratch(mesh, &scratch);
  return free_scratch(mesh, scratch, status < 0 ? status : try_packed_links(mesh, scratch, kind));
}
