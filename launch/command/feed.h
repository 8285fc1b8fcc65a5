/* A feed brings one source's frames into pool blocks on the device. A thread of its own reads ahead, so that
 * decoding overlaps the rounds and a slow source never keeps this rank from answering its peers. */
#ifndef MAILFAB_COMMAND_FEED_H
#define MAILFAB_COMMAND_FEED_H

#include "launch/video/source.h"

#include <mailfab/mailfab.h>

typedef struct feed feed_t;

/* Only a live run has the three in the middle. */
typedef enum health { HEALTH_OK, HEALTH_STALLED, HEALTH_FROZEN, HEALTH_DOWN, HEALTH_ENDED } health_t;

static inline const char *health_name(health_t health) {
  return (const char *[]){"ok", "stalled", "frozen", "down", "ended"}[health];
}

/* `most_frames` 0 is all. Close it after an error too. */
mfab_status_t feed_open(const char *name, uint64_t most_frames, double timeout_s, feed_t **feed);
mfab_status_t feed_start(feed_t *feed, mfab_fabric_t *fabric, uint32_t blocks);
/* No upload may be running. */
void feed_close(feed_t *feed);

const source_info_t *feed_info(const feed_t *feed);
uint32_t feed_pitch(const feed_t *feed);
mfab_pool_t *feed_pool(const feed_t *feed);

/* MFAB_OK when a frame is ready, MFAB_QUEUED while it is being read, and MFAB_EMPTY at the end. */
mfab_status_t feed_poll(feed_t *feed);
/* Uploads the ready frame. With no free block the frame is dropped, and `*block` is null. */
mfab_status_t feed_take(feed_t *feed, void **block, mfab_stream_t stream);

/* How a source that has ended was damaged, or NULL. */
const char *feed_warning(feed_t *feed);

#endif
