#include "launch/site/outputs/encoder.h"

#include "launch/first_error.h"
#include "launch/now.h"
#include "launch/path.h"
#include "launch/site/outputs/muxer.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

enum { NAP_MS = 1 };
#define STILL_GAP_S 1.0 /* each frame of a still replaces the one before, so most are left out */

typedef enum task { TASK_WRITE, TASK_FINISH, TASK_QUIT } task_t;

/* The caller sets `busy` and posts `wake`. From then until the thread clears `busy`, the thread owns every
 * field that is not atomic, but for the caller's own. */
struct encoder {
  video_format_t format; /* with its own copy of the path */
  output_t file;
  muxer_t *muxer; /* opened by the first task; null for Y4M */
  uint8_t *frame;
  task_t task;
  first_error_t error;

  sem_t wake;
  atomic_bool busy;
  atomic_bool abandoned; /* the thread was given up, and waits for no reader */
  atomic_int owners;     /* the caller and the thread: the last to let go frees the encoder */

  /* The caller's own. */
  pthread_t thread;
  bool has_thread;
  bool finished;
  bool is_still;
  bool holds_frame; /* of a still, in case it is the last */
  double timeout_s;
  double started_s; /* the latest task */
};

static bool is_y4m(const char *path) {
  return !*path_extension(path) || strcasecmp(path_extension(path), ".y4m") == 0;
}

mfab_status_t encoder_try(const video_format_t *format) {
  return is_y4m(format->path) ? MFAB_OK : muxer_try(format);
}

static mfab_status_t run_y4m_task(encoder_t *encoder) {
  if (encoder->task == TASK_WRITE) {
    output_print(&encoder->file, "FRAME\n");
    output_append(&encoder->file, encoder->frame, video_frame_bytes(&encoder->format));
  }
  return output_publish(&encoder->file);
}

static mfab_status_t run_muxer_task(encoder_t *encoder) {
  mfab_status_t status =
      encoder->muxer ? MFAB_OK : muxer_open(&encoder->format, &encoder->file, &encoder->muxer);
  if (status < 0)
    return status;
  return encoder->task == TASK_WRITE ? muxer_write(encoder->muxer, encoder->frame)
                                     : muxer_finish(encoder->muxer);
}

static void let_go(encoder_t *encoder) {
  if (atomic_fetch_sub(&encoder->owners, 1) > 1)
    return;
  muxer_close(encoder->muxer);
  encoder->file.length = 0;           /* only after an error is any left */
  (void)output_close(&encoder->file); /* encoder_finish has closed it, unless there was an error */
  (void)sem_destroy(&encoder->wake);  /* nothing waits on it */
  free((void *)encoder->format.path);
  free(encoder->frame);
  free(encoder);
}

static void *serve(void *context) {
  encoder_t *encoder = context;
  while (!encoder->abandoned) {
    if (sem_wait(&encoder->wake) != 0) /* a signal's handler ran */
      continue;
    if (encoder->abandoned || encoder->task == TASK_QUIT)
      break;
    first_error_keep(&encoder->error,
                     is_y4m(encoder->format.path) ? run_y4m_task(encoder) : run_muxer_task(encoder));
    encoder->busy = false;
  }
  let_go(encoder);
  return NULL;
}

/* The reader of a Y4M pipe must have started. The caller keeps the deadline of every write. */
static mfab_status_t open_file(encoder_t *encoder) {
  const video_format_t *format = &encoder->format;
  output_t *file = &encoder->file;
  mfab_status_t status = MFAB_OK;
  if (is_y4m(format->path)) {
    status = output_open_stream(file, format->path, 0);
    output_print(file, "YUV4MPEG2 W%u H%u F%u:%u Ip A1:1 C420jpeg XCOLORRANGE=LIMITED X" OVERLAY_MARK "\n",
                 format->width, format->height, format->rate_numerator, format->rate_denominator);
  } else if (encoder->is_still) {
    status = output_open_document(file, format->path, encoder->timeout_s);
  } else if (!muxer_opens_own_files(format->path)) {
    status = output_open_stream(file, format->path, encoder->timeout_s);
  }
  file->timeout_s = INFINITY;
  file->interrupt = &encoder->abandoned;
  return status;
}

