#include "launch/site/detect/runner.h"

#include "launch/first_error.h"
#include "launch/gpu.h"
#include "launch/now.h"
#include "launch/site/detect/model.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* In deadlines. A batch must fail here before the other ranks give up on this one. A model may have to be
 * fetched and compiled when it opens. */
#define BATCH_PATIENCE 0.5
#define OPEN_PATIENCE 10.0

typedef enum stage {
  STAGE_OPENING,
  STAGE_IDLE,
  STAGE_PACKING,
  STAGE_DETECTING,
  STAGE_CLOSING,
  STAGE_ENDED
} stage_t;

struct runner {
  char *name;
  mfab_detector_t plug_in;
  void *state;
  mfab_model_t model;
  uint32_t passes;
  mfab_device_t *device;
  mfab_device_info_t device_info;
  mfab_stream_t stream;
  pack_format_t format;
  pack_format_t preview_format;
  void *pictures;
  mfab_hold_t *hold; /* keeps them for a thread that is left behind */
  uint8_t *previews; /* pinned, one for each batch */
  batch_t batches[DETECT_LAG];

  pthread_t thread;
  bool has_thread;
  pthread_mutex_t lock; /* guards the rest */
  pthread_cond_t changed;
  stage_t stage;
  double stage_s; /* when it began */
  uint64_t submitted;
  uint64_t done;
  uint64_t taken;
  bool closing;
  bool abandoned; /* the thread is stuck in the detector, so all that it may touch stays allocated */
  first_error_t failure;
};

/* Call with the lock. */
static void enter(runner_t *runner, stage_t stage) {
  runner->stage = stage;
  runner->stage_s = now_s();
  pthread_cond_broadcast(&runner->changed);
}

/* A plug-in may fail without a word, or with a status that is no error of ours. */
static mfab_status_t blame(const runner_t *runner, mfab_status_t status, const char *what) {
  if (status >= 0)
    return MFAB_OK;
  return mfab_fail(status, "the detector %s %s: %s", runner->name, what,
                   *mfab_last_error() ? mfab_last_error() : "it gave no reason");
}

static mfab_status_t open_detector(runner_t *runner) {
  runner->state = runner->plug_in.context;
  runner->model = (mfab_model_t){.size = sizeof runner->model, .gain = {1, 1, 1}};
  mfab_status_t status = gpu_use(runner->device);
  if (status < 0)
    return status;
  status = runner->plug_in.open(runner->name, runner->device, runner->passes, &runner->model, &runner->state);
  return blame(runner, status, "cannot be used");
}

static mfab_status_t pack(runner_t *runner, batch_t *batch) {
  mfab_backend_t backend = runner->device_info.backend;
  pack_job_t job = {batch->placements, batch->starts, batch->pictures, runner->pictures};
  mfab_status_t status = pack_pictures(backend, &runner->format, &job, runner->stream);
  if (status >= 0 && batch->previews) {
    job.pictures = 1;
    job.batch =
        runner->previews + (size_t)(batch - runner->batches) * pack_picture_bytes(&runner->preview_format);
    batch->preview = job.batch;
    status = pack_pictures(backend, &runner->preview_format, &job, runner->stream);
  }
  return status < 0 ? status : mfab_stream_finish(runner->device, runner->stream);
}

static mfab_status_t detect(runner_t *runner, batch_t *batch) {
  const mfab_model_t *model = &runner->model;
  mfab_dtype_t dtype = {model->sample == MFAB_SAMPLE_UINT8 ? MFAB_DTYPE_UINT : MFAB_DTYPE_FLOAT,
                        (uint8_t)(8 * runner->format.sample_bytes), 1};
  const int64_t planar[] = {batch->pictures, 3, model->height, model->width};
  const int64_t packed[] = {batch->pictures, model->height, model->width, 3};
  mfab_tensor_t pictures;
  mfab_status_t status =
      mfab_tensor_dense(&pictures, runner->pictures, dtype, 4, model->channels_last ? packed : planar);
  if (status < 0)
    return status;
  double start_s = now_s();
  batch->box_count = 0;
  status = runner->plug_in.detect(runner->state, &pictures, batch->boxes, &batch->box_count);
  batch->seconds = now_s() - start_s;
  if (status >= 0)
    status = model_check_boxes(batch->boxes, batch->box_count, batch->pictures);
  return blame(runner, status < 0 ? MFAB_ERR_STATE : MFAB_OK, "failed");
}

