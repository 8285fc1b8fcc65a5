#include "launch/site/stages.h"

#include "launch/now.h"
#include "launch/site/detect/view.h"
#include "launch/site/detection.h"
#include "launch/site/learnt.h"
#include "launch/site/opening.h"
#include "launch/site/renewal.h"
#include "launch/site/service/state_file.h"
#include "launch/site/sources/patience.h"

#include <stdlib.h>

/* After this many rounds without a frame, nothing holds a camera's size or its memory. */
enum { DRAINING_ROUNDS = FINDINGS_MOST_LAG };

/* The cameras of one rank. The rounds' mailbox takes about 140 bytes for each tile, whether or not it is
 * used. */
enum { MOST_GPU_TILES = 1 << 20, MOST_CPU_TILES = 1 << 17 };
#define MOST_PIXELS (256.0 * 1920 * 1080)

#define PREPARING_S 0.05 /* in one round, while the cameras that play wait */

uint32_t stages_most_tiles(const site_t *site) {
  if (site->detection)
    return site->capacity * MOST_VIEW_REGIONS;
  double all = 0;
  for (uint32_t i = 0; !site->options.service && i < site->camera_count; i++)
    all += site->facts[i].tiles;
  if (!site->options.service)
    return (uint32_t)fmin(all, MOST_GPU_TILES);
  double side = site->options.crop_width ? fmin(site->tile_width, site->tile_height) : site->tile_width;
  double most = site->device_info.backend == MFAB_BACKEND_CUDA ? MOST_GPU_TILES : MOST_CPU_TILES;
  return (uint32_t)fmin(MOST_PIXELS / (side * side), most);
}

static bool has_moved(const site_t *site, uint32_t source) {
  return site->cameras[source].opened_moves != site->homes[source].moves;
}

static bool is_outdated(const site_t *site, uint32_t source) {
  const camera_t *camera = &site->cameras[source];
  return !camera->is_listed || camera->edition != camera->opened_edition || has_moved(site, source);
}

static void free_mask(camera_t *camera) {
  free(camera->mask);
  camera->mask = NULL;
}

/* Its buffers and its mask go later, when no thread reads them. */
static void forget_size(site_t *site, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  site->renews_vision |= camera_is_observed(camera);
  if (site->detection)
    detection_remove_camera(site, source);
}

static void begin_closing(site_t *site, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  forget_size(site, source);
  reader_stop(site->feeds[source].reader);
  camera->stage = STAGE_CLOSING;
  camera->retry_at_s = now_s() + MOST_PAUSE_S;
}

/* For this thread's last error. A camera that keeps failing is warned of once. */
static void fail(site_t *site, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  camera->is_given_up = !site->options.service;
  if (camera->is_given_up) {
    site_warn(site, "%s is lost, since rank %d cannot play it: %s", site->names[source], site->rank,
              mfab_last_error());
  } else if (camera->told != HEALTH_DOWN) {
    site_warn(site, "%s: %s; it is down, and will be retried", camera->source.name, mfab_last_error());
    site->facts[source].outages++;
  }
  camera->told = site->facts[source].health = HEALTH_DOWN;
  begin_closing(site, source);
}

/* Whether it is a recording that another home has played a part of. */
static bool resumes(const site_t *site, uint32_t source) {
  const camera_t *camera = &site->cameras[source];
  const camera_shape_t *shape = &camera->course.shape;
  return site->facts[source].is_recording && shape->edition == camera->edition &&
         shape->moves != site->homes[source].moves && camera->course.next_frame > shape->origin;
}

/* A recording gives its last decided frame again, so that the next one has a background to be scored against.
 */
static mfab_status_t open_reader(site_t *site, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  reader_options_t options = opening_options(site, &camera->source);
  if (camera->next_frame < camera->course.next_frame)
    camera->next_frame = camera->course.next_frame;
  camera->origin = resumes(site, source) ? camera->course.shape.origin : camera->next_frame;
  options.keeps_size = site->options.service;
  options.first_frame = camera->origin;
  camera->rehearses = camera->origin < camera->next_frame;
  options.first_given = camera->rehearses ? camera->next_frame - 1 : 0;
  if (is_outdated(site, source))
    camera->told = HEALTH_OK;
  else
    site->facts[source].retries++;
  site->facts[source].health = HEALTH_DOWN;
  camera->opened_edition = camera->edition;
  camera->opened_moves = site->homes[source].moves;
  if (site->options.service)
    camera->opened_location = state_hash_location(camera->source.location);
  camera->ended = false;
  camera->stage = STAGE_CONNECTING;
  return reader_open(&options, &site->feeds[source].reader);
}