mfab_status_t encoder_open(const video_format_t *format, double timeout_s, encoder_t **encoder) {
  encoder_t *made = *encoder = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  (void)sem_init(&made->wake, 0, 0); /* fails only for a bad count */
  made->owners = 1;
  made->format = *format;
  made->format.path = strdup(format->path);
  made->frame = malloc(video_frame_bytes(format));
  made->is_still = muxer_writes_stills(format->path);
  made->timeout_s = timeout_s;
  made->started_s = now_s();
  mfab_status_t status = made->format.path && made->frame ? open_file(made) : out_of_host_memory();
  if (status < 0)
    return status;
  int error = pthread_create(&made->thread, NULL, serve, made);
  if (error)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot start a thread for %s: %s", format->path, strerror(error));
  made->has_thread = true;
  made->owners++; /* the thread waits for its first task until then */
  return MFAB_OK;
}

static void start_task(encoder_t *encoder, task_t task) {
  encoder->task = task;
  encoder->holds_frame = false;
  encoder->started_s = now_s();
  encoder->busy = true;
  (void)sem_post(&encoder->wake); /* the count is at most 1 */
}

mfab_status_t encoder_poll(encoder_t *encoder) {
  if (!encoder->busy)
    return first_error_raise(&encoder->error);
  if (now_s() - fmax(encoder->started_s, encoder->file.moved_s) <= encoder->timeout_s)
    return MFAB_FULL;
  char cause[96];
  if (encoder->file.awaits_reader)
    (void)snprintf(cause, sizeof cause, "its reader took nothing for %g s", encoder->timeout_s);
  else
    (void)snprintf(cause, sizeof cause, "its encoder gave nothing for %g s; raise --timeout",
                   encoder->timeout_s);
  return path_fail_to_write(MFAB_ERR_SYSTEM, encoder->format.path, cause);
}

mfab_status_t encoder_wait(encoder_t *encoder) {
  mfab_status_t status = encoder_poll(encoder);
  for (; status == MFAB_FULL; status = encoder_poll(encoder))
    (void)poll(NULL, 0, NAP_MS); /* a signal only shortens it */
  return status;
}

void encoder_give(encoder_t *encoder, const uint8_t *frame) {
  memcpy(encoder->frame, frame, video_frame_bytes(&encoder->format));
  encoder->holds_frame = encoder->is_still && now_s() - encoder->started_s < STILL_GAP_S;
  if (!encoder->holds_frame)
    start_task(encoder, TASK_WRITE);
}

static mfab_status_t run_task(encoder_t *encoder, task_t task) {
  start_task(encoder, task);
  return encoder_wait(encoder);
}

mfab_status_t encoder_finish(encoder_t *encoder) {
  encoder->finished = true;
  mfab_status_t status = encoder_wait(encoder);
  if (status >= 0 && encoder->holds_frame)
    status = run_task(encoder, TASK_WRITE);
  if (status >= 0)
    status = run_task(encoder, TASK_FINISH);
  return status < 0 ? status : output_close(&encoder->file);
}

/* A thread cannot be killed, so one that is stuck is left to free the encoder when it wakes. */
static void end_thread(encoder_t *encoder) {
  if (encoder->busy) {
    encoder->abandoned = true;
    (void)sem_post(&encoder->wake);        /* in case it has just come free */
    (void)pthread_detach(encoder->thread); /* fails only for a thread that is not ours */
    return;
  }
  start_task(encoder, TASK_QUIT);
  (void)pthread_join(encoder->thread, NULL); /* the same */
}

/* The file is unfinished only after an error, and that error is the one to tell. */
void encoder_close(encoder_t *encoder) {
  if (!encoder)
    return;
  first_error_t earlier = {0};
  first_error_keep(&earlier, MFAB_ERR_STATE);
  if (encoder->has_thread && !encoder->finished)
    (void)encoder_finish(encoder);
  if (encoder->has_thread)
    end_thread(encoder);
  let_go(encoder);
  (void)first_error_raise(&earlier);
}
