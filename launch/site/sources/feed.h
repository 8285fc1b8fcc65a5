/* A feed gives the rounds the frames that a reader has ready. A frame in host memory is uploaded into a block
 * of a pool. A frame that was decoded on the GPU is lent where it lies. */
#ifndef MFAB_VIDEO_FEED_H
#define MFAB_VIDEO_FEED_H

#include "reader.h"

#include <mailfab/mailfab.h>

typedef struct feed {
  reader_t *reader;
  reader_state_t state; /* as of the last poll */
  mfab_pool_t *pool;    /* NULL unless frames are uploaded */

  mfab_device_t *device;
  bool owns_pool;
  mfab_memory_kind_t memory_kind;
  uint8_t *memory; /* of the buffers */
  reader_buffer_t buffers[READER_MOST_BUFFERS];
  mfab_event_t read[READER_MOST_BUFFERS]; /* once the device has read that buffer for the last time */
  bool leaving[READER_MOST_BUFFERS];      /* the buffer goes back to the reader after its event */
} feed_t;

size_t feed_frame_bytes(const feed_t *feed);

/* Once the reader knows its size. The pool is the fabric's, or without one the feed's own. Close it after an
 * error too, with no work on its frames running. */
mfab_status_t feed_prepare(feed_t *feed, mfab_device_t *device, mfab_fabric_t *fabric, uint32_t blocks);
/* Undoes feed_prepare, while the reader wants new buffers. */
void feed_free_buffers(feed_t *feed);
void feed_close(feed_t *feed);

/* Renews `state`. An error is the source's, or the device's. */
mfab_status_t feed_poll(feed_t *feed);
bool feed_has_room(const feed_t *feed);
/* Gives the oldest ready frame, for work on `stream`. Unless it is `wanted` and there is room, it is dropped,
 * and `frame->data` is null. */
mfab_status_t feed_take(feed_t *feed, bool wanted, mfab_frame_t *frame, read_frame_t *taken,
                        mfab_stream_t stream);
/* Gives a frame up, after the work now on `stream`. */
mfab_status_t feed_release(feed_t *feed, const mfab_frame_t *frame, mfab_stream_t stream);

#endif
