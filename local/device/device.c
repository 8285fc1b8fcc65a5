/* The public device calls: checks, and a scope around the backend's table. */
#include "local/clock.h"
#include "local/device/backend.h"
#include "local/device/memory.h"
#include "local/error.h"
#include "local/settings.h"

#include <stdio.h>
#include <stdlib.h>

static mfab_status_t open_backend(mfab_device_t *device, const mfab_device_options_t *options) {
  if (options->backend == MFAB_BACKEND_CPU)
    return mfab_cpu_open(device);
  mfab_status_t status = mfab_cuda_open(device, options->gpu);
  if (status != MFAB_ERR_UNAVAILABLE)
    return status;
  if (options->backend == MFAB_BACKEND_CUDA || options->gpu != 0) {
    mfab_fail(status, "the cuda backend cannot be had: %s", mfab_last_error());
    return status;
  }
  (void)snprintf(device->info.fallback, sizeof device->info.fallback, "%s", mfab_last_error());
  return mfab_cpu_open(device);
}

static mfab_status_t read_options(mfab_device_options_t *options, const mfab_device_options_t *given) {
  if (mfab_options_read(options, sizeof *options, given) < 0 || mfab_settings_check() < 0 ||
      mfab_settle_timeout(&options->timeout_s) < 0)
    return MFAB_ERR_ARGUMENT;
  if ((unsigned)options->backend > MFAB_BACKEND_CPU)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no backend %d", (int)options->backend);
  if (options->backend == MFAB_BACKEND_AUTO)
    options->backend = (mfab_backend_t)mfab_setting_choice(MFAB_SETTING_BACKEND);
  return MFAB_OK;
}

mfab_status_t mfab_device_open(const mfab_device_options_t *options, mfab_device_t **device) {
  mfab_device_options_t chosen;
  if (!device)
    return mfab_fail_null(__func__, "the place for the device");
  if (read_options(&chosen, options) < 0)
    return MFAB_ERR_ARGUMENT;
  mfab_device_t *opened = calloc(1, sizeof *opened);
  if (!opened)
    return mfab_fail_memory("a device");
  opened->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  opened->users = 1;
  opened->info.timeout_s = chosen.timeout_s;
  mfab_status_t status = open_backend(opened, &chosen);
  if (status >= 0)
    status = mfab_stream_create(opened, MFAB_STREAM_FOCUS, &opened->setup_stream);
  if (status < 0) {
    free(opened);
    return status;
  }
  *device = opened;
  return MFAB_OK;
}

mfab_status_t mfab_device_close(mfab_device_t *device) {
  if (!device)
    return mfab_fail_null(__func__, "the device");
  mfab_status_t status = mfab_stream_destroy(device, device->setup_stream);
  mfab_device_drop(device);
  return status;
}

mfab_status_t mfab_device_get_info(const mfab_device_t *device, mfab_device_info_t *info) {
  if (!device)
    return mfab_fail_null(__func__, "the device");
  return mfab_sized_write(info, &device->info, sizeof device->info);
}

mfab_status_t mfab_device_enter(mfab_device_t *device, mfab_scope_t *scope) {
  if (!device) {
    mfab_fail(MFAB_ERR_ARGUMENT, "the device is null");
    return MFAB_ERR_ARGUMENT;
  }
  scope->brief = false;
  return device->ops.enter(device, scope);
}

mfab_status_t mfab_device_enter_briefly(mfab_device_t *device, mfab_scope_t *scope) {
  scope->brief = true;
  return device->ops.enter(device, scope);
}

mfab_status_t mfab_device_leave(mfab_device_t *device, const mfab_scope_t *scope, mfab_status_t status) {
  return mfab_first_error(status, device->ops.leave(device, scope));
}

mfab_status_t mfab_device_call(mfab_device_t *device, mfab_status_t (*job)(void *context), void *context) {
  mfab_scope_t scope;
  if (!device || !job)
    return mfab_fail_null(__func__, device ? "the job" : "the device");
  mfab_status_t status = mfab_device_enter_briefly(device, &scope);
  return status < 0 ? status : mfab_device_leave(device, &scope, job(context));
}

mfab_status_t mfab_refuse_capture(mfab_device_t *device, mfab_stream_t stream, const char *what) {
  bool capturing = false;
  mfab_status_t status = device->ops.stream_capturing(stream, &capturing);
  if (status >= 0 && capturing)
    return mfab_fail(MFAB_ERR_STATE, "%s cannot be captured in a graph, because the host takes part", what);
  return status;
}