/* Call with the lock. */
static void run_batch(runner_t *runner) {
  batch_t *batch = &runner->batches[runner->done % DETECT_LAG];
  enter(runner, STAGE_PACKING);
  pthread_mutex_unlock(&runner->lock);
  mfab_status_t status = pack(runner, batch);
  pthread_mutex_lock(&runner->lock);
  if (status >= 0) {
    enter(runner, STAGE_DETECTING);
    pthread_mutex_unlock(&runner->lock);
    status = detect(runner, batch);
    pthread_mutex_lock(&runner->lock);
  }
  first_error_keep(&runner->failure, status);
  runner->done += runner->failure.status >= 0;
  enter(runner, STAGE_IDLE);
}

static void *serve(void *context) {
  runner_t *runner = context;
  mfab_status_t opened = open_detector(runner);
  pthread_mutex_lock(&runner->lock);
  first_error_keep(&runner->failure, opened);
  enter(runner, STAGE_IDLE);
  while (!runner->closing && !runner->abandoned) {
    if (runner->done < runner->submitted && runner->failure.status >= 0)
      run_batch(runner);
    else
      pthread_cond_wait(&runner->changed, &runner->lock);
  }
  if (opened >= 0 && runner->plug_in.close && !runner->abandoned) {
    enter(runner, STAGE_CLOSING);
    pthread_mutex_unlock(&runner->lock);
    runner->plug_in.close(runner->state);
    pthread_mutex_lock(&runner->lock);
  }
  enter(runner, STAGE_ENDED);
  pthread_mutex_unlock(&runner->lock);
  return NULL;
}

/* Call with the lock. Gives the thread up if it is not at `stage` in time. */
static bool await_stage(runner_t *runner, stage_t stage, double seconds) {
  double end_s = now_s() + seconds;
  struct timespec end = {(time_t)end_s, (long)((end_s - (double)(time_t)end_s) * 1e9)};
  while (runner->stage != stage && now_s() < end_s)
    (void)pthread_cond_clockwait(&runner->changed, &runner->lock, CLOCK_MONOTONIC,
                                 &end); /* the loop tests both */
  runner->abandoned = runner->stage != stage;
  return !runner->abandoned;
}

static mfab_status_t start_thread(runner_t *runner) {
  int error = pthread_create(&runner->thread, NULL, serve, runner);
  if (error != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot start the detector's thread: %s", strerror(error));
  runner->has_thread = true;
  double patience_s = OPEN_PATIENCE * runner->device_info.timeout_s;
  pthread_mutex_lock(&runner->lock);
  mfab_status_t status =
      await_stage(runner, STAGE_IDLE, patience_s)
          ? first_error_raise(&runner->failure)
          : mfab_fail(MFAB_ERR_TIMEOUT,
                      "the detector %s has not opened after %g s; if it is only slow, raise --timeout",
                      runner->name, patience_s);
  pthread_mutex_unlock(&runner->lock);
  return status < 0 ? status : blame(runner, model_check(&runner->model), "cannot be used");
}

static mfab_status_t allocate(runner_t *runner, uint32_t most_pieces) {
  mfab_device_t *device = runner->device;
  mfab_model_t plain = {.width = runner->model.width,
                        .height = runner->model.height,
                        .sample = MFAB_SAMPLE_UINT8,
                        .channels_last = true,
                        .padding = runner->model.padding};
  pack_format_of(&runner->model, &runner->format);
  pack_format_of(&plain, &runner->preview_format);
  mfab_status_t status = mfab_stream_create(device, MFAB_STREAM_FOCUS, &runner->stream);
  if (status >= 0)
    status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE,
                               runner->passes * pack_picture_bytes(&runner->format), &runner->pictures);
  if (status >= 0)
    status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED,
                               DETECT_LAG * pack_picture_bytes(&runner->preview_format),
                               (void **)&runner->previews);
  for (batch_t *batch = runner->batches; status >= 0 && batch < runner->batches + DETECT_LAG; batch++) {
    batch->boxes = calloc((size_t)runner->passes * MFAB_MAX_BOXES, sizeof *batch->boxes);
    status = batch->boxes ? MFAB_OK : out_of_host_memory();
    if (status >= 0)
      status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, (most_pieces + 1) * sizeof *batch->placements,
                                 (void **)&batch->placements);
    if (status >= 0)
      status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, (runner->passes + 1) * sizeof *batch->starts,
                                 (void **)&batch->starts);
  }
