/* Opening and closing a fabric. */
#include "fabric/envelopes.h"
#include "fabric/fabric_state.h"
#include "fabric/linking.h"
#include "fabric/options.h"
#include "fabric/parting.h"
#include "local/device/pool_holds.h"
#include "local/error.h"
#include "local/focus/borrowed.h"
#include "local/focus/ftm_link.h"
#include "local/settings.h"
#include "transport/tensors/receiver.h"
#include "transport/tensors/sender.h"
#include "transport/topology/network.h"
#include "transport/topology/placement.h"

#include <mailfab/mpi.h>

#include <stdio.h>
#include <stdlib.h>

enum { FALLBACK_TIMEOUT_S = 60 };

/* Collective. */
static mfab_status_t make_mailboxes(mfab_fabric_t *fabric) {
  const mfab_fabric_options_t *options = &fabric->options;
  mfab_pbm_options_t mailbox = {sizeof mailbox, options->mailbox_records, options->record_bytes};
  mfab_channel_options_t records = {0};
  mfab_status_t status = mfab_channel_size(fabric->mesh, &mailbox, options->lane_bytes, &records);
  status = mfab_channel_open(fabric->mesh, &records, status, &fabric->records);
  if (status < 0)
    return status;
  fabric->outbox = mfab_channel_outbox(fabric->records);
  fabric->inbox = mfab_channel_inbox(fabric->records);
  if (mfab_group_size(fabric->group) > 1)
    status = mfab_borrowed_open(fabric->device);
  if (status < 0)
    return status;
  mfab_ftm_options_t focus = {.size = sizeof focus,
                              .capacity = options->focus_capacity,
                              .producer_cap = options->focus_producer_cap,
                              .overflow = options->focus_overflow,
                              .demote_to = fabric->inbox};
  return mfab_ftm_create(fabric->device, &focus, &fabric->focus);
}

static mfab_status_t join_mailboxes(mfab_fabric_t *fabric) {
  uint32_t credits = fabric->options.focus_capacity;
  mfab_status_t status = make_mailboxes(fabric);
  if (status >= 0)
    status = mfab_callbacks_reserve(fabric, MFAB_RETURNS_AT_ONCE);
  if (status >= 0)
    status = mfab_envelopes_open(fabric->group, fabric->focus, credits, &fabric->envelopes);
  if (status >= 0)
    status = mfab_regions_open(fabric->mesh, &fabric->regions);
  if (status >= 0)
    status = mfab_staging_pool_open(fabric->mesh, &fabric->staging);
  if (status >= 0)
    status = mfab_sender_open(fabric->mesh, fabric->regions, credits, fabric->options.focus_bytes,
                              fabric->options.copy_tensors, &fabric->sender);
  if (status >= 0)
    status = mfab_receiver_open(fabric->mesh, fabric->regions, fabric->staging, fabric->focus, credits,
                                &fabric->receiver);
  if (status < 0 || !mfab_group_heals(fabric->group))
    return status;
  mfab_group_listen(fabric->group, MFAB_MESSAGE_ADMISSION, mfab_fabric_hear_admission, fabric);
  status = mfab_parting_open(fabric, &fabric->parting);
  return status < 0 ? status : mfab_linking_open(fabric, &fabric->linking);
}

static mfab_status_t meet_neighbours(mfab_fabric_t *fabric) {
  const mfab_mesh_t *mesh = fabric->mesh;
  bool near[MFAB_MAX_RANKS];
  for (int peer = 0; peer < mesh->size; peer++)
    near[peer] = peer != mesh->rank && mfab_link_is_mapped(&mesh->links[peer]);
  return mfab_group_meet_neighbours(fabric->group, near);
}

static mfab_status_t connect_ranks(mfab_fabric_t *fabric) {
  const mfab_fabric_options_t *options = &fabric->options;
  mfab_mesh_options_t links = {options->transport, options->lane_bytes, options->staging_bytes};
  mfab_status_t status =
      mfab_mesh_open(fabric->group, fabric->device, fabric->topology, &links, &fabric->mesh);
  if (status >= 0)
    status = meet_neighbours(fabric);
  if (status < 0)
    return status;
  return mfab_group_agree(fabric->group, join_mailboxes(fabric), "to join its mailboxes");
}

static mfab_status_t keep_moving(void *fabric) {
  return mfab_fabric_step(fabric, MFAB_STEP_ALL);
}

