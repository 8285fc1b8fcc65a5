/* Sets a site up for one stay in its job, and takes it down. */
#include "launch/gpu.h"
#include "launch/site/detection.h"
#include "launch/site/handover.h"
#include "launch/site/homes.h"
#include "launch/site/learnt.h"
#include "launch/site/options.h"
#include "launch/site/roster.h"
#include "launch/site/site_state.h"
#include "launch/site/stages.h"
#include "launch/site/welcome.h"

#include <stdlib.h>
#include <string.h>

/* Blocks are held by the open rounds, by tiles that are not yet released, and by the upload. */
enum { LOSSLESS_BLOCKS = MFAB_OPEN_ROUNDS + MFAB_INSIGHT_LAG + 1, MOST_LIVE_BLOCKS = 4096 };
#define LIVE_POOL_BYTES ((uint64_t)1 << 30)

static uint32_t focus_capacity(const site_t *site) {
  return (site->options.focus > 0 ? site->options.focus : 1) * MFAB_INSIGHT_LAG;
}

/* Under overload each waiting tile may hold a block of its own, so a live run keeps more, within a budget. */
uint32_t site_blocks_for_tiles(const site_t *site, uint64_t bytes) {
  if (!site->options.live || site->detection)
    return LOSSLESS_BLOCKS;
  uint64_t affordable =
      LIVE_POOL_BYTES / bytes < MOST_LIVE_BLOCKS ? LIVE_POOL_BYTES / bytes : MOST_LIVE_BLOCKS;
  uint64_t waiting = (uint64_t)focus_capacity(site) * (uint64_t)site->ranks;
  return LOSSLESS_BLOCKS + (uint32_t)(waiting < affordable ? waiting : affordable);
}

mfab_status_t site_locate_tile(const site_t *site, uint32_t source, uint64_t label, mfab_tile_t *tile) {
  if (source >= site->camera_count)
    return mfab_fail(MFAB_ERR_PEER, "a tile came from source %u, of %u", source, site->camera_count);
  const source_facts_t *facts = &site->facts[source];
  *tile = (mfab_tile_t){.frame = mfab_vision_label_frame(label),
                        .source = source,
                        .rect = mfab_vision_label_rect(label, facts->width, facts->height, site->tile_width,
                                                       site->tile_height)};
  return MFAB_OK;
}

/* Only a home knows where a crop lies, and which frame a live source gave to a round. */
static uint64_t label_tile(void *context, uint32_t source, uint32_t tile, uint64_t round) {
  site_t *site = context;
  mfab_rect_t rect = {0};
  site_stop_on_error(site, mfab_vision_locate(site->vision, source, tile, round, &rect));
  return mfab_vision_label(site->cameras[source].taken[round % MFAB_OPEN_ROUNDS].number, rect);
}

static mfab_status_t prepare_device(site_t *site) {
  mfab_status_t status = gpu_use(site->device);
  if (status >= 0)
    status = mfab_stream_create(site->device, MFAB_STREAM_PERIPHERAL, &site->signal_stream);
  if (status >= 0)
    status = cameras_prepare(site);
  if (status >= 0 && (site->options.service || site->survives))
    status = roster_open(site);
  if (status >= 0)
    status = learnt_open(site);
  return status < 0 || site->detection ? status : worker_open(site, &site->worker);
}

/* Once every rank has the facts. */
static mfab_status_t prepare_work(site_t *site) {
  mfab_status_t status = handover_open(site);
  return status < 0 || !site->detection ? status : detection_prepare(site);
}

static mfab_status_t create_rounds(site_t *site, const float *skills) {
  const mfab_site_options_t *options = &site->options;
  mfab_producer_t *producers = calloc(site->own_count + 1, sizeof *producers);
  mfab_producer_terms_t *terms = calloc(site->own_count + 1, sizeof *terms);
  if (!producers || !terms) {
    free(producers);
    free(terms);
    return mfab_fabric_abort(site->fabric, out_of_host_memory());
  }
  for (uint32_t own = 0; own < site->own_count; own++) {
    uint32_t source = site->own[own];
    producers[own] = (mfab_producer_t){.id = source, .tiles = site->facts[source].tiles};
    learnt_restore(site, source);
    terms[own] = cameras_terms(site, source);
  }
  mfab_rounds_options_t rounds = {.size = sizeof rounds,
                                  .producers = producers,
                                  .producer_count = site->own_count,
                                  .focus = options->focus,
                                  .observers = MFAB_VISION_OBSERVERS,
                                  .observer_weights = options->weights,
                                  .min_score = MFAB_VISION_MIN_SCORE,
                                  .cap = options->cap,
                                  .floor = options->floor,
                                  .pin = options->pin,
                                  .ttl = options->ttl,
                                  .revisit = options->revisit,
                                  .live = options->live,
                                  .label = label_tile,
                                  .label_context = site,
                                  .producer_terms = terms,
                                  .observer_skills = site->learnt ? skills : NULL,
                                  .max_tiles = site->roster ? stages_most_tiles(site) : 0,
                                  .mark = site->survives ? homes_mark : NULL,
                                  .mark_context = site};
  if (site->detection)
    detection_shape_rounds(site, &rounds, producers);
  mfab_status_t status = mfab_rounds_create(site->fabric, &rounds, &site->rounds);
  free(producers);
  free(terms);
  messenger_follow(site->messenger, site->rounds);
  uint32_t count = 0; /* a rank that has died by now has brought none */
  if (status >= 0)
    status = mfab_rounds_get_producers(site->rounds, UINT64_MAX, site->producers, site->capacity, &count);
  for (uint32_t i = 0; status >= 0 && i < count; i++)
    site->cameras[site->producers[i].id].course.is_producer = true;
  return status;
}

