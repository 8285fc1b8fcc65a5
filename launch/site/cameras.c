/* The sources of a run: opening them, telling every rank their facts, and making their vision and pools. */
#include "launch/site/config/source_list.h"
#include "launch/site/opening.h"
#include "launch/site/service/state_file.h"
#include "launch/site/site_state.h"
#include "launch/site/sources/mask.h"
#include "launch/site/sources/secret.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_OWN_SOURCES = 4000 }; /* each has a pool, and a fabric has room for 4,096 */

/* What a home sends the other ranks of each source. A rank that has died sends zeros. */
typedef struct shared_facts {
  source_facts_t facts;
  uint32_t source;
  bool present;
} shared_facts_t;

static mfab_status_t allocate(site_t *site) {
  uint32_t ranks = (uint32_t)site->ranks;
  uint32_t count = site->options.service ? MFAB_SITE_MAX_CAMERAS : site->options.source_count;
  if (count > (uint64_t)MOST_OWN_SOURCES * ranks)
    return mfab_fail(MFAB_ERR_LIMIT, "there are %u sources, and a rank takes at most %d; use more ranks",
                     count, MOST_OWN_SOURCES);
  site->cameras = calloc(count, sizeof *site->cameras);
  site->facts = calloc(count, sizeof *site->facts);
  site->names = calloc(count, sizeof *site->names);
  site->producers = calloc(count, sizeof *site->producers);
  site->homes = calloc(count, sizeof *site->homes);
  site->own = calloc(count, sizeof *site->own);
  site->feeds = calloc(count, sizeof *site->feeds);
  site->frames = calloc((size_t)MFAB_OPEN_ROUNDS * count, sizeof *site->frames);
  site->observed = calloc(count, sizeof *site->observed);
  site->observed_frames = calloc(count, sizeof *site->observed_frames);
  if (!site->cameras || !site->facts || !site->names || !site->producers || !site->feeds || !site->frames ||
      !site->homes || !site->own || !site->observed || !site->observed_frames)
    return out_of_host_memory();
  site->capacity = count;
  site->camera_count = site->options.service ? 0 : count;
  return MFAB_OK;
}

void cameras_list_own(site_t *site) {
  site->own_count = 0;
  for (uint32_t i = 0; i < site->camera_count; i++)
    if (site_tends(site, i))
      site->own[site->own_count++] = i;
}

/* A run has all its sources from the start. */
static mfab_status_t enter_sources(site_t *site) {
  for (uint32_t i = 0; i < site->camera_count; i++) {
    const mfab_source_t *source = &site->options.sources[i];
    const char *location = source->location ? source->location : "the built-in scene";
    site->homes[i].rank = (int)(i % (uint32_t)site->ranks);
    site->cameras[i] = (camera_t){.is_listed = true,
                                  .stage = site_is_home(site, i) ? STAGE_PLAYING : STAGE_CLOSED,
                                  .opened_location = state_hash_location(location)};
    site->names[i] = source->name ? strdup(source->name) : name_for_display(location);
    if (source_copy(source, &site->cameras[i].source) < 0 || !site->names[i])
      return out_of_host_memory();
  }
  cameras_list_own(site);
  return MFAB_OK;
}

static size_t most_at_a_home(site_t *site) {
  size_t most = 0;
  for (int rank = 0; rank < site->ranks; rank++)
    site->attendees[rank].load = 0;
  for (uint32_t i = 0; i < site->camera_count; i++) {
    size_t load = ++site->attendees[site->homes[i].rank].load;
    most = load > most ? load : most;
  }
  return most;
}

mfab_status_t cameras_share_facts(site_t *site) {
  size_t ranks = (size_t)site->ranks;
  size_t each = most_at_a_home(site);
  if (each == 0)
    return MFAB_OK;
  shared_facts_t *all = calloc(each * (ranks + 1), sizeof *all);
  if (!all)
    return mfab_fabric_abort(site->fabric, out_of_host_memory());
  shared_facts_t *mine = all + each * ranks;
  for (uint32_t i = 0, count = 0; i < site->camera_count; i++)
    if (site_is_home(site, i))
      mine[count++] = (shared_facts_t){site->facts[i], i, true};
  mfab_status_t status = mfab_fabric_allgather(site->fabric, mine, each * sizeof *mine, all);
  for (const shared_facts_t *shared = all; status >= 0 && shared < mine; shared++)
    if (shared->present && shared->source < site->camera_count)
      site->facts[shared->source] = shared->facts;
  for (uint32_t i = 0; status >= 0 && !site->has_run && i < site->camera_count; i++)
    if (site->facts[i].tiles == 0 && !all[(size_t)site->homes[i].rank * each].present)
      status = mfab_fabric_abort(site->fabric,
                                 mfab_fail(MFAB_ERR_PEER, "rank %d died during set-up", site->homes[i].rank));
  free(all);
  return status;
}

