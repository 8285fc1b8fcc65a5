/* Setting up `mailfab run`, and taking it down. */
#include "launch/site/job.h"
#include "launch/command/commands.h"
#include "launch/gpu.h"
#include "launch/site/handover.h"
#include "launch/site/outputs/watch.h"

#include <stdlib.h>

/* Blocks are held by the open rounds, by tiles that are not yet released, and by the upload. */
enum { LOSSLESS_BLOCKS = MFAB_OPEN_ROUNDS + MFAB_INSIGHT_LAG + 1, MOST_LIVE_BLOCKS = 4096 };
#define LIVE_POOL_BYTES ((uint64_t)1 << 30)

static uint32_t focus_capacity(const options_t *options) {
  return (uint32_t)(options->focus > 0 ? options->focus : 1) * MFAB_INSIGHT_LAG;
}

/* Under overload each waiting tile may hold a block of its own, so a live run keeps more, within a budget. */
uint32_t job_blocks_for_tiles(const job_t *job, uint64_t bytes) {
  uint64_t affordable =
      LIVE_POOL_BYTES / bytes < MOST_LIVE_BLOCKS ? LIVE_POOL_BYTES / bytes : MOST_LIVE_BLOCKS;
  uint64_t waiting = (uint64_t)focus_capacity(job->options) * (uint64_t)job->ranks;
  return LOSSLESS_BLOCKS + (uint32_t)(!job->options->live ? 0 : waiting < affordable ? waiting : affordable);
}

mfab_status_t job_locate_tile(const job_t *job, uint32_t source, uint64_t label, mfab_tile_t *tile) {
  if (source >= job->camera_count)
    return mfab_fail(MFAB_ERR_PEER, "a tile came from source %u, of %u", source, job->camera_count);
  const camera_facts_t *facts = &job->cameras[source].facts;
  *tile = (mfab_tile_t){
      .frame = mfab_vision_label_frame(label),
      .source = source,
      .rect = mfab_vision_label_rect(label, facts->width, facts->height, job->tile_width, job->tile_height)};
  return MFAB_OK;
}

void job_fail_later(job_t *job, mfab_status_t status) {
  if (status >= 0 || job->failure < 0)
    return;
  job->failure = status;
  (void)snprintf(job->cause, sizeof job->cause, "%s", mfab_last_error());
}

void job_stop(job_t *job, mfab_status_t status) {
  job_fail_later(job, status);
  job->stopping |= status < 0;
}

/* Only a home knows where a crop lies, and which frame a live source gave to a round. */
static uint64_t label_tile(void *context, uint32_t source, uint32_t tile, uint64_t round) {
  job_t *job = context;
  mfab_rect_t rect = {0};
  job_stop(job, mfab_vision_locate(job->vision, source, tile, round, &rect));
  return mfab_vision_label(job->cameras[source].frame_numbers[round % MFAB_OPEN_ROUNDS], rect);
}

static mfab_status_t prepare_device(job_t *job) {
  mfab_status_t status = gpu_use(job->device);
  if (status < 0 || (status = post_open(job->fabric, &job->post)) < 0 || (status = losses_prepare(job)) < 0 ||
      (status = mfab_stream_create(job->device, MFAB_STREAM_PERIPHERAL, &job->signal_stream)) < 0 ||
      (status = cameras_prepare(job)) < 0 || (status = handover_open(job)) < 0)
    return status;
  return worker_open(job, &job->worker);
}

static mfab_status_t create_rounds(job_t *job, mfab_producer_t *producers) {
  const options_t *options = job->options;
  for (uint32_t own = 0; own < job->own_count; own++)
    producers[own] = (mfab_producer_t){.id = job_own_source(job, own),
                                       .tiles = job->cameras[job_own_source(job, own)].tiles};
  float weights[MFAB_VISION_OBSERVERS];
  mfab_rounds_options_t rounds = {.size = sizeof rounds,
                                  .producers = producers,
                                  .producer_count = job->own_count,
                                  .focus = (uint32_t)options->focus,
                                  .observers = MFAB_VISION_OBSERVERS,
                                  .observer_weights = weights,
                                  .min_score = MFAB_VISION_MIN_SCORE,
                                  .cap = (uint32_t)options->cap,
                                  .floor = (uint32_t)options->floor,
                                  .pin = (uint32_t)options->pin,
                                  .ttl = (uint32_t)options->ttl,
                                  .revisit = (uint32_t)options->revisit,
                                  .live = options->live,
                                  .label = label_tile,
                                  .label_context = job};
  mfab_status_t status = options_read_weights(options, weights);
  return status < 0 ? status : mfab_rounds_create(job->fabric, &rounds, &job->rounds);
}

static mfab_status_t start_rounds(job_t *job) {
  mfab_producer_t *producers = calloc(job->own_count + 1, sizeof *producers);
  mfab_status_t status =
      mfab_fabric_agree(job->fabric, producers ? prepare_device(job) : job_out_of_memory());
  if (producers && status >= 0 && (status = job_share_cameras(job)) >= 0)
    status = create_rounds(job, producers);
  free(producers);
  return status;
}

static void print_notices(const job_t *job) {
  if (*job->device_info.fallback)
    (void)fprintf(stderr, "mailfab: running on the CPU backend, since %s\n", job->device_info.fallback);
  for (int rank = 0; rank < job->ranks; rank++) {
    mfab_rank_info_t info = {.size = sizeof info};
    if (mfab_fabric_get_rank_info(job->fabric, rank, &info) >= 0 && *info.advice) {
      (void)fprintf(stderr, "mailfab: rank %d: %s\n", rank, info.advice);
      return;
    }
  }
}

/* The outputs come last, so that a run that cannot start leaves the old ones as they were. */
mfab_status_t job_open(job_t *job) {
  mfab_fabric_t *fabric = job->fabric;
  job->device = mfab_fabric_device(fabric);
  job->device_info.size = sizeof job->device_info;
  job->rank = mfab_fabric_rank(fabric);
  job->ranks = mfab_fabric_ranks(fabric);
  mfab_status_t status = mfab_device_get_info(job->device, &job->device_info);
  if (status < 0 || (status = options_require_same(job->options, fabric)) < 0 ||
      (status = cameras_open(job)) < 0 || (status = start_rounds(job)) < 0 || (status = watch_open(job)) < 0)
    return status;
  if (job->rank == 0)
    print_notices(job);
  return MFAB_OK;
}

/* What fails here is the device, which fails the fabric's close too, or an output of a run that has failed.
 */
void job_close(job_t *job) {
  if (job->signal_stream)
    (void)mfab_stream_finish(job->device, job->signal_stream);
  worker_close(job->worker);
  handover_close(job);
  watch_close(job);
  post_close(job->post);
  cameras_close(job);
  (void)mfab_stream_destroy(job->device, job->signal_stream);
  free(job->lost);
}

mfab_status_t command_run(const options_t *options) {
  mfab_fabric_options_t settings = options_for_fabric(options);
  job_t job = {.options = options};
  settings.focus_capacity = focus_capacity(options);
  mfab_status_t status = mfab_fabric_open(&settings, &job.fabric);
  if (status < 0)
    return status;
  if ((status = job_open(&job)) >= 0)
    status = job_play(&job);
  char cause[1024];
  (void)snprintf(cause, sizeof cause, "%s", mfab_last_error());
  job_close(&job);
  return command_close(job.fabric, status < 0 ? mfab_fail(status, "%s", cause) : status);
}