/* A rank that cannot start still joins the others, to tell them of its `refusal`. */
static mfab_status_t open_fabric(site_t *site, const first_error_t *refusal) {
  mfab_fabric_options_t settings = site->fabric_options;
  settings.focus_capacity = focus_capacity(site);
  if (refusal->status < 0)
    settings.abstain = refusal->text;
  mfab_status_t status = mfab_fabric_open(&settings, &site->fabric);
  if (status == MFAB_ERR_ARGUMENT && strstr(mfab_last_error(), "differ in focus_capacity"))
    return mfab_fail(status,
                     "%s. That is %d times --focus, whose default with a detector follows --passes and the "
                     "number of sources",
                     mfab_last_error(), MFAB_INSIGHT_LAG);
  if (status < 0)
    return status;
  site->device = mfab_fabric_device(site->fabric);
  site->device_info.size = sizeof site->device_info;
  site->rank = mfab_fabric_rank(site->fabric);
  site->ranks = mfab_fabric_ranks(site->fabric);
  mfab_member_info_t own = {.size = sizeof own};
  status = mfab_fabric_get_member(site->fabric, site->rank, &own);
  site->is_guest = own.state == MFAB_MEMBER_GUEST;
  if (site->is_guest && !site->options.service)
    return mfab_fail(MFAB_ERR_STATE,
                     "the run has begun without this rank, and only a service takes a rank back");
  return status < 0 ? status : mfab_device_get_info(site->device, &site->device_info);
}

/* The outputs come last, so that a run that cannot start leaves the old ones as they were. */
mfab_status_t site_set_up(site_t *site, first_error_t refusal) {
  site->last_round = UINT64_MAX;
  mfab_status_t status = open_fabric(site, &refusal);
  if (status >= 0)
    status = site_agree(site, losses_prepare(site));
  if (status >= 0 && !site->is_guest)
    status = site_options_require_same(&site->options, site->fabric);
  if (status >= 0 && site->options.detector)
    status = detection_open(site);
  if (status >= 0)
    status = cameras_open(site);
  if (status >= 0)
    status = site_agree(site, prepare_device(site));
  if (status >= 0)
    status = cameras_share_facts(site);
  if (status >= 0)
    status = site_agree(site, prepare_work(site));
  float skills[MFAB_VISION_OBSERVERS];
  if (status >= 0)
    status = learnt_share_skills(site, skills);
  if (status >= 0)
    status = create_rounds(site, skills);
  return status < 0 ? status : site->is_guest ? welcome_await(site) : site_open_outputs(site);
}

/* A device that fails in any step here fails the fabric's close too, which reports it. */
mfab_status_t site_tear_down(site_t *site) {
  if (site->signal_stream)
    (void)mfab_stream_finish(site->device, site->signal_stream);
  roster_close(site);
  learnt_close(site);
  worker_close(site->worker);
  handover_close(site);
  outputs_close(site->outputs);
  detection_close(site);
  messenger_close(site->messenger);
  cameras_close(site);
  if (site->signal_stream)
    (void)mfab_stream_destroy(site->device, site->signal_stream);
  if (site->fabric && site->goes_alone && mfab_fabric_heals(site->fabric))
    (void)mfab_fabric_try_withdraw(site->fabric); /* the close gives its error again */
  mfab_status_t status = site->fabric ? mfab_fabric_close(site->fabric) : MFAB_OK;
  free(site->lost);
  free(site->attendees);
  memset(&site->fabric, 0, sizeof *site - offsetof(site_t, fabric));
  return status;
}