static const source_facts_t *first_opened(const site_t *site) {
  for (uint32_t i = 0; i < site->camera_count; i++)
    if (site->facts[i].width > 0)
      return &site->facts[i];
  return NULL;
}

/* A live camera that is down at the start is taken to have the size of the first source that is not. */
static mfab_status_t assume_sizes(site_t *site) {
  const source_facts_t *model = first_opened(site);
  for (uint32_t own = 0; own < site->own_count; own++) {
    source_facts_t *facts = &site->facts[site->own[own]];
    if (facts->width > 0)
      continue;
    if (!model) {
      char cause[READER_CAUSE_BYTES];
      reader_get_cause(site->feeds[site->own[own]].reader, cause);
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s", cause);
    }
    *facts = (source_facts_t){.width = model->width,
                              .height = model->height,
                              .rate_numerator = model->rate_numerator,
                              .rate_denominator = model->rate_denominator,
                              .is_fixed = opening_is_fixed(site->cameras[site->own[own]].source.location)};
    reader_assume(site->feeds[site->own[own]].reader, facts->width, facts->height);
  }
  return MFAB_OK;
}

mfab_status_t cameras_open(site_t *site) {
  mfab_status_t status = allocate(site);
  if (status >= 0)
    status = enter_sources(site);
  if (status >= 0)
    status = opening_prepare(site);
  if (site->options.service)
    return site_agree(site, status);
  if (status >= 0 && site->options.truth)
    status = truth_load(site->options.truth, &site->truth);
  /* A slow camera is waited for only when there is nothing else to play. */
  for (int attempt = 0; attempt < OPENING_ATTEMPTS && !first_opened(site); attempt++) {
    status = mfab_fabric_agree(site->fabric, status < 0 ? status : opening_attempt(site, attempt));
    if (status >= 0)
      status = cameras_share_facts(site);
    if (status < 0)
      return status;
  }
  return mfab_fabric_agree(site->fabric, assume_sizes(site));
}

mfab_status_t cameras_load_mask(const site_t *site, uint32_t source, uint8_t **mask) {
  const mfab_source_t *given = &site->cameras[source].source;
  const source_info_t *info = reader_info(site->feeds[source].reader);
  mfab_status_t status = mask_load(given->mask, info->width, info->height, opening_silence_s(site), mask);
  if (status < 0 || memchr(*mask, 1, (size_t)info->width * info->height))
    return status;
  if (given->name)
    site_warn(site, "the mask of %s is dark all over, and so excludes everything", given->name);
  else
    site_warn(site, "the mask of source %u is dark all over, and so excludes everything", source);
  return MFAB_OK;
}

/* Sources in a row often share their mask and their size, and then share one copy of the mask. Where the
 * run outlives a rank, each keeps its own, for the next vision object. */
static bool shares_mask(const site_t *site, const mfab_camera_t *camera, const mfab_camera_t *before) {
  return before->mask && before->width == camera->width && before->height == camera->height &&
         strcmp(site->options.sources[before->producer].mask, site->options.sources[camera->producer].mask) ==
             0;
}

static mfab_status_t describe_own(const site_t *site, mfab_camera_t *cameras) {
  for (uint32_t own = 0; own < site->own_count; own++) {
    uint32_t source = site->own[own];
    const source_facts_t *facts = &site->facts[source];
    const char *path = site->options.sources[source].mask;
    cameras[own] = (mfab_camera_t){.producer = source, .width = facts->width, .height = facts->height};
    if (!path)
      continue;
    uint8_t *mask = NULL;
    bool shares = own > 0 && !site->survives && shares_mask(site, &cameras[own], &cameras[own - 1]);
    mfab_status_t status = shares ? MFAB_OK : cameras_load_mask(site, source, &mask);
    cameras[own].mask = shares ? cameras[own - 1].mask : mask;
    if (status < 0)
      return status;
  }
  return MFAB_OK;
}

mfab_status_t cameras_create_vision(const site_t *site, const mfab_camera_t *cameras, uint32_t count,
                                    mfab_vision_t **vision) {
  mfab_vision_options_t options = {.size = sizeof options,
                                   .cameras = cameras,
                                   .camera_count = count,
                                   .tile = site->options.tile,
                                   .crop_width = site->options.crop_width,
                                   .crop_height = site->options.crop_height};
  return mfab_vision_create(site->device, &options, vision);
}

void cameras_adopt_vision(site_t *site, mfab_vision_t *vision, const mfab_camera_t *cameras, uint32_t count) {
  site->vision = vision;
  site->observed_count = count;
  for (uint32_t i = 0; i < count; i++)
    site->observed[i] = cameras[i].producer;
}

mfab_status_t cameras_observe(site_t *site, uint64_t round, mfab_pbm_t *signals, uint64_t *records) {
  for (uint32_t i = 0; i < site->observed_count; i++)
    site->observed_frames[i] = site_frames(site, round)[site->observed[i]];
  return mfab_vision_observe(site->vision, site->observed_frames, round, signals, records,
                             site->signal_stream);
}