#if MAILFAB_HAS_CUDA
  if (status >= 0 && runner->device_info.backend == MFAB_BACKEND_CUDA)
    status = pack_load_cuda();
#endif
  return status;
}

mfab_status_t runner_open(const runner_options_t *options, runner_t **runner) {
  runner_t *made = *runner = malloc(sizeof *made);
  if (!made)
    return out_of_host_memory();
  *made = (runner_t){.name = strdup(options->name),
                     .passes = options->passes,
                     .device = options->device,
                     .device_info.size = sizeof made->device_info,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER};
  const mfab_detector_t *plug_in = options->plug_in;
  mfab_status_t status =
      made->name ? mfab_device_get_info(made->device, &made->device_info) : out_of_host_memory();
  if (status >= 0 && !plug_in)
    status = model_find_plug_in(options->name, &plug_in);
  if (status >= 0)
    status = blame(made, mfab_options_read(&made->plug_in, sizeof made->plug_in, plug_in), "cannot be used");
  if (status >= 0 && (!made->plug_in.open || !made->plug_in.detect))
    status =
        mfab_fail(MFAB_ERR_ARGUMENT, "the detector %s needs both an open and a detect function", made->name);
  if (status >= 0)
    status = start_thread(made);
  return status < 0 ? status : allocate(made, options->most_pieces);
}

/* Returns whether the thread is gone. */
static bool end_thread(runner_t *runner) {
  pthread_mutex_lock(&runner->lock);
  runner->closing = true;
  pthread_cond_broadcast(&runner->changed);
  bool ended =
      !runner->abandoned && await_stage(runner, STAGE_ENDED, BATCH_PATIENCE * runner->device_info.timeout_s);
  pthread_mutex_unlock(&runner->lock);
  (void)(ended ? pthread_join(runner->thread, NULL)
               : pthread_detach(runner->thread)); /* it is ours, and joinable */
  return ended;
}

/* A device that fails here fails the fabric's close too, which reports it. */
void runner_close(runner_t *runner) {
  if (!runner)
    return;
  mfab_device_t *device = runner->device;
  bool ended = !runner->has_thread || end_thread(runner);
  if (!ended && runner->pictures)
    (void)mfab_memory_hold(device, runner->pictures, &runner->hold);
  (void)mfab_stream_destroy(device, runner->stream);
  (void)mfab_memory_free(device, MFAB_MEMORY_DEVICE, runner->pictures);
  (void)mfab_memory_free(device, MFAB_MEMORY_PINNED, runner->previews);
  for (batch_t *batch = runner->batches; batch < runner->batches + DETECT_LAG; batch++) {
    (void)mfab_memory_free(device, MFAB_MEMORY_PINNED, batch->placements);
    (void)mfab_memory_free(device, MFAB_MEMORY_PINNED, batch->starts);
    if (ended)
      free(batch->boxes);
  }
  if (!ended)
    return;
  free(runner->name);
  free(runner);
}

const mfab_model_t *runner_model(const runner_t *runner) {
  return &runner->model;
}

mfab_stream_t runner_stream(const runner_t *runner) {
  return runner->stream;
}

batch_t *runner_next(runner_t *runner) {
  return &runner->batches[runner->submitted % DETECT_LAG];
}

void runner_submit(runner_t *runner) {
  pthread_mutex_lock(&runner->lock);
  runner->submitted++;
  pthread_cond_broadcast(&runner->changed);
  pthread_mutex_unlock(&runner->lock);
}

mfab_status_t runner_take(runner_t *runner, batch_t **batch) {
  double patience_s = BATCH_PATIENCE * runner->device_info.timeout_s;
  pthread_mutex_lock(&runner->lock);
  if (runner->stage == STAGE_DETECTING && !runner->abandoned && now_s() > runner->stage_s + patience_s) {
    runner->abandoned = true;
    first_error_keep(&runner->failure, mfab_fail(MFAB_ERR_STATE,
                                                 "the detector %s has not answered after %g s; if it is only "
                                                 "slow, raise --timeout or lower --passes",
                                                 runner->name, patience_s));
  }
  mfab_status_t status = runner->taken < runner->done ? MFAB_OK
                         : runner->failure.status < 0 ? first_error_raise(&runner->failure)
                                                      : MFAB_QUEUED;
  *batch = &runner->batches[runner->taken % DETECT_LAG];
  runner->taken += status != MFAB_QUEUED;
  pthread_mutex_unlock(&runner->lock);
  return status;
}