/* The tiles of this rank's cameras must fit the rounds' mailbox, or they would refuse the whole proposal. */
static mfab_status_t check_tiles(const site_t *site, const source_info_t *info) {
  if (site->detection || !site->options.service)
    return MFAB_OK;
  double tiles = 0;
  for (uint32_t own = 0; own <= site->own_count; own++) {
    bool is_new = own == site->own_count;
    if (!is_new && !camera_is_observed(&site->cameras[site->own[own]]))
      continue;
    const source_info_t *each = is_new ? info : reader_info(site->feeds[site->own[own]].reader);
    tiles += ceil((double)each->width / site->tile_width) * ceil((double)each->height / site->tile_height);
  }
  return tiles <= stages_most_tiles(site)
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_LIMIT, "a rank takes %u tiles; use larger tiles, or more ranks",
                         stages_most_tiles(site));
}

static mfab_status_t prepare(site_t *site, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  feed_t *feed = &site->feeds[source];
  feed_free_buffers(feed);
  free_mask(camera);
  if (site->options.service)
    reader_accept_size(feed->reader);
  feed->state.wants_buffers = false;
  const source_info_t *info = reader_info(feed->reader);
  mfab_status_t status = check_tiles(site, info);
  if (status >= 0 && camera->source.mask)
    status = cameras_load_mask(site, source, &camera->mask);
  if (status >= 0)
    status = cameras_prepare_feed(site, source, feed_frame_bytes(feed) * site->own_count);
  if (status >= 0 && site->detection)
    status = detection_add_camera(site, source);
  if (status < 0)
    return status;
  camera->stage = STAGE_PREPARED;
  site->renews_vision = true;
  return MFAB_OK;
}

/* A recording that has played to its end stays so. Anything else that has finished is opened again. */
static bool has_failed(const site_t *site, uint32_t source) {
  const feed_t *feed = &site->feeds[source];
  return site->cameras[source].ended &&
         (feed->state.health != HEALTH_ENDED || !reader_info(feed->reader)->is_recording);
}

static void drain(site_t *site, uint32_t source, uint64_t round) {
  camera_t *camera = &site->cameras[source];
  site->feeds[source].state.ready = 0;
  camera->stage = STAGE_DRAINING;
  camera->stage_round = round + DRAINING_ROUNDS;
  if (is_outdated(site, source))
    reader_stop(site->feeds[source].reader);
}

void stages_give_up(site_t *site, uint32_t source, uint64_t round) {
  if (site->cameras[source].stage != STAGE_PLAYING)
    return;
  learnt_save(site, source);
  drain(site, source, round);
  reader_stop(site->feeds[source].reader);
}

static void tend_playing(site_t *site, uint32_t source, uint64_t round) {
  const feed_t *feed = &site->feeds[source];
  bool is_resized = feed->state.wants_buffers && feed->state.ready == 0;
  if (site->options.service && (is_outdated(site, source) || has_failed(site, source) || is_resized))
    drain(site, source, round);
}

static mfab_status_t seek(site_t *site, uint32_t source, uint64_t round) {
  camera_t *camera = &site->cameras[source];
  bool has_frame = site->feeds[source].state.ready > 0;
  if (has_frame || camera->ended || is_outdated(site, source))
    camera->stage = STAGE_PLAYING;
  return has_frame ? cameras_rehearse(site, source, round) : MFAB_OK;
}

/* A run's source keeps the size that it began with. MFAB_EMPTY until it can be prepared. */
static mfab_status_t await_size(site_t *site, uint32_t source) {
  const source_facts_t *facts = &site->facts[source];
  reader_t *reader = site->feeds[source].reader;
  if (site->options.service)
    return site->feeds[source].state.wants_buffers ? MFAB_OK : MFAB_EMPTY;
  opening_t opening = OPENING_CONNECTS;
  mfab_status_t status = reader_poll_opening(reader, &opening);
  if (status < 0 || opening == OPENING_CONNECTS)
    return status < 0 ? status : MFAB_EMPTY;
  const source_info_t *info = reader_info(reader);
  if (opening == OPENING_DONE && info->width == facts->width && info->height == facts->height &&
      (info->format == MFAB_PIXELS_GREY) == facts->is_grey)
    return MFAB_OK;
  if (source_kind(site->cameras[source].source.location) != SOURCE_CAMERA)
    return mfab_fail(MFAB_ERR_ARGUMENT, "it is another video on this host");
  reader_assume(reader, facts->width, facts->height);
  return MFAB_OK;
}

