/* The sources of a run: opening them, telling every rank their facts, and making their vision and pools. */
#include "launch/site/opening.h"
#include "launch/site/site_state.h"
#include "launch/site/sources/mask.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_OWN_SOURCES = 4000 }; /* each has a pool, and a fabric has room for 4,096 */

/* What a home sends the other ranks of each source. A rank that has died sends zeros. */
typedef struct shared_facts {
  source_facts_t facts;
  bool present;
} shared_facts_t;

static mfab_status_t allocate(site_t *site) {
  uint32_t ranks = (uint32_t)site->ranks;
  uint32_t count = site->options.source_count;
  uint32_t own_count = (count + ranks - 1 - (uint32_t)site->rank) / ranks;
  if (count > (uint64_t)MOST_OWN_SOURCES * ranks)
    return mfab_fail(MFAB_ERR_LIMIT, "there are %u sources, and a rank takes at most %d; use more ranks",
                     count, MOST_OWN_SOURCES);
  site->cameras = calloc(count, sizeof *site->cameras);
  site->facts = calloc(count, sizeof *site->facts);
  site->feeds = calloc(own_count + 1, sizeof *site->feeds);
  site->frames = calloc((size_t)MFAB_OPEN_ROUNDS * (own_count + 1), sizeof *site->frames);
  if (!site->cameras || !site->facts || !site->feeds || !site->frames)
    return out_of_host_memory();
  site->camera_count = count;
  site->own_count = own_count;
  return MFAB_OK;
}

mfab_status_t cameras_share_facts(site_t *site) {
  size_t ranks = (size_t)site->ranks;
  size_t each = (site->camera_count + ranks - 1) / ranks;
  shared_facts_t *all = calloc(each * (ranks + 1), sizeof *all);
  if (!all)
    return mfab_fabric_abort(site->fabric, out_of_host_memory());
  shared_facts_t *mine = all + each * ranks;
  for (uint32_t own = 0; own < site->own_count; own++)
    mine[own] = (shared_facts_t){site->facts[site_own_source(site, own)], true};
  mfab_status_t status = mfab_fabric_allgather(site->fabric, mine, each * sizeof *mine, all);
  for (size_t i = 0; status >= 0 && i < site->camera_count; i++) {
    const shared_facts_t *shared = &all[i % ranks * each + i / ranks];
    if (shared->present) {
      site->facts[i] = shared->facts;
    } else if (site->facts[i].tiles == 0) {
      status =
          mfab_fabric_abort(site->fabric, mfab_fail(MFAB_ERR_PEER, "rank %zu died during set-up", i % ranks));
    }
  }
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
    source_facts_t *facts = &site->facts[site_own_source(site, own)];
    if (facts->width > 0)
      continue;
    if (!model) {
      char cause[READER_CAUSE_BYTES];
      reader_get_cause(site->feeds[own].reader, cause);
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s", cause);
    }
    *facts = (source_facts_t){.width = model->width,
                              .height = model->height,
                              .rate_numerator = model->rate_numerator,
                              .rate_denominator = model->rate_denominator};
    reader_assume(site->feeds[own].reader, facts->width, facts->height);
  }
  return MFAB_OK;
}

mfab_status_t cameras_open(site_t *site) {
  mfab_status_t status = allocate(site);
  if (status >= 0)
    status = opening_prepare(site);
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

/* Sources in a row often share their mask and their size, and then share one copy of the mask. */
static bool shares_mask(const site_t *site, const mfab_camera_t *camera, const mfab_camera_t *before) {
  return before->mask && before->width == camera->width && before->height == camera->height &&
         strcmp(site->options.sources[before->producer].mask, site->options.sources[camera->producer].mask) ==
             0;
}

static mfab_status_t describe_own(const site_t *site, mfab_camera_t *cameras) {
  for (uint32_t own = 0; own < site->own_count; own++) {
    uint32_t source = site_own_source(site, own);
    const source_facts_t *facts = &site->facts[source];
    const char *path = site->options.sources[source].mask;
    cameras[own] = (mfab_camera_t){.producer = source, .width = facts->width, .height = facts->height};
    if (!path)
      continue;
    uint8_t *mask = NULL;
    bool shares = own > 0 && shares_mask(site, &cameras[own], &cameras[own - 1]);
    mfab_status_t status =
        shares ? MFAB_OK : mask_load(path, facts->width, facts->height, opening_silence_s(site), &mask);
    cameras[own].mask = shares ? cameras[own - 1].mask : mask;
    if (status < 0)
      return status;
    if (!memchr(cameras[own].mask, 1, (size_t)facts->width * facts->height))
      site_warn(site, "the mask of source %u is dark all over, and so excludes everything", source);
  }
  return MFAB_OK;
}

static mfab_status_t create_vision(site_t *site) {
  const mfab_site_options_t *options = &site->options;
  mfab_camera_t *cameras = calloc(site->own_count + 1, sizeof *cameras);
  if (!cameras)
    return out_of_host_memory();
  mfab_vision_options_t vision = {.size = sizeof vision,
                                  .cameras = cameras,
                                  .camera_count = site->own_count,
                                  .tile = options->tile,
                                  .crop_width = options->crop_width,
                                  .crop_height = options->crop_height};
  site->tile_width = options->crop_width ? vision.crop_width : vision.tile;
  site->tile_height = options->crop_width ? vision.crop_height : vision.tile;
  mfab_status_t status = describe_own(site, cameras);
  if (status >= 0)
    status = mfab_vision_create(site->device, &vision, &site->vision);
  for (uint32_t own = 0; own < site->own_count; own++)
    if (cameras[own].mask != cameras[own + 1].mask)
      free((void *)cameras[own].mask);
  free(cameras);
  return status;
}

mfab_status_t cameras_prepare(site_t *site) {
  uint64_t grey_bytes = 0;
  for (uint32_t own = 0; own < site->own_count; own++)
    grey_bytes += site_lends_views(site, &site->feeds[own]) ? feed_frame_bytes(&site->feeds[own]) : 0;
  mfab_status_t status = create_vision(site);
  for (uint32_t own = 0; status >= 0 && own < site->own_count; own++) {
    source_facts_t *facts = &site->facts[site_own_source(site, own)];
    feed_t *feed = &site->feeds[own];
    mfab_camera_info_t info = {.size = sizeof info};
    status = mfab_vision_get_camera(site->vision, site_own_source(site, own), &info);
    if (status >= 0)
      status = feed_prepare(feed, site->fabric,
                            site_lends_views(site, feed) ? site_blocks_for_tiles(site, grey_bytes)
                                                         : MFAB_OPEN_ROUNDS + 1);
    facts->tiles = info.tiles;
    facts->records = info.records;
  }
  return status;
}

void cameras_close(site_t *site) {
  for (uint32_t own = 0; own < site->own_count; own++)
    reader_stop(site->feeds[own].reader);
  for (uint32_t own = 0; own < site->own_count; own++)
    feed_close(&site->feeds[own]);
  nvdec_close(site->nvdec);
  if (site->vision)
    (void)mfab_vision_destroy(site->vision); /* a device that fails here fails the fabric's close too */
  truth_free(&site->truth);
  free(site->frames);
  free(site->feeds);
  free(site->facts);
  free(site->cameras);
}
