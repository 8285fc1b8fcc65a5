/* The sources of a run: opening them, telling every rank their facts, and making their vision and pools. */
#include "launch/site/job.h"
#include "launch/site/outputs/watch.h"
#include "launch/site/sources/mask.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_OWN_SOURCES = 4000 }; /* each has a pool, and a fabric has room for 4,096 */

/* What a home tells the other ranks of each source. */
typedef struct news {
  camera_facts_t facts;
  uint64_t records;
  uint32_t tiles;
  bool told;
} news_t;

/* A home gives up on a source before its peers give up on the home, so that the error names the source. */
static double most_silence_s(const job_t *job) {
  return job->device_info.timeout_s * (job->ranks > 1 ? 0.75 : 1);
}

static mfab_status_t start_readers(job_t *job, bool patient) {
  const options_t *options = job->options;
  uint32_t from_input = 0;
  for (uint32_t i = 0; i < options->operand_count; i++)
    if (strcmp(options->operands[i], "-") == 0 && (from_input++ > 0 || i % (uint32_t)job->ranks != 0))
      return mfab_fail(MFAB_ERR_ARGUMENT,
                       "standard input is one source, and reaches rank 0 only; list - once, first");
  mfab_status_t status = MFAB_OK;
  for (uint32_t own = 0; status >= 0 && own < job->own_count; own++) {
    reader_options_t reader = {options->operand_count > 0 ? options->operands[job_own_source(job, own)]
                                                          : NULL,
                               options->frames,
                               job->device_info.timeout_s,
                               most_silence_s(job),
                               options->live,
                               patient};
    reader_close(job->feeds[own].reader);
    status = reader_open(&reader, &job->feeds[own].reader);
  }
  return status;
}

static mfab_status_t allocate(job_t *job) {
  uint32_t ranks = (uint32_t)job->ranks;
  uint32_t count = job->options->operand_count > 0 ? job->options->operand_count : 1;
  uint32_t own_count = (count + ranks - 1 - (uint32_t)job->rank) / ranks;
  if (count > (uint64_t)MOST_OWN_SOURCES * ranks)
    return mfab_fail(MFAB_ERR_LIMIT, "there are %u sources, and a rank takes at most %d; use more ranks",
                     count, MOST_OWN_SOURCES);
  if (!(job->cameras = calloc(count, sizeof *job->cameras)) ||
      !(job->feeds = calloc(own_count + 1, sizeof *job->feeds)) ||
      !(job->frames = calloc((size_t)MFAB_OPEN_ROUNDS * (own_count + 1), sizeof *job->frames)))
    return job_out_of_memory();
  job->camera_count = count;
  job->own_count = own_count;
  return MFAB_OK;
}

/* All open at once, since a camera can take seconds. */
static mfab_status_t open_own(job_t *job, bool patient) {
  mfab_status_t status = start_readers(job, patient);
  for (uint32_t own = 0; status >= 0 && own < job->own_count; own++) {
    if ((status = reader_await(job->feeds[own].reader)) != MFAB_OK)
      continue;
    const source_info_t *info = reader_info(job->feeds[own].reader);
    job->cameras[job_own_source(job, own)].facts =
        (camera_facts_t){.width = info->width,
                         .height = info->height,
                         .rate_numerator = info->rate_numerator,
                         .rate_denominator = info->rate_denominator};
  }
  return status;
}

mfab_status_t job_share_cameras(job_t *job) {
  size_t ranks = (size_t)job->ranks;
  size_t each = (job->camera_count + ranks - 1) / ranks;
  news_t *all = calloc(each * (ranks + 1), sizeof *all);
  if (!all)
    return mfab_fabric_abort(job->fabric, job_out_of_memory());
  news_t *mine = all + each * ranks;
  for (uint32_t own = 0; own < job->own_count; own++) {
    const camera_t *camera = &job->cameras[job_own_source(job, own)];
    mine[own] = (news_t){camera->facts, camera->records, camera->tiles, true};
  }
  mfab_status_t status = mfab_fabric_allgather(job->fabric, mine, each * sizeof *mine, all);
  for (size_t i = 0; status >= 0 && i < job->camera_count; i++) {
    camera_t *camera = &job->cameras[i];
    const news_t *news = &all[i % ranks * each + i / ranks];
    if (news->told) {
      camera->facts = news->facts;
      camera->records = news->records;
      camera->tiles = news->tiles;
    } else if (camera->tiles == 0) {
      status =
          mfab_fabric_abort(job->fabric, mfab_fail(MFAB_ERR_PEER, "rank %zu died during set-up", i % ranks));
    }
  }
  free(all);
  return status;
}