static mfab_status_t forget_rank(void *context, int rank) {
  mfab_fabric_t *fabric = context;
  if (fabric->closed)
    return MFAB_OK;
  uint64_t came = 0;
  if (fabric->linking) {
    mfab_linking_forget(fabric->linking, rank);
    mfab_parting_forget(fabric->parting, rank);
  }
  mfab_status_t status = mfab_mesh_forget(fabric->mesh, rank);
  status = mfab_first_error(status, mfab_channel_forget(fabric->records, rank, &came));
  mfab_regions_forget(fabric->regions, rank);
  mfab_envelopes_forget(fabric->envelopes, rank);
  if (fabric->rounds)
    status = mfab_first_error(status, mfab_rounds_forget(fabric->rounds, rank));
  if (status >= 0)
    status = mfab_staging_pool_forget(fabric->staging, rank);
  if (status >= 0 && fabric->tiles)
    status = mfab_tiles_forget(fabric->tiles, rank);
  status = mfab_first_error(status, mfab_routers_forget(fabric, rank));
  return status < 0 ? status : mfab_receiver_forget(fabric->receiver, rank);
}

static mfab_status_t meet_rank(void *context, int rank) {
  mfab_fabric_t *fabric = context;
  return fabric->closed ? MFAB_OK : mfab_linking_begin(fabric->linking, rank);
}

/* This rank is out of the job, so the peers will use again what they lent it, and their tensors end as a dead
 * rank's do. The rings are left alone, since a push would then overrun them. The fabric has its error
 * already. */
static void disown_peers(void *context) {
  mfab_fabric_t *fabric = context;
  mfab_scope_t scope;
  if (fabric->closed || mfab_device_enter(fabric->device, &scope) < 0)
    return;
  for (int rank = 0; rank < fabric->mesh->size; rank++)
    if (rank != fabric->mesh->rank) {
      (void)mfab_receiver_forget(fabric->receiver, rank);
      (void)mfab_routers_forget(fabric, rank);
    }
  (void)mfab_device_leave(fabric->device, &scope, MFAB_OK);
}

/* The thread stands back until the open unlocks the fabric. */
static mfab_status_t start_progress(mfab_fabric_t *fabric) {
  static const char step[] = "to start its progress thread";
  uint8_t own = (uint8_t)mfab_progress_choose(fabric);
  fabric->progress_kinds = malloc((size_t)mfab_group_size(fabric->group));
  mfab_status_t status = fabric->progress_kinds ? MFAB_OK : mfab_fail_memory("a fabric");
  if (status >= 0 && own == MFAB_PROGRESS_THREAD)
    status = mfab_progress_thread_start(fabric);
  if (status < 0)
    return mfab_group_abort(fabric->group, status);
  return mfab_group_allgather(fabric->group, &own, sizeof own, fabric->progress_kinds, step);
}

static mfab_status_t start(mfab_fabric_t *fabric, void (*tamper)(mfab_device_t *)) {
  const mfab_fabric_options_t *options = &fabric->options;
  mfab_device_options_t device = {sizeof device, options->backend, options->gpu, options->timeout_s};
  mfab_scope_t scope;
  mfab_status_t status = mfab_fabric_require_same_options(fabric);
  if (status >= 0)
    status = mfab_place_ranks(fabric->group, device, options->bind_cores, &fabric->device, &fabric->topology);
  if (status < 0)
    return status;
  if (tamper)
    tamper(fabric->device);
  status = mfab_device_enter(fabric->device, &scope);
  if (status < 0)
    return mfab_group_abort(fabric->group, status);
  status = connect_ranks(fabric);
  if (status >= 0)
    status = start_progress(fabric);
  mfab_status_t left = mfab_device_leave(fabric->device, &scope, MFAB_OK);
  return left < 0 ? mfab_group_abort(fabric->group, left) : status;
}

static mfab_status_t abandon_focus(void *focus) {
  return mfab_ftm_abandon(focus);
}

/* Frees what uses the links, and lets go of the peers' memory. The owners of tensors that are still out hear
 * while there is a focus mailbox, since their callbacks may release leases. */
static mfab_status_t disconnect(mfab_fabric_t *fabric) {
  mfab_status_t status = MFAB_OK;
  if (fabric->mesh) /* first, because a free would wait for an NCCL kernel whose peer is gone */
    status = mfab_mesh_disconnect(fabric->mesh);
  if (fabric->sender) {
    mfab_sender_abandon(fabric->sender);
    mfab_callbacks_run_returned(fabric);
  }
  status = mfab_first_error(status, mfab_routers_disconnect(fabric));
  mfab_envelopes_close(fabric->envelopes);
  mfab_group_listen(fabric->group, MFAB_MESSAGE_ADMISSION, NULL, NULL);
  mfab_parting_close(fabric->parting);
  status = mfab_first_error(status, mfab_linking_close(fabric->linking));
  status = mfab_first_error(status, mfab_fabric_close_watches(fabric));
  if (fabric->rounds)
    status = mfab_first_error(status, mfab_rounds_free(fabric->rounds));
  if (fabric->focus)
    status = mfab_first_error(status, mfab_callbacks_run(fabric, abandon_focus, fabric->focus));
  if (fabric->staging)
    mfab_staging_pool_disconnect(fabric->staging);
  if (fabric->receiver)
    status = mfab_first_error(status, mfab_receiver_close(fabric->receiver));
  if (fabric->sender)
    status = mfab_first_error(status, mfab_sender_close(fabric->sender));
  if (fabric->records)
    status = mfab_first_error(status, mfab_channel_close(fabric->records));
  if (fabric->regions)
    status = mfab_first_error(status, mfab_regions_close(fabric->regions));
  return status;
}

