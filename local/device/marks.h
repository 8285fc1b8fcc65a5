/* Marks: counted references to points in streams, so that a batch shares one event and an idle stream needs
 * none. A null mark has been reached. Call within the device's scope, one thread at a time. */
#ifndef MFAB_LOCAL_MARKS_H
#define MFAB_LOCAL_MARKS_H

#include "local/device/backend.h"

typedef struct mfab_mark {
  struct mfab_mark *next_free;
  struct mfab_mark *earlier; /* its neighbours on its stream, among the marks that are not known reached */
  struct mfab_mark *later;
  struct mfab_trail *trail; /* which it is the newest of, or null */
  mfab_event_t event;
  mfab_stream_t stream;
  uint32_t uses;
  bool reached;
} mfab_mark_t;

/* What is remembered of a stream that was marked lately. */
typedef struct mfab_trail {
  uint64_t stream_id;
  uint64_t busy_until_ns;
  mfab_mark_t *newest;
} mfab_trail_t;

enum { MFAB_TRAILS = 8 };

typedef struct mfab_marks {
  mfab_device_t *device;
  mfab_mark_t *all;
  mfab_mark_t *free;
  size_t count;
  size_t made; /* the others are untouched */
  mfab_trail_t trails[MFAB_TRAILS];
  size_t trails_begun;
} mfab_marks_t;

/* For at most `count` marks in use at once. These two enter the scope themselves. */
mfab_status_t mfab_marks_init(mfab_marks_t *marks, mfab_device_t *device, size_t count);
mfab_status_t mfab_marks_free(mfab_marks_t *marks);

/* Marks the work now on `stream`, with one use. */
mfab_status_t mfab_mark_place(mfab_marks_t *marks, mfab_stream_t stream, mfab_mark_t **mark);
/* MFAB_OK once reached, else MFAB_QUEUED. */
mfab_status_t mfab_mark_query(mfab_marks_t *marks, mfab_mark_t *mark);
void mfab_mark_drop(mfab_marks_t *marks, mfab_mark_t *mark);

static inline mfab_mark_t *mfab_mark_share(mfab_mark_t *mark) {
  if (mark)
    mark->uses++;
  return mark;
}

#endif