static const camera_t *first_opened(const job_t *job) {
  for (uint32_t i = 0; i < job->camera_count; i++)
    if (job->cameras[i].facts.width > 0)
      return &job->cameras[i];
  return NULL;
}

/* A live camera that is down at the start is taken to have the size of the first source that is not. */
static mfab_status_t assume_sizes(job_t *job) {
  const camera_t *model = first_opened(job);
  for (uint32_t own = 0; own < job->own_count; own++) {
    camera_facts_t *facts = &job->cameras[job_own_source(job, own)].facts;
    if (facts->width > 0)
      continue;
    if (!model) {
      char cause[READER_CAUSE_BYTES];
      reader_get_cause(job->feeds[own].reader, cause);
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s", cause);
    }
    *facts = model->facts;
    reader_assume(job->feeds[own].reader, facts->width, facts->height);
  }
  return MFAB_OK;
}

mfab_status_t cameras_open(job_t *job) {
  mfab_status_t status = allocate(job);
  if (status >= 0 && job->options->truth)
    status = truth_load(job->options->truth, &job->truth);
  /* A slow camera is waited for only when there is nothing else to play. */
  for (int patient = 0; patient < 2 && !first_opened(job); patient++)
    if ((status = mfab_fabric_agree(job->fabric, status < 0 ? status : open_own(job, patient))) < 0 ||
        (status = job_share_cameras(job)) < 0)
      return status;
  return mfab_fabric_agree(job->fabric, assume_sizes(job));
}

static mfab_status_t describe_own(const job_t *job, mfab_camera_t *cameras) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t own = 0; status >= 0 && own < job->own_count; own++) {
    uint32_t source = job_own_source(job, own);
    const camera_facts_t *facts = &job->cameras[source].facts;
    const char *path = options_mask_of(job->options, source);
    uint8_t *mask = NULL;
    if (path)
      status = mask_load(path, facts->width, facts->height, most_silence_s(job), &mask);
    if (path && status >= 0 && !memchr(mask, 1, (size_t)facts->width * facts->height))
      watch_warn(job, "the mask of source %u is dark all over, and so excludes everything", source);
    cameras[own] =
        (mfab_camera_t){.producer = source, .width = facts->width, .height = facts->height, .mask = mask};
  }
  return status;
}

static mfab_status_t create_vision(job_t *job) {
  const options_t *options = job->options;
  mfab_camera_t *cameras = calloc(job->own_count + 1, sizeof *cameras);
  if (!cameras)
    return job_out_of_memory();
  mfab_vision_options_t vision = {.size = sizeof vision,
                                  .cameras = cameras,
                                  .camera_count = job->own_count,
                                  .tile = (uint32_t)options->tile,
                                  .crop_width = size_width(options->crop),
                                  .crop_height = size_height(options->crop)};
  job->tile_width = options->crop ? vision.crop_width : vision.tile;
  job->tile_height = options->crop ? vision.crop_height : vision.tile;
  mfab_status_t status = describe_own(job, cameras);
  if (status >= 0)
    status = mfab_vision_create(job->device, &vision, &job->vision);
  for (uint32_t own = 0; own < job->own_count; own++)
    free((void *)cameras[own].mask);
  free(cameras);
  return status;
}

static bool is_grey(const feed_t *feed) {
  return reader_info(feed->reader)->format == MFAB_PIXELS_GREY;
}

/* A grey tile is a view, and holds its frame. A colour frame is free once its tiles are cut. */
mfab_status_t cameras_prepare(job_t *job) {
  uint64_t grey_bytes = 0;
  for (uint32_t own = 0; own < job->own_count; own++)
    grey_bytes += is_grey(&job->feeds[own]) ? feed_frame_bytes(&job->feeds[own]) : 0;
  mfab_status_t status = create_vision(job);
  for (uint32_t own = 0; status >= 0 && own < job->own_count; own++) {
    camera_t *camera = &job->cameras[job_own_source(job, own)];
    feed_t *feed = &job->feeds[own];
    mfab_camera_info_t info = {.size = sizeof info};
    if ((status = mfab_vision_get_camera(job->vision, job_own_source(job, own), &info)) >= 0)
      status = feed_prepare(feed, job->fabric,
                            is_grey(feed) ? job_blocks_for_tiles(job, grey_bytes) : MFAB_OPEN_ROUNDS + 1);
    camera->tiles = info.tiles;
    camera->records = info.records;
  }
  return status;
}

void cameras_close(job_t *job) {
  for (uint32_t own = 0; own < job->own_count; own++)
    feed_close(&job->feeds[own]);
  if (job->vision)
    (void)mfab_vision_destroy(job->vision); /* a device that fails here fails the fabric's close too */
  truth_free(&job->truth);
  free(job->frames);
  free(job->feeds);
  free(job->cameras);
}