mfab_status_t mfab_locate(mfab_device_t *device, const void *memory, const char *what,
                          mfab_location_t *location) {
  mfab_status_t status = device->ops.locate(device, memory, location);
  if (status < 0)
    return status;
  if (*location == MFAB_AT_OTHER_GPU && !mfab_memory_is_mapped(device, memory))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s is on the wrong device: GPU %d has no peer access to it", what,
                     device->info.ordinal);
  if (*location == MFAB_AT_PEER_GPU || *location == MFAB_AT_OTHER_GPU)
    *location = MFAB_AT_DEVICE;
  return MFAB_OK;
}

static mfab_status_t poll(mfab_device_t *device, mfab_status_t (*query)(void *), void *stream_or_event) {
  mfab_status_t status = query(stream_or_event);
  if (status != MFAB_QUEUED)
    return status;
  mfab_deadline_t deadline = mfab_deadline_after(device->info.timeout_s);
  while (status == MFAB_QUEUED) {
    if (!mfab_deadline_pause(&deadline))
      return mfab_fail_wait(&deadline, "for a stream's work to finish");
    status = query(stream_or_event);
  }
  return status;
}

mfab_status_t mfab_stream_drain(mfab_device_t *device, mfab_stream_t stream) {
  return poll(device, device->ops.stream_query, stream);
}

/* An expression: runs `call` within the device's scope. Needs `scope` and `status` in the function. */
#define IN_SCOPE(call)                                                                                       \
  (status = mfab_device_enter(device, &scope),                                                               \
   status < 0 ? status : mfab_device_leave(device, &scope, (call)))

mfab_status_t mfab_memory_copy(mfab_device_t *device, void *to, const void *from, size_t bytes,
                               mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_status_t status;
  if (bytes > 0 && (!to || !from))
    return mfab_fail_null(__func__, "a buffer");
  return bytes > 0 ? IN_SCOPE(device->ops.copy(to, from, bytes, stream)) : MFAB_OK;
}

mfab_status_t mfab_memory_fill(mfab_device_t *device, void *to, int byte, size_t bytes,
                               mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_status_t status;
  if (bytes > 0 && !to)
    return mfab_fail_null(__func__, "the buffer");
  return bytes > 0 ? IN_SCOPE(device->ops.fill(to, byte, bytes, stream)) : MFAB_OK;
}

mfab_status_t mfab_stream_create(mfab_device_t *device, mfab_stream_kind_t kind, mfab_stream_t *stream) {
  mfab_scope_t scope;
  mfab_status_t status;
  if (!stream)
    return mfab_fail_null(__func__, "the place for the stream");
  if ((unsigned)kind > MFAB_STREAM_FOCUS)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no kind of stream %d", (int)kind);
  return IN_SCOPE(device->ops.stream_create(kind, stream));
}

mfab_status_t mfab_stream_destroy(mfab_device_t *device, mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_status_t status;
  return stream ? IN_SCOPE(device->ops.stream_destroy(stream)) : MFAB_OK;
}

static mfab_status_t finish_stream(mfab_device_t *device, mfab_stream_t stream) {
  mfab_status_t status = mfab_refuse_capture(device, stream, "a wait for a stream");
  return status < 0 ? status : mfab_stream_drain(device, stream);
}

mfab_status_t mfab_stream_finish(mfab_device_t *device, mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_status_t status;
  return IN_SCOPE(finish_stream(device, stream));
}

mfab_status_t mfab_stream_wait_event(mfab_device_t *device, mfab_stream_t stream, mfab_event_t event) {
  mfab_scope_t scope;
  mfab_status_t status;
  return IN_SCOPE(device->ops.stream_wait(stream, event));
}

mfab_status_t mfab_event_create(mfab_device_t *device, mfab_event_t *event) {
  mfab_scope_t scope;
  mfab_status_t status;
  if (!event)
    return mfab_fail_null(__func__, "the place for the event");
  return IN_SCOPE(device->ops.event_create(event));
}

mfab_status_t mfab_event_destroy(mfab_device_t *device, mfab_event_t event) {
  mfab_scope_t scope;
  mfab_status_t status;
  return event ? IN_SCOPE(device->ops.event_destroy(event)) : MFAB_OK;
}

mfab_status_t mfab_event_record(mfab_device_t *device, mfab_event_t event, mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_status_t status;
  return IN_SCOPE(device->ops.event_record(event, stream));
}

mfab_status_t mfab_event_query(mfab_device_t *device, mfab_event_t event) {
  mfab_scope_t scope;
  mfab_status_t status;
  return IN_SCOPE(device->ops.event_query(event));
}

mfab_status_t mfab_event_finish(mfab_device_t *device, mfab_event_t event) {
  mfab_scope_t scope;
  mfab_status_t status;
  return IN_SCOPE(poll(device, device->ops.event_query, event));
}