static bool is_to_open(const site_t *site, uint32_t source) {
  const camera_t *camera = &site->cameras[source];
  if (!site_is_home(site, source) || !camera->is_listed || camera->is_vacating || camera->is_given_up ||
      camera->course.has_ended || site->rounds_decided < camera->course.free_round)
    return false;
  return is_outdated(site, source) || now_s() > camera->retry_at_s;
}

/* A camera that has moved away leaves its producer to the new home. */
static void tend_closing(site_t *site, uint32_t source, uint64_t round) {
  camera_t *camera = &site->cameras[source];
  feed_t *feed = &site->feeds[source];
  bool is_opening = camera->stage >= STAGE_CONNECTING && camera->stage <= STAGE_OBSERVED;
  bool is_drained = camera->stage == STAGE_DRAINING && round >= camera->stage_round;
  if ((is_opening && (is_outdated(site, source) || camera->ended)) || (is_drained && has_moved(site, source)))
    begin_closing(site, source);
  if (camera->stage == STAGE_CLOSING && !site->renewal && reader_has_exited(feed->reader)) {
    free_mask(camera);
    feed_close(feed);
    *feed = (feed_t){0};
    camera->stage = STAGE_CLOSED;
  }
}

static mfab_status_t tend(site_t *site, uint32_t source, uint64_t round, double end_s) {
  camera_t *camera = &site->cameras[source];
  feed_t *feed = &site->feeds[source];
  tend_closing(site, source, round);
  if (feed->reader)
    reader_set_rate(feed->reader, camera->source.rate);
  if (camera->stage == STAGE_JOINED && round >= camera->stage_round) {
    reader_start(feed->reader, feed->buffers);
    camera->stage = camera->rehearses ? STAGE_SEEKING : STAGE_PLAYING;
    camera->rehearses = false;
  }
  mfab_status_t status = camera->stage == STAGE_SEEKING ? seek(site, source, round) : MFAB_OK;
  if (camera->stage == STAGE_PLAYING)
    tend_playing(site, source, round);
  if (camera->stage == STAGE_CLOSED && is_to_open(site, source))
    return open_reader(site, source);
  if (camera->stage != STAGE_CONNECTING || site->renewal || now_s() >= end_s)
    return status;
  status = await_size(site, source);
  return status == MFAB_OK ? prepare(site, source) : status;
}

static mfab_status_t renew_vision(site_t *site) {
  first_error_t refusal = {0};
  mfab_status_t status = renewal_finish(site, &refusal);
  for (uint32_t own = 0; status >= 0 && own < site->own_count; own++) {
    uint32_t source = site->own[own];
    if (site->cameras[source].stage != STAGE_PREPARED)
      continue;
    site->cameras[source].stage = STAGE_OBSERVED;
    if (first_error_raise(&refusal) < 0)
      fail(site, source);
    else
      learnt_restore(site, source);
  }
  return status;
}

mfab_status_t stages_tend(site_t *site, uint64_t round, bool is_caught_up) {
  mfab_status_t status = MFAB_OK;
  if (renewal_is_ready(site))
    status = is_caught_up ? renew_vision(site) : MFAB_EMPTY;
  if (status != MFAB_OK)
    return status;
  double end_s = now_s() + PREPARING_S;
  uint32_t kept = 0;
  for (uint32_t own = 0; own < site->own_count; own++) {
    uint32_t source = site->own[own];
    if (tend(site, source, round, end_s) < 0)
      fail(site, source);
    kept += site_tends(site, source);
  }
  if (kept < site->own_count)
    cameras_list_own(site);
  if (site->renews_vision && !site->renewal) {
    site->renews_vision = false;
    status = renewal_begin(site);
  }
  return status >= 0 && site->detection && round == site->map_round ? detection_renew_map(site, round)
                                                                    : status;
}

static void add_change(const site_t *site, draft_t *draft, mfab_change_kind_t kind, uint32_t source,
                       uint32_t tiles) {
  mfab_producer_terms_t terms = cameras_terms(site, source);
  if (kind != MFAB_CHANGE_ADD)
    terms.trust = terms.dull = 0;
  draft->changes[draft->change_count++] =
      (mfab_change_t){.kind = kind,
                      .id = source,
                      .tiles = site->detection ? MOST_VIEW_REGIONS : tiles,
                      .home = site->rank,
                      .terms = terms};
  site->cameras[source].has_new_terms = false;
}