static mfab_status_t observe_alone(site_t *site, uint32_t source, const mfab_frame_t *frame, uint64_t round) {
  mfab_pbm_t *signals = NULL;
  uint64_t records = 0;
  mfab_pbm_options_t options = {.size = sizeof options, .capacity = site->facts[source].records + 1};
  mfab_status_t status = mfab_pbm_create(site->device, &options, &signals);
  if (status < 0)
    return status;
  for (uint32_t i = 0; i < site->observed_count; i++)
    site->observed_frames[i] = site->observed[i] == source ? *frame : (mfab_frame_t){0};
  first_error_t error = {0};
  first_error_keep(&error, mfab_vision_observe(site->vision, site->observed_frames, round, signals, &records,
                                               site->signal_stream));
  first_error_keep(&error, mfab_stream_finish(site->device, site->signal_stream));
  first_error_keep(&error, mfab_pbm_destroy(signals));
  return first_error_raise(&error);
}

mfab_status_t cameras_rehearse(site_t *site, uint32_t source, uint64_t round) {
  feed_t *feed = &site->feeds[source];
  mfab_frame_t frame;
  read_frame_t taken;
  mfab_status_t status = feed_take(feed, true, &frame, &taken, site->signal_stream);
  feed->state.ready--;
  if (status < 0 || !frame.data)
    return status;
  status = observe_alone(site, source, &frame, round);
  return status < 0 ? status : feed_release(feed, &frame, site->signal_stream);
}

mfab_producer_terms_t cameras_terms(const site_t *site, uint32_t source) {
  const camera_t *camera = &site->cameras[source];
  return (mfab_producer_terms_t){
      .cap = camera->source.cap, .floor = camera->source.floor, .trust = camera->trust, .dull = camera->dull};
}

static mfab_status_t create_vision(site_t *site) {
  const mfab_site_options_t *options = &site->options;
  mfab_camera_t *cameras = calloc(site->own_count + 1, sizeof *cameras);
  if (!cameras)
    return out_of_host_memory();
  site->tile_width = options->crop_width ? options->crop_width : options->tile;
  site->tile_height = options->crop_width ? options->crop_height : options->tile;
  mfab_vision_t *vision = NULL;
  mfab_status_t status = describe_own(site, cameras);
  if (status >= 0)
    status = cameras_create_vision(site, cameras, site->own_count, &vision);
  cameras_adopt_vision(site, vision, cameras, site->own_count);
  for (uint32_t own = 0; own < site->own_count; own++)
    if (site->survives)
      site->cameras[site->own[own]].mask = (uint8_t *)cameras[own].mask;
    else if (cameras[own].mask != cameras[own + 1].mask)
      free((void *)cameras[own].mask);
  free(cameras);
  return status;
}

/* A service's cameras come and go, so each has a pool that goes with it. */
mfab_status_t cameras_prepare_feed(site_t *site, uint32_t source, uint64_t grey_bytes) {
  feed_t *feed = &site->feeds[source];
  return feed_prepare(feed, site->device, site->options.service ? NULL : site->fabric,
                      site_lends_views(site, feed) ? site_blocks_for_tiles(site, grey_bytes)
                                                   : MFAB_OPEN_ROUNDS + 1);
}

mfab_status_t cameras_prepare(site_t *site) {
  uint64_t grey_bytes = 0;
  for (uint32_t own = 0; own < site->own_count; own++)
    grey_bytes += site_lends_views(site, &site->feeds[site->own[own]])
                      ? feed_frame_bytes(&site->feeds[site->own[own]])
                      : 0;
  mfab_status_t status = create_vision(site);
  for (uint32_t own = 0; status >= 0 && own < site->own_count; own++) {
    source_facts_t *facts = &site->facts[site->own[own]];
    mfab_camera_info_t info = {.size = sizeof info};
    status = mfab_vision_get_camera(site->vision, site->own[own], &info);
    if (status >= 0)
      status = cameras_prepare_feed(site, site->own[own], grey_bytes);
    facts->tiles = info.tiles;
    facts->records = info.records;
  }
  return status;
}

void cameras_close(site_t *site) {
  for (uint32_t own = 0; own < site->own_count; own++)
    reader_stop(site->feeds[site->own[own]].reader);
  for (uint32_t own = 0; own < site->own_count; own++)
    feed_close(&site->feeds[site->own[own]]);
  nvdec_close(site->nvdec);
  if (site->vision)
    (void)mfab_vision_destroy(site->vision); /* a device that fails here fails the fabric's close too */
  truth_free(&site->truth);
  for (uint32_t i = 0; i < site->camera_count; i++) {
    source_free(&site->cameras[i].source);
    free(site->cameras[i].mask);
    free(site->names[i]);
  }
  free(site->homes);
  free(site->own);
  free(site->names);
  free(site->producers);
  free(site->observed);
  free(site->observed_frames);
  free(site->frames);
  free(site->feeds);
  free(site->facts);
  free(site->cameras);
}
