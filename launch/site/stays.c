/* A rank's stays in its job. A service's rank that is evicted, or in a minority, takes everything down and
 * sets it up again, just as a new process would. */
#include "launch/gpu.h"
#include "launch/nap.h"
#include "launch/site/config/source_list.h"
#include "launch/site/site_state.h"

#include <stdlib.h>

enum { RETRY_NS = 100000000 };

static mfab_status_t keep_group(site_t *site) {
  mfab_group_options_t *group = &site->group_options;
  mfab_status_t status = mfab_options_read(group, sizeof *group, site->fabric_options.group);
  if (status < 0) {
    *group = (mfab_group_options_t){0};
    return status;
  }
  bool copied = true;
  group->size = sizeof *group;
  group->name = copy_text(group->name, &copied);
  group->peers = copy_text(group->peers, &copied);
  group->secret = copy_text(group->secret, &copied);
  group->address = copy_text(group->address, &copied);
  site->fabric_options.group = group;
  return copied ? MFAB_OK : out_of_host_memory();
}

mfab_status_t stays_keep_options(site_t *site) {
  mfab_site_options_t *options = &site->options;
  mfab_fabric_options_t *fabric = &site->fabric_options;
  mfab_status_t status = mfab_options_read(fabric, sizeof *fabric, options->fabric);
  options->fabric = NULL; /* the caller's, and only for this call */
  fabric->size = sizeof *fabric;
  if (status >= 0 && fabric->group)
    status = keep_group(site);
  if (status >= 0 && options->plug_in) {
    status = mfab_options_read(&site->plug_in, sizeof site->plug_in, options->plug_in);
    site->plug_in.size = sizeof site->plug_in;
    options->plug_in = &site->plug_in;
  }
  if (options->service) { /* the fabric ignores these under MPI */
    fabric->default_evict_s = MFAB_SITE_DEFAULT_EVICT_S;
    fabric->starts_with_majority |= !getenv("MAILFAB_START");
  }
  site->may_rejoin = options->service &&
                     (fabric->group ? !fabric->group->allgather : mfab_launcher() == MFAB_LAUNCHER_PEERS);
  return status;
}

void stays_free_options(site_t *site) {
  free((void *)site->group_options.name);
  free((void *)site->group_options.peers);
  free((void *)site->group_options.secret);
  free((void *)site->group_options.address);
}

static mfab_status_t end_stay(site_t *site) {
  site->goes_alone = true;
  if (site->outputs)
    outputs_abandon(site->outputs);
  return site_tear_down(site);
}

static bool has_lost_a_rank(const site_t *site) {
  for (int rank = 0; rank < site->ranks; rank++) {
    mfab_member_info_t member = {.size = sizeof member};
    if (mfab_fabric_get_member(site->fabric, rank, &member) >= 0 && member.losses > 0)
      return true;
  }
  return false;
}

/* A rank that is lost during the set-up fails it for all, with any error: its memory may be gone, say. */
static bool is_worth_retrying(const site_t *site, mfab_status_t status) {
  bool heals = site->fabric && mfab_fabric_heals(site->fabric);
  return site->may_rejoin &&
         (status == MFAB_ERR_EVICTED || (status == MFAB_ERR_TIMEOUT && (heals || !site->fabric)) ||
          (status == MFAB_ERR_PEER && (heals || site->has_run)) ||
          (status < 0 && heals && !site->is_guest && has_lost_a_rank(site)));
}

mfab_status_t stays_begin(site_t *site, first_error_t refusal) {
  mfab_status_t status = site_set_up(site, refusal);
  while (refusal.status >= 0 && is_worth_retrying(site, status) && !atomic_load(&site->stop_requested)) {
    site_warn(site, "%s; this rank keeps trying to join", mfab_last_error());
    (void)end_stay(site); /* it repeats the error that was just told */
    nap_ns(RETRY_NS);
    status = site_set_up(site, refusal);
  }
  site->goes_alone |= status < 0 && site->is_guest;
  return status;
}

static bool is_told_to_go(void *context) {
  site_t *site = context;
  return atomic_load(&site->stop_requested) || atomic_load(&site->leave_requested);
}

/* MFAB_EMPTY if this rank is told to go meanwhile. */
static mfab_status_t rejoin(site_t *site) {
  site_warn(site, "%s; this rank waits to join again", mfab_last_error());
  (void)end_stay(site); /* it repeats the error that was just told */
  mfab_set_interrupt(is_told_to_go, site);
  mfab_status_t status = stays_begin(site, (first_error_t){0});
  mfab_set_interrupt(NULL, NULL);
  if (status >= 0 || !is_told_to_go(site))
    return status;
  (void)end_stay(site); /* its error is the interrupt */
  return MFAB_EMPTY;
}

mfab_status_t stays_run(site_t *site) {
  mfab_status_t status = gpu_use(site->device); /* this may be another thread than the open's */
  status = status < 0 ? mfab_fabric_abort(site->fabric, status) : site_play(site);
  while ((status == MFAB_ERR_EVICTED || status == MFAB_ERR_TIMEOUT) && site->goes_alone && site->may_rejoin) {
    status = rejoin(site);
    if (status != MFAB_OK)
      return status < 0 ? status : MFAB_OK;
    status = site_play(site);
  }
  if (status == MFAB_EMPTY) { /* the others wait for this rank's ballot until its fabric is closed */
    status = end_stay(site);
    return status == MFAB_ERR_EVICTED ? MFAB_OK : status;
  }
  if (site->goes_alone)
    outputs_abandon(site->outputs);
  return status == MFAB_OK ? site_conclude(site) : status;
}
