#include "local/device/marks.h"
#include "local/clock.h"
#include "local/error.h"

#include <stdlib.h>

/* Marks are reused newest first, so the events beyond these are made only if a job ever needs them. */
enum { READY_EVENTS = 8192 };

/* Asking costs as much as an event, so a stream that was found busy is taken to stay so for a while. */
enum { BUSY_FOR_NS = 20000 };

static mfab_status_t make_mark(mfab_marks_t *marks) {
  if (marks->made == marks->count) {
    mfab_fail(MFAB_ERR_LIMIT, "all %zu events are in use", marks->count);
    return MFAB_ERR_LIMIT;
  }
  mfab_mark_t *mark = &marks->all[marks->made];
  mfab_status_t status = mfab_event_create(marks->device, &mark->event);
  if (status < 0)
    return status;
  marks->made++;
  mark->next_free = marks->free;
  marks->free = mark;
  return MFAB_OK;
}

mfab_status_t mfab_marks_init(mfab_marks_t *marks, mfab_device_t *device, size_t count) {
  *marks = (mfab_marks_t){.device = device, .all = calloc(count, sizeof *marks->all)};
  if (!marks->all)
    return mfab_fail_memory("events");
  marks->count = count;
  mfab_status_t status = MFAB_OK;
  while (status >= 0 && marks->made < count && marks->made < READY_EVENTS)
    status = make_mark(marks);
  return status;
}

mfab_status_t mfab_marks_free(mfab_marks_t *marks) {
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; i < marks->made; i++)
    status = mfab_first_error(status, mfab_event_destroy(marks->device, marks->all[i].event));
  free(marks->all);
  *marks = (mfab_marks_t){0};
  return status;
}

static mfab_trail_t *trail_of(mfab_marks_t *marks, uint64_t stream_id) {
  for (mfab_trail_t *trail = marks->trails; trail < marks->trails + MFAB_TRAILS; trail++)
    if (trail->stream_id == stream_id)
      return trail;
  mfab_trail_t *oldest = &marks->trails[marks->trails_begun++ % MFAB_TRAILS];
  if (oldest->newest)
    oldest->newest->trail = NULL;
  *oldest = (mfab_trail_t){.stream_id = stream_id};
  return oldest;
}

static void follow(mfab_trail_t *trail, mfab_mark_t *mark) {
  if (trail->newest) {
    trail->newest->later = mark;
    trail->newest->trail = NULL;
  }
  mark->earlier = trail->newest;
  mark->trail = trail;
  trail->newest = mark;
}

static void leave_trail(mfab_mark_t *mark) {
  if (mark->earlier) {
    mark->earlier->later = mark->later;
    mark->earlier->trail = mark->trail;
  }
  if (mark->later)
    mark->later->earlier = mark->earlier;
  if (mark->trail)
    mark->trail->newest = mark->earlier;
  mark->earlier = mark->later = NULL;
  mark->trail = NULL;
}

static mfab_status_t query_stream(const mfab_backend_ops_t *ops, mfab_stream_t stream, mfab_trail_t *trail) {
  uint64_t now_ns = trail ? mfab_clock_ns() : 0;
  if (trail && now_ns < trail->busy_until_ns)
    return MFAB_QUEUED;
  mfab_status_t status = ops->stream_query(stream);
  if (trail && status == MFAB_QUEUED)
    trail->busy_until_ns = now_ns + BUSY_FOR_NS;
  return status;
}

mfab_status_t mfab_mark_place(mfab_marks_t *marks, mfab_stream_t stream, mfab_mark_t **mark) {
  const mfab_backend_ops_t *ops = &marks->device->ops;
  uint64_t stream_id = 0;
  *mark = NULL;
  mfab_status_t status = ops->stream_id(stream, &stream_id);
  mfab_trail_t *trail = status >= 0 && stream_id != 0 ? trail_of(marks, stream_id) : NULL;
  if (status >= 0)
    status = query_stream(ops, stream, trail);
  if (status != MFAB_QUEUED)
    return status;
  status = marks->free ? MFAB_OK : make_mark(marks);
  if (status >= 0)
    status = ops->event_record(marks->free->event, stream);
  if (status < 0)
    return status;
  mfab_mark_t *placed = marks->free;
  marks->free = placed->next_free;
  *placed = (mfab_mark_t){.event = placed->event, .stream = stream, .uses = 1};
  if (trail)
    follow(trail, placed);
  *mark = placed;
  return MFAB_OK;
}

/* A stream reaches its marks in order. */
static void reach(mfab_mark_t *mark) {
  for (mfab_mark_t *earlier; mark; mark = earlier) {
    earlier = mark->earlier;
    mark->reached = true;
    leave_trail(mark);
  }
}

/* A query costs ten times more when the answer is yes. So after a yes, it asks as far ahead as it can. */
mfab_status_t mfab_mark_query(mfab_marks_t *marks, mfab_mark_t *mark) {
  if (!mark || mark->reached)
    return MFAB_OK;
  mfab_status_t status = marks->device->ops.event_query(mark->event);
  if (status != MFAB_OK)
    return status;
  size_t distance = 0;
  mfab_mark_t *ahead = mark;
  for (; ahead->later; ahead = ahead->later)
    distance++;
  while (distance > 0) {
    status = marks->device->ops.event_query(ahead->event);
    if (status != MFAB_QUEUED)
      break;
    for (size_t half = distance / 2; distance > half; distance--)
      ahead = ahead->earlier;
  }
  reach(status < 0 ? mark : ahead);
  return status < 0 ? status : MFAB_OK;
}

void mfab_mark_drop(mfab_marks_t *marks, mfab_mark_t *mark) {
  if (!mark || --mark->uses > 0)
    return;
  leave_trail(mark);
  mark->next_free = marks->free;
  marks->free = mark;
}
