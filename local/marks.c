#include "local/marks.h"
#include "local/error.h"

#include <stdlib.h>

/* Marks are reused newest first, so the events beyond these are made only if a job ever needs them. */
enum { READY_EVENTS = 8192 };

mfab_status_t mfab_marks_init(mfab_marks_t *marks, mfab_device_t *device, size_t count) {
  *marks = (mfab_marks_t){.device = device, .all = calloc(count, sizeof *marks->all)};
  if (!marks->all)
    return mfab_fail_memory("events");
  marks->count = count;
  mfab_status_t status = MFAB_OK;
  for (size_t i = count; status >= 0 && i-- > 0;) {
    marks->all[i].next_free = marks->free;
    marks->free = &marks->all[i];
    if (i < READY_EVENTS)
      status = mfab_event_create(device, &marks->all[i].event);
  }
  return status;
}

mfab_status_t mfab_marks_free(mfab_marks_t *marks) {
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; i < marks->count; i++)
    status = mfab_first_error(status, mfab_event_destroy(marks->device, marks->all[i].event));
  free(marks->all);
  *marks = (mfab_marks_t){0};
  return status;
}

mfab_status_t mfab_mark_place(mfab_marks_t *marks, mfab_stream_t stream, mfab_mark_t **mark) {
  const mfab_backend_ops_t *ops = &marks->device->ops;
  mfab_mark_t *placed = marks->free;
  *mark = NULL;
  mfab_status_t status = ops->stream_query(stream);
  if (status != MFAB_QUEUED)
    return status;
  if (!placed)
    return mfab_fail(MFAB_ERR_LIMIT, "all %zu events are in use", marks->count);
  if ((!placed->event && (status = ops->event_create(&placed->event)) < 0) ||
      (status = ops->event_record(placed->event, stream)) < 0)
    return status;
  marks->free = placed->next_free;
  *placed = (mfab_mark_t){.event = placed->event, .stream = stream, .uses = 1};
  *mark = placed;
  return MFAB_OK;
}

mfab_status_t mfab_mark_query(mfab_marks_t *marks, mfab_mark_t *mark) {
  if (!mark || mark->reached)
    return MFAB_OK;
  mfab_status_t status = marks->device->ops.event_query(mark->event);
  mark->reached = status == MFAB_OK;
  return status;
}

void mfab_mark_drop(mfab_marks_t *marks, mfab_mark_t *mark) {
  if (!mark || --mark->uses > 0)
    return;
  mark->next_free = marks->free;
  marks->free = mark;
}
