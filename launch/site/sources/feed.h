/* A feed brings the frames that a reader has ready into pool blocks on the device. */
#ifndef MAILFAB_COMMAND_FEED_H
#define MAILFAB_COMMAND_FEED_H

#include "launch/site/sources/reader.h"

#include <mailfab/mailfab.h>

typedef struct feed {
  reader_t *reader;
  reader_state_t state; /* as of the last poll */
  mfab_pool_t *pool;

  mfab_device_t *device;
  uint8_t *pinned;
  source_frame_t buffers[READER_BUFFERS];
  struct upload {
    uint32_t buffer;
    mfab_event_t done;
  } uploads[READER_BUFFERS];
  uint64_t taken;
  uint64_t recycled;
} feed_t;

size_t feed_frame_bytes(const feed_t *feed);

/* Once the reader knows its size. Close it after an error too, with no upload running. */
mfab_status_t feed_prepare(feed_t *feed, mfab_fabric_t *fabric, uint32_t blocks);
void feed_close(feed_t *feed);

/* Renews `state`. An error is the source's, or the device's. */
mfab_status_t feed_poll(feed_t *feed);
/* Uploads the oldest ready frame into a block of the pool. Unless it is `wanted` and a block is free, it is
 * dropped, and `frame->data` is null. */
mfab_status_t feed_take(feed_t *feed, bool wanted, mfab_frame_t *frame, uint64_t *number,
                        mfab_stream_t stream);

#endif