/* What the note has no room for is drafted again after its verdict. */
static mfab_status_t draft_addition(site_t *site, uint32_t source, draft_t *draft) {
  camera_t *camera = &site->cameras[source];
  const source_info_t *info = reader_info(site->feeds[source].reader);
  mfab_camera_info_t observed = {.size = sizeof observed};
  mfab_status_t status = mfab_vision_get_camera(site->vision, source, &observed);
  camera_shape_t shape = {.width = info->width,
                          .height = info->height,
                          .rate_numerator = info->rate_numerator,
                          .rate_denominator = info->rate_denominator,
                          .tiles = observed.tiles,
                          .records = observed.records,
                          .next_frame = camera->next_frame,
                          .origin = camera->origin,
                          .edition = camera->opened_edition,
                          .moves = camera->opened_moves,
                          .is_recording = info->is_recording,
                          .is_fixed = opening_is_fixed(camera->source.location)};
  if (!note_add(&draft->note, &(item_t){.kind = ITEM_SIZED, .slot = source, .shape = shape}))
    return status;
  add_change(site, draft, camera->course.is_producer ? MFAB_CHANGE_UPDATE : MFAB_CHANGE_ADD, source,
             observed.tiles);
  camera->stage = STAGE_JOINING;
  return status;
}

mfab_status_t stages_draft(site_t *site, uint64_t round, draft_t *draft) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t own = 0; status >= 0 && own < site->own_count; own++) {
    uint32_t source = site->own[own];
    camera_t *camera = &site->cameras[source];
    if (!site_is_home(site, source))
      continue;
    if (camera->is_given_up) {
      (void)note_add(&draft->note, &(item_t){.kind = ITEM_UNLISTED, .slot = source});
    } else if (camera->stage == STAGE_OBSERVED) {
      status = draft_addition(site, source, draft);
    } else if (camera->stage == STAGE_PLAYING && camera->has_new_terms) {
      add_change(site, draft, MFAB_CHANGE_UPDATE, source, site->facts[source].tiles);
    } else if (camera->stage == STAGE_DRAINING && round >= camera->stage_round) {
      learnt_save(site, source);
      add_change(site, draft, MFAB_CHANGE_REMOVE, source, 0);
      camera->stage = STAGE_LEAVING;
    } else if (camera->stage == STAGE_CLOSED && !camera->is_listed && site->names[source] &&
               site->rounds_decided >= camera->course.free_round) {
      camera->is_vacating = note_add(&draft->note, &(item_t){.kind = ITEM_VACATED, .slot = source});
      if (camera->is_vacating && camera->course.is_producer)
        add_change(site, draft, MFAB_CHANGE_REMOVE, source, 0);
    }
  }
  return status;
}

static void leave(site_t *site, uint32_t source) {
  camera_t *camera = &site->cameras[source];
  if (is_outdated(site, source) || camera->ended) {
    begin_closing(site, source);
    return;
  }
  forget_size(site, source);
  camera->stage = STAGE_CONNECTING; /* its reader waits with a new size */
}

void stages_hear(site_t *site, const mfab_reconfiguration_t *verdict) {
  bool is_refused = verdict->status < 0;
  /* A former home's last proposal went first, so this one named a producer that had come or gone. */
  bool was_overtaken = verdict->status == MFAB_ERR_ARGUMENT;
  for (uint32_t own = 0; own < site->own_count; own++) {
    uint32_t source = site->own[own];
    camera_t *camera = &site->cameras[source];
    camera->is_vacating = false;
    if (camera->stage == STAGE_JOINING && was_overtaken) {
      camera->stage = STAGE_OBSERVED;
    } else if (camera->stage == STAGE_JOINING && is_refused) {
      mfab_fail(verdict->status, "%s", verdict->refusal);
      fail(site, source);
    } else if (camera->stage == STAGE_JOINING) {
      camera->stage = STAGE_JOINED;
      camera->stage_round = verdict->round;
    } else if (camera->stage == STAGE_LEAVING && is_refused) {
      camera->stage = STAGE_DRAINING;
    } else if (camera->stage == STAGE_LEAVING) {
      leave(site, source);
    }
  }
}
