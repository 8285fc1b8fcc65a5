#include "tests/transport/slow_stream.h"
#include "fabric/fabric_state.h"

static bool busy;

static mfab_status_t query_event(mfab_event_t event) {
  (void)event;
  return __atomic_load_n(&busy, __ATOMIC_ACQUIRE) ? MFAB_QUEUED : MFAB_OK;
}

static mfab_status_t query_stream(mfab_stream_t stream) {
  return stream == &busy ? query_event(NULL) : MFAB_OK;
}

static void tamper(mfab_device_t *device) {
  device->ops.stream_query = query_stream;
  device->ops.event_query = query_event;
}

void slow_stream_open_job(mfab_fabric_options_t options) {
  mfab_fabric_t *fabric = NULL;
  options = job_options(options);
  assert_ok(mfab_fabric_open_on(NULL, &options, tamper, &fabric));
  job_adopt(fabric);
}

mfab_stream_t slow_stream_begin(void) {
  __atomic_store_n(&busy, true, __ATOMIC_RELEASE);
  return &busy;
}

void slow_stream_end(void) {
  __atomic_store_n(&busy, false, __ATOMIC_RELEASE);
}