static mfab_status_t free_memory(mfab_fabric_t *fabric) {
  mfab_status_t status = fabric->staging ? mfab_staging_pool_close(fabric->staging) : MFAB_OK;
  status = mfab_first_error(status, mfab_routers_free(fabric));
  if (fabric->mesh)
    status = mfab_first_error(status, mfab_mesh_close(fabric->mesh));
  if (fabric->tiles)
    status = mfab_first_error(status, mfab_tiles_free(fabric->tiles));
  for (size_t i = 0; i < fabric->pool_count; i++)
    status = mfab_first_error(status, mfab_pool_destroy_adopted(fabric->pools[i]));
  if (!fabric->device)
    return status;
  mfab_borrowed_close(fabric->device);
  return mfab_first_error(status, mfab_device_close(fabric->device));
}

/* Frees the fabric, which is locked. `so_far` and its text outlive any error in here. All ranks come here
 * together, or the group has failed. */
static mfab_status_t dismantle(mfab_fabric_t *fabric, mfab_status_t so_far) {
  char text[MFAB_ERROR_TEXT_BYTES];
  (void)snprintf(text, sizeof text, "%s", mfab_last_error());
  mfab_scope_t scope;
  mfab_group_on_wait(fabric->group, NULL, NULL);
  fabric->closed = true;
  mfab_status_t stopped = mfab_progress_thread_stop(fabric);
  mfab_status_t status = fabric->device ? mfab_device_enter(fabric->device, &scope) : MFAB_OK;
  if (fabric->device && status >= 0)
    status = mfab_device_leave(fabric->device, &scope, disconnect(fabric));
  if (!mfab_group_is_member(fabric->group, mfab_group_rank(fabric->group)))
    mfab_group_stand_alone(fabric->group);
  status = mfab_group_agree(fabric->group, mfab_first_error(status, stopped), "to let go of its peers");
  if (mfab_group_heals(fabric->group))
    status = mfab_first_error(status, mfab_group_take_leave(fabric->group));
  status = mfab_first_error(status, free_memory(fabric));
  status = mfab_first_error(status, mfab_group_close(fabric->group));
  mfab_topology_free(fabric->topology);
  mfab_fifo_free(&fabric->callbacks.due);
  free(fabric->progress_kinds);
  free(fabric->pools);
  mfab_fabric_unlock(fabric, MFAB_OK);
  free(fabric);
  return so_far < 0 ? mfab_fail(so_far, "%s", text) : status;
}

/* A rank with bad options still joins, so that the others learn why it fails. */
static mfab_status_t open_group(mfab_fabric_t *fabric, const void *comm, double timeout_s) {
  const mfab_fabric_options_t *options = &fabric->options;
  mfab_healing_t healing = {options->evict_s, options->starts_with_majority};
  if (!(healing.evict_s >= MFAB_LEAST_EVICT_S && healing.evict_s <= timeout_s))
    return mfab_group_open(comm, options->group, timeout_s, &fabric->group);
  return mfab_group_open_to_heal(options->group, timeout_s, healing, &fabric->group);
}

static mfab_status_t join_job(mfab_fabric_t *fabric) {
  mfab_member_change_t change;
  mfab_group_on_wait(fabric->group, keep_moving, fabric);
  mfab_group_on_loss(fabric->group, forget_rank, fabric);
  mfab_group_on_arrival(fabric->group, meet_rank);
  mfab_group_on_exit(fabric->group, disown_peers);
  mfab_status_t status = mfab_group_is_outside(fabric->group) ? mfab_linking_enter(fabric->linking) : MFAB_OK;
  while (mfab_group_next_change(fabric->group, &change)) /* the program hears of those after the open */
    continue;
  return status;
}

