#include "launch/command/feed.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFERS = 3, PITCH_ALIGNMENT = 16 };

struct feed {
  source_t *source;
  volatile sig_atomic_t interrupt;
  uint64_t most_frames;
  uint32_t pitch;
  size_t frame_bytes;

  mfab_device_t *device;
  mfab_pool_t *pool;
  uint8_t *buffers;
  mfab_event_t uploaded[BUFFERS];
  uint64_t taken;

  bool started;
  pthread_t reader;
  pthread_mutex_t lock; /* guards the rest */
  pthread_cond_t room;
  uint64_t read;
  uint64_t recycled;
  bool closing;
  mfab_status_t end; /* MFAB_OK until the reader stops */
  char error[1024];
};

mfab_status_t feed_open(const char *name, uint64_t most_frames, double timeout_s, feed_t **feed) {
  feed_t *made = *feed = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a source");
  made->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  made->room = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  made->most_frames = most_frames ? most_frames : UINT64_MAX;
  mfab_status_t status = source_open(name, &(source_options_t){timeout_s, &made->interrupt}, &made->source);
  if (status < 0)
    return status;
  made->pitch = (feed_info(made)->width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT;
  made->frame_bytes = (size_t)made->pitch * feed_info(made)->height;
  return MFAB_OK;
}

static uint8_t *buffer_of(const feed_t *feed, uint64_t frame) {
  return feed->buffers + frame % BUFFERS * feed->frame_bytes;
}

static void *read_ahead(void *context) {
  feed_t *feed = context;
  pthread_mutex_lock(&feed->lock);
  while (feed->end == MFAB_OK && !feed->closing) {
    uint64_t frame = feed->read;
    if (frame - feed->recycled == BUFFERS) {
      pthread_cond_wait(&feed->room, &feed->lock);
      continue;
    }
    pthread_mutex_unlock(&feed->lock);
    mfab_status_t status =
        frame == feed->most_frames
            ? MFAB_EMPTY
            : source_read(feed->source, &(source_frame_t){buffer_of(feed, frame), feed->pitch});
    pthread_mutex_lock(&feed->lock);
    feed->read += status == MFAB_OK;
    feed->end = status;
  }
  (void)snprintf(feed->error, sizeof feed->error, "%s", mfab_last_error());
  pthread_mutex_unlock(&feed->lock);
  return NULL;
}

mfab_status_t feed_start(feed_t *feed, mfab_fabric_t *fabric, uint32_t blocks) {
  feed->device = mfab_fabric_device(fabric);
  mfab_status_t status = mfab_fabric_create_pool(fabric, feed->frame_bytes, blocks, &feed->pool);
  if (status >= 0)
    status = mfab_memory_alloc(feed->device, MFAB_MEMORY_PINNED, BUFFERS * feed->frame_bytes,
                               (void **)&feed->buffers);
  for (int i = 0; status >= 0 && i < BUFFERS; i++)
    status = mfab_event_create(feed->device, &feed->uploaded[i]);
  if (status < 0)
    return status;
  int cause = pthread_create(&feed->reader, NULL, read_ahead, feed);
  feed->started = cause == 0;
  return feed->started ? MFAB_OK : mfab_fail(MFAB_ERR_SYSTEM, "cannot start a reader: %s", strerror(cause));
}

void feed_close(feed_t *feed) {
  if (!feed)
    return;
  if (feed->started) {
    pthread_mutex_lock(&feed->lock);
    feed->closing = true;
    feed->interrupt = 1;
    pthread_cond_signal(&feed->room);
    pthread_mutex_unlock(&feed->lock);
    pthread_join(feed->reader, NULL);
  }
  source_close(feed->source);
  /* A device that fails here fails the fabric's close too, which reports it. */
  for (int i = 0; i < BUFFERS; i++)
    (void)mfab_event_destroy(feed->device, feed->uploaded[i]);
  (void)mfab_memory_free(feed->device, MFAB_MEMORY_PINNED, feed->buffers);
  free(feed);
}

const source_info_t *feed_info(const feed_t *feed) {
  return source_info(feed->source);
}

uint32_t feed_pitch(const feed_t *feed) {
  return feed->pitch;
}

mfab_pool_t *feed_pool(const feed_t *feed) {
  return feed->pool;
}

mfab_status_t feed_poll(feed_t *feed) {
  mfab_status_t status = MFAB_OK;
  pthread_mutex_lock(&feed->lock);
  while (feed->recycled < feed->taken &&
         (status = mfab_event_query(feed->device, feed->uploaded[feed->recycled % BUFFERS])) == MFAB_OK) {
    feed->recycled++;
    pthread_cond_signal(&feed->room);
  }
  if (status >= 0 && feed->taken < feed->read)
    status = MFAB_OK;
  else if (status >= 0)
    status = feed->end < 0          ? mfab_fail(feed->end, "%s", feed->error)
             : feed->end == MFAB_OK ? MFAB_QUEUED
                                    : MFAB_EMPTY;
  pthread_mutex_unlock(&feed->lock);
  return status;
}

mfab_status_t feed_take(feed_t *feed, void **block, mfab_stream_t stream) {
  uint64_t frame = feed->taken++;
  *block = NULL;
  mfab_status_t status = mfab_pool_try_acquire(feed->pool, block, stream);
  if (status == MFAB_OK)
    status = mfab_memory_copy(feed->device, *block, buffer_of(feed, frame), feed->frame_bytes, stream);
  return status < 0 ? status : mfab_event_record(feed->device, feed->uploaded[frame % BUFFERS], stream);
}

const char *feed_warning(feed_t *feed) {
  pthread_mutex_lock(&feed->lock);
  bool ended = feed->end == MFAB_EMPTY && feed->read < feed->most_frames;
  pthread_mutex_unlock(&feed->lock);
  return ended ? source_warning(feed->source) : NULL;
}
