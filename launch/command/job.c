/* Setting up `mailfab run`, and taking it down. */
#include "launch/command/job.h"
#include "launch/command/commands.h"
#include "launch/gpu.h"
#include "launch/watch/watch.h"

#include <stdlib.h>
#include <string.h>

/* Frames are held by the open rounds, by tiles that are not yet released, and by the upload. */
enum { LOSSLESS_BLOCKS = MFAB_OPEN_ROUNDS + MFAB_INSIGHT_LAG + 1 };
#define LIVE_POOL_BYTES ((uint64_t)1 << 30)

static mfab_status_t out_of_memory(void) {
  mfab_fail(MFAB_ERR_MEMORY, "out of host memory");
  return MFAB_ERR_MEMORY;
}

static uint32_t focus_capacity(const options_t *options) {
  return (uint32_t)(options->focus > 0 ? options->focus : 1) * MFAB_INSIGHT_LAG;
}

static uint32_t cameras_of_rank_0(const job_t *job) {
  return (job->camera_count + (uint32_t)job->ranks - 1) / (uint32_t)job->ranks;
}

static mfab_status_t open_inputs(job_t *job) {
  const options_t *options = job->options;
  job->camera_count = options->operand_count > 0 ? options->operand_count : 1;
  if (!(job->cameras = calloc(job->camera_count, sizeof *job->cameras)))
    return out_of_memory();
  uint32_t from_input = 0;
  for (uint32_t i = 0; i < options->operand_count; i++)
    if (strcmp(options->operands[i], "-") == 0 && (from_input++ > 0 || i % (uint32_t)job->ranks != 0))
      return mfab_fail(MFAB_ERR_ARGUMENT,
                       "standard input is one source, and reaches rank 0 only; list - once, first");
  for (uint32_t i = (uint32_t)job->rank; i < job->camera_count; i += (uint32_t)job->ranks) {
    camera_t *camera = &job->cameras[i];
    mfab_status_t status = feed_open(options->operand_count > 0 ? options->operands[i] : NULL,
                                     options->frames, job->device_info.timeout_s, &camera->feed);
    if (status < 0)
      return status;
    camera->facts.width = feed_info(camera->feed)->width;
    camera->facts.height = feed_info(camera->feed)->height;
  }
  return options->truth ? truth_load(options->truth, &job->truth) : MFAB_OK;
}

mfab_status_t job_share_cameras(job_t *job) {
  size_t each = cameras_of_rank_0(job);
  size_t ranks = (size_t)job->ranks;
  camera_facts_t *all = calloc(each * (ranks + 1), sizeof *all);
  if (!all)
    return mfab_fabric_abort(job->fabric, out_of_memory());
  camera_facts_t *mine = all + each * ranks;
  for (size_t i = (size_t)job->rank; i < job->camera_count; i += ranks)
    mine[i / ranks] = job->cameras[i].facts;
  mfab_status_t status = mfab_fabric_allgather(job->fabric, mine, each * sizeof *mine, all);
  for (size_t i = 0; status >= 0 && i < job->camera_count; i++) {
    camera_t *camera = &job->cameras[i];
    if (all[i % ranks * each + i / ranks].width > 0)
      camera->facts = all[i % ranks * each + i / ranks];
    else if (camera->facts.width == 0)
      status =
          mfab_fabric_abort(job->fabric, mfab_fail(MFAB_ERR_PEER, "rank %zu died during set-up", i % ranks));
    if (status >= 0)
      status = mfab_vision_tile_count(camera->facts.width, camera->facts.height, (uint32_t)job->options->tile,
                                      &camera->tiles);
  }
  free(all);
  return status;
}

mfab_status_t job_locate_tile(const job_t *job, uint32_t source, uint32_t index, uint64_t round,
                              mfab_tile_t *tile) {
  if (source >= job->camera_count)
    return mfab_fail(MFAB_ERR_PEER, "a tile came from source %u, of %u", source, job->camera_count);
  const camera_facts_t *facts = &job->cameras[source].facts;
  *tile = (mfab_tile_t){.frame = round, .source = source}; /* each source gives one frame a round */
  return mfab_vision_tile_rect(facts->width, facts->height, (uint32_t)job->options->tile, index, &tile->rect);
}

/* Under overload each waiting tile may hold a frame of its own, so a live run keeps more, within a budget. */
static uint32_t blocks_per_camera(const job_t *job) {
  uint64_t bytes = 1;
  for (uint32_t i = 0; i < job->camera_count; i++)
    bytes +=
        job->cameras[i].feed ? (uint64_t)feed_pitch(job->cameras[i].feed) * job->cameras[i].facts.height : 0;
  uint64_t affordable = LIVE_POOL_BYTES / bytes < 4096 ? LIVE_POOL_BYTES / bytes : 4096;
  uint64_t waiting = (uint64_t)focus_capacity(job->options) * (uint64_t)job->ranks;
  return LOSSLESS_BLOCKS + (uint32_t)(!job->options->live ? 0 : waiting < affordable ? waiting : affordable);
}