static mfab_status_t open_once(const void *comm, const mfab_fabric_options_t *options,
                               void (*tamper)(mfab_device_t *device), mfab_fabric_t **fabric,
                               double *patience_s) {
  mfab_fabric_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a fabric");
  mfab_status_t own = fabric ? mfab_fabric_read_options(&made->options, options, comm)
                             : mfab_fail_null("mfab_fabric_open", "the place for the fabric");
  const mfab_group_options_t *group = made->options.group;
  bool by_mpi = comm || (!group && mfab_launcher() == MFAB_LAUNCHER_MPI);
  double timeout_s = own < 0 ? FALLBACK_TIMEOUT_S : made->options.timeout_s;
  mfab_status_t status = open_group(made, comm, timeout_s);
  *patience_s = timeout_s;
  if (status < 0) {
    free(made);
    return by_mpi ? mfab_explain_open_timeout(status) : status;
  }
  made->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  made->attention.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  made->callbacks.due = MFAB_FIFO_OF(mfab_ending_t);
  mfab_fabric_lock(made);
  status = mfab_group_agree(made->group, own, "to open the fabric");
  if (by_mpi)
    status = mfab_explain_open_timeout(status);
  if (status >= 0)
    status = mfab_first_error(own, start(made, tamper));
  if (status >= 0)
    status = join_job(made);
  if (status < 0 && own >= 0 &&
      mfab_group_is_evicted(made->group)) /* a lost peer may have caused any error */
    status = mfab_group_health(made->group);
  if (status < 0 || !fabric)
    return dismantle(made, status);
  made->opened_ns = mfab_clock_ns();
  *fabric = made;
  return mfab_fabric_unlock(made, MFAB_OK);
}

/* Where ranks come and go, one that dies or is cut off during the open is no reason to give up. */
mfab_status_t mfab_fabric_open_on(const void *comm, const mfab_fabric_options_t *options,
                                  void (*tamper)(mfab_device_t *device), mfab_fabric_t **fabric) {
  uint64_t started_ns = mfab_clock_ns();
  for (;;) {
    double patience_s = 0;
    mfab_status_t status = open_once(comm, options, tamper, fabric, &patience_s);
    if (status != MFAB_ERR_EVICTED)
      return status;
    if ((double)(mfab_clock_ns() - started_ns) / 1e9 >= patience_s)
      return mfab_fail(MFAB_ERR_TIMEOUT, "timed out after %g s trying to join: %s", patience_s,
                       mfab_last_error());
  }
}

mfab_status_t mfab_fabric_open(const mfab_fabric_options_t *options, mfab_fabric_t **fabric) {
  return mfab_fabric_open_on(NULL, options, NULL, fabric);
}

mfab_status_t mfab_fabric_open_mpi(MPI_Comm comm, const mfab_fabric_options_t *options,
                                   mfab_fabric_t **fabric) {
  return mfab_fabric_open_on(&comm, options, NULL, fabric);
}

static mfab_status_t empty_focus(void *focus) {
  return mfab_ftm_empty(focus);
}

/* Guests may go on, and a rank that leaves alone has no other barrier, so it parts from each peer by itself.
 */
static mfab_status_t meet_to_close(mfab_fabric_t *fabric) {
  int rank = mfab_group_rank(fabric->group);
  if (!mfab_group_is_member(fabric->group, rank) || mfab_group_is_leaving(fabric->group, rank))
    mfab_group_stand_alone(fabric->group);
  mfab_status_t status = mfab_group_agree(fabric->group, MFAB_OK, "to close the fabric");
  if (status < 0 || !fabric->parting)
    return status;
  status = mfab_parting_finish(fabric->parting);
  return status < 0 ? status : mfab_group_agree(fabric->group, MFAB_OK, "to part from its peers");
}

static mfab_status_t wind_down(mfab_fabric_t *fabric) {
  mfab_receiver_turn_away(fabric->receiver);
  mfab_status_t status = mfab_channel_stop_delivery(fabric->records);
  if (status >= 0 && fabric->tiles)
    status = mfab_tiles_stop_borrowing(fabric->tiles);
  if (status >= 0)
    status = mfab_fabric_drain(fabric, fabric->device->setup_stream);
  if (status >= 0)
    status = meet_to_close(fabric);
  if (status < 0)
    return mfab_group_abort(fabric->group, status);
  /* What is left in the focus mailbox was pushed there directly. */
  return mfab_callbacks_run(fabric, empty_focus, fabric->focus);
}

mfab_status_t mfab_fabric_close(mfab_fabric_t *fabric) {
  mfab_status_t status = mfab_fabric_begin_collective(fabric, __func__);
  if (status < 0)
    return status;
  status = mfab_group_health(fabric->group);
  return dismantle(fabric, status < 0 ? status : wind_down(fabric));
}
