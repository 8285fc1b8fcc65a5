#include "tests/local/staged_streams.h"

#include "local/device/backend.h"
#include "tests/local/pbm_rig.h"

#include <stdlib.h>

typedef struct staged_event {
  const staged_stream_t *stream;
  unsigned job;
} staged_event_t;

static mfab_status_t query_stream(mfab_stream_t handle) {
  const staged_stream_t *stream = handle;
  return stream && stream->finished < stream->queued ? MFAB_QUEUED : MFAB_OK;
}

static mfab_status_t create_event(mfab_event_t *event) {
  *event = host_alloc(sizeof(staged_event_t));
  return MFAB_OK;
}

static mfab_status_t destroy_event(mfab_event_t event) {
  free(event);
  return MFAB_OK;
}

static mfab_status_t record_event(mfab_event_t event, mfab_stream_t handle) {
  staged_stream_t *stream = handle;
  if (stream && stream->refuses_events)
    return mfab_fail(MFAB_ERR_CUDA, "an injected fault");
  *(staged_event_t *)event = (staged_event_t){stream, stream ? stream->queued : 0};
  if (stream)
    stream->events++;
  return MFAB_OK;
}

static mfab_status_t query_event(mfab_event_t handle) {
  const staged_event_t *event = handle;
  return event->stream && event->stream->finished < event->job ? MFAB_QUEUED : MFAB_OK;
}

static mfab_status_t wait_for_event(mfab_stream_t stream_handle, mfab_event_t event_handle) {
  staged_stream_t *stream = stream_handle;
  const staged_event_t *event = event_handle;
  if (stream && stream->refuses_events)
    return mfab_fail(MFAB_ERR_CUDA, "an injected fault");
  if (stream && event->stream) {
    stream->waits++;
    stream->awaited = event->stream;
    stream->awaited_job = event->job;
  }
  return MFAB_OK;
}

mfab_device_t *open_staged_device(double timeout_s) {
  mfab_device_options_t options = {
      .size = sizeof options, .backend = MFAB_BACKEND_CPU, .timeout_s = timeout_s};
  mfab_device_t *device = NULL;
  assert_ok(mfab_device_open(&options, &device));
  device->ops.stream_query = query_stream;
  device->ops.stream_wait = wait_for_event;
  device->ops.event_create = create_event;
  device->ops.event_destroy = destroy_event;
  device->ops.event_record = record_event;
  device->ops.event_query = query_event;
  return device;
}
