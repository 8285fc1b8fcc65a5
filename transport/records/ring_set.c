#include "transport/records/ring_set.h"
#include "local/device/memory.h"
#include "local/error.h"

#include <stdlib.h>

static const char step[] = "to join its mailboxes";

static bool is_mapped(const void *topology, int rank, int peer) {
  mfab_link_kind_t kind = mfab_choose_link(topology, rank, peer).kind;
  return kind == MFAB_LINK_SELF || mfab_kind_maps_peer(kind);
}

static bool maps(const mfab_ring_set_t *set, int peer) {
  const mfab_mesh_t *mesh = set->mesh;
  return peer != mesh->rank && set->sizes[peer].inbox > 0 && !set->is_absent[peer] &&
         mfab_link_is_mapped(&mesh->links[peer]);
}

static mfab_status_t explain(const mfab_mesh_t *mesh, int peer, mfab_status_t status) {
  if (status == MFAB_OK)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "the inboxes cannot be shared between ranks %d and %d: %s",
                   mesh->rank, peer, mfab_last_error());
}

static mfab_status_t allocate(mfab_ring_set_t *set, bool has_bells) {
  size_t size = (size_t)set->mesh->size;
  set->sizes = calloc(size, sizeof *set->sizes);
  set->inboxes = calloc(size, sizeof *set->inboxes);
  set->last_inboxes = calloc(size, sizeof *set->last_inboxes);
  set->is_absent = calloc(size, sizeof *set->is_absent);
  if (!set->sizes || !set->inboxes || !set->last_inboxes || !set->is_absent)
    return mfab_fail_memory("the rings to the peers");
  if (!has_bells)
    return MFAB_OK;
  return mfab_memory_alloc(set->mesh->device, MFAB_MEMORY_PINNED, (size + 1) * sizeof *set->bells,
                           (void **)&set->bells);
}

static bool may_be_written_by_the_lost(const mfab_mesh_t *mesh) {
  for (int peer = 0; peer < mesh->size; peer++)
    if (mfab_mesh_may_be_written_by(mesh, peer))
      return true;
  return false;
}

/* Every member has come here, and so has closed the sets that it retired. */
static mfab_status_t create(mfab_ring_set_t *set, const mfab_split_plan_t *plan, mfab_share_t *share) {
  mfab_mesh_t *mesh = set->mesh;
  mfab_status_t status =
      may_be_written_by_the_lost(mesh) ? MFAB_OK : mfab_pbm_destroy_retired(&mesh->retired);
  if (status >= 0)
    status = mfab_split_create(mesh->device, plan, &set->rings);
  if (status < 0)
    return status;
  mfab_pbm_t *inbox = set->rings.inbox;
  inbox->channel_stream = set->rings.outbox->channel_stream = mesh->peripheral_stream;
  for (int peer = 0; peer < mesh->size; peer++)
    if (maps(set, peer))
      return explain(mesh, peer,
                     mesh->device->ops.share(mesh->device, inbox->memory, inbox->memory_bytes, share));
  return MFAB_OK;
}

static mfab_status_t connect(mfab_ring_set_t *set, const mfab_split_plan_t *plan,
                             const mfab_share_t *shares) {
  mfab_mesh_t *mesh = set->mesh;
  set->inboxes[mesh->rank] = set->rings.inbox->memory;
  for (int peer = 0; peer < mesh->size; peer++) {
    if (!maps(set, peer))
      continue;
    mfab_range_t inbox = {shares[peer].offset, mfab_split_inbox_bytes(plan, peer)};
    if (!mfab_range_holds((mfab_range_t){0, shares[peer].allocation_bytes}, inbox))
      return mfab_fail(MFAB_ERR_PEER, "rank %d died while the mailboxes were joined, or has another inbox",
                       peer);
    mfab_status_t status =
        explain(mesh, peer, mfab_memory_map(mesh->device, &shares[peer], &set->inboxes[peer]));
    if (status < 0)
      return status;
  }
  return mfab_split_connect(&set->rings, plan, set->inboxes);
}

/* A death that only some ranks saw in time would leave them with different layouts. */
static mfab_status_t require_same_members(const mfab_mesh_t *mesh, uint32_t losses) {
  if (mfab_group_member_losses(mesh->group) == losses)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_PEER, "a rank died while the mailboxes were being joined");
}

static mfab_status_t join(mfab_ring_set_t *set, const mfab_ring_set_options_t *options,
                          mfab_share_t *shares) {
  mfab_mesh_t *mesh = set->mesh;
  uint32_t losses = mfab_group_member_losses(mesh->group);
  mfab_share_t own = {0};
  mfab_split_plan_t plan = {.rank = mesh->rank,
                            .size = mesh->size,
                            .record_bytes = options->record_bytes,
                            .sizes = set->sizes,
                            .is_mapped = is_mapped,
                            .context = mesh->topology,
                            .forwarded = options->forwarded,
                            .bells = set->bells,
                            .relinks = mfab_group_heals(mesh->group)};
  mfab_status_t status =
      mfab_group_allgather(mesh->group, &options->sizes, sizeof options->sizes, set->sizes, step);
  for (int peer = 0; options->awaits_absent && peer < mesh->size; peer++) {
    set->is_absent[peer] = !mfab_group_is_member(mesh->group, peer);
    if (set->is_absent[peer])
      set->sizes[peer] = options->sizes;
  }
  if (status >= 0)
    status = mfab_group_agree(mesh->group, create(set, &plan, &own), step);
  if (status >= 0)
    status = mfab_group_allgather(mesh->group, &own, sizeof own, shares, step);
  if (status < 0)
    return status;
  status = require_same_members(mesh, losses);
  return mfab_group_agree(mesh->group, status < 0 ? status : connect(set, &plan, shares), step);
}

mfab_status_t mfab_ring_set_open(mfab_ring_set_t *set, mfab_mesh_t *mesh,
                                 const mfab_ring_set_options_t *options, mfab_status_t so_far) {
  *set = (mfab_ring_set_t){.mesh = mesh};
  mfab_share_t *shares = calloc((size_t)mesh->size, sizeof *shares);
  mfab_status_t own = so_far;
  if (own >= 0)
    own = shares ? allocate(set, options->has_bells) : mfab_fail_memory("the peers' inboxes");
  mfab_status_t status = mfab_first_error(mfab_group_agree(mesh->group, own, step), own);
  if (status >= 0)
    status = join(set, options, shares);
  free(shares);
  return status;
}

mfab_status_t mfab_ring_set_close(mfab_ring_set_t *set) {
  mfab_mesh_t *mesh = set->mesh;
  if (!mesh)
    return MFAB_OK;
  mfab_status_t status = mfab_stream_finish(mesh->device, mesh->peripheral_stream);
  if (set->rings.outbox)
    status = mfab_first_error(status, mfab_pbm_destroy(set->rings.outbox));
  if (set->rings.inbox)
    mfab_pbm_retire(set->rings.inbox, &mesh->retired);
  for (int peer = 0; set->inboxes && peer < mesh->size; peer++)
    if (peer != mesh->rank)
      status = mfab_first_error(status, mfab_memory_unmap(mesh->device, set->inboxes[peer]));
  for (int peer = 0; set->last_inboxes && peer < mesh->size; peer++)
    status = mfab_first_error(status, mfab_memory_unmap(mesh->device, set->last_inboxes[peer]));
  status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_PINNED, set->bells));
  free(set->last_inboxes);
  free(set->is_absent);
  free(set->rings.peers);
  free(set->inboxes);
  free(set->sizes);
  *set = (mfab_ring_set_t){0};
  return status;
}