static mfab_status_t prepare_device(job_t *job, const mfab_camera_t *cameras, uint32_t count) {
  size_t most = job->options->focus + 1;
  mfab_vision_options_t vision = {
      .size = sizeof vision, .cameras = cameras, .camera_count = count, .tile = (uint32_t)job->options->tile};
  if (!(job->items = calloc(most, sizeof *job->items)) ||
      !(job->frames = calloc(count + 1, sizeof *job->frames)))
    return out_of_memory();
  mfab_status_t status = gpu_use(job->device);
  if (status < 0 || (status = post_open(job->fabric, &job->post)) < 0 || (status = losses_prepare(job)) < 0 ||
      (status = mfab_stream_create(job->device, MFAB_STREAM_PERIPHERAL, &job->signal_stream)) < 0 ||
      (status = mfab_stream_create(job->device, MFAB_STREAM_FOCUS, &job->handover_stream)) < 0 ||
      (status = mfab_memory_alloc(job->device, MFAB_MEMORY_PINNED, most * sizeof *job->tiles,
                                  (void **)&job->tiles)) < 0 ||
      (status = mfab_memory_alloc(job->device, MFAB_MEMORY_PINNED, most * sizeof *job->measures,
                                  (void **)&job->measures)) < 0 ||
      (status = mfab_vision_create(job->device, &vision, &job->vision)) < 0 ||
      (status = worker_open(job, &job->worker)) < 0)
    return status;
  uint32_t blocks = blocks_per_camera(job);
  for (uint32_t i = 0; status >= 0 && i < count; i++)
    status = feed_start(job->cameras[cameras[i].producer].feed, job->fabric, blocks);
  return status;
}

static mfab_status_t create_rounds(job_t *job, const mfab_producer_t *producers, uint32_t count) {
  const options_t *options = job->options;
  float weights[MFAB_VISION_OBSERVERS];
  mfab_rounds_options_t rounds = {.size = sizeof rounds,
                                  .producers = producers,
                                  .producer_count = count,
                                  .focus = (uint32_t)options->focus,
                                  .observers = MFAB_VISION_OBSERVERS,
                                  .observer_weights = weights,
                                  .min_score = MFAB_VISION_MIN_SCORE,
                                  .cap = (uint32_t)options->cap,
                                  .floor = (uint32_t)options->floor,
                                  .pin = (uint32_t)options->pin,
                                  .ttl = (uint32_t)options->ttl,
                                  .revisit = (uint32_t)options->revisit,
                                  .live = options->live};
  mfab_status_t status = options_read_weights(options, weights);
  return status < 0 ? status : mfab_rounds_create(job->fabric, &rounds, &job->rounds);
}

static mfab_status_t start_cameras(job_t *job) {
  mfab_camera_t *cameras = calloc(cameras_of_rank_0(job), sizeof *cameras);
  mfab_producer_t *producers = calloc(cameras_of_rank_0(job), sizeof *producers);
  mfab_status_t status = cameras && producers ? MFAB_OK : out_of_memory();
  uint32_t count = 0;
  for (uint32_t i = (uint32_t)job->rank; status >= 0 && i < job->camera_count; i += (uint32_t)job->ranks) {
    cameras[count] = (mfab_camera_t){
        .producer = i, .width = job->cameras[i].facts.width, .height = job->cameras[i].facts.height};
    producers[count++] = (mfab_producer_t){.id = i, .tiles = job->cameras[i].tiles};
  }
  if ((status = mfab_fabric_agree(job->fabric, status < 0 ? status : prepare_device(job, cameras, count))) >=
      0)
    status = create_rounds(job, producers, count);
  free(cameras);
  free(producers);
  return status;
}

static void print_notices(const job_t *job) {
  if (*job->device_info.fallback)
    (void)fprintf(stderr, "mailfab: running on the CPU backend, since %s\n", job->device_info.fallback);
  for (int rank = 0; rank < job->ranks; rank++) {
    mfab_rank_info_t info = {.size = sizeof info};
    if (mfab_fabric_get_rank(job->fabric, rank, &info) >= 0 && *info.advice) {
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
      (status = mfab_fabric_agree(fabric, open_inputs(job))) < 0 || (status = job_share_cameras(job)) < 0 ||
      (status = start_cameras(job)) < 0 || (status = watch_open(job)) < 0)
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
  for (uint32_t i = 0; job->cameras && i < job->camera_count; i++)
    feed_close(job->cameras[i].feed);
  if (job->vision)
    (void)mfab_vision_destroy(job->vision);
  (void)mfab_memory_free(job->device, MFAB_MEMORY_PINNED, job->tiles);
  (void)mfab_memory_free(job->device, MFAB_MEMORY_PINNED, job->measures);
  (void)mfab_stream_destroy(job->device, job->signal_stream);
  (void)mfab_stream_destroy(job->device, job->handover_stream);
  watch_close(job);
  post_close(job->post);
  truth_free(&job->truth);
  free(job->items);
  free(job->frames);
  free(job->cameras);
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
