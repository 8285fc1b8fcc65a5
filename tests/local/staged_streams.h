/* A CPU device whose streams stay busy until a test finishes their work. */
#ifndef MFAB_TESTS_STAGED_STREAMS_H
#define MFAB_TESTS_STAGED_STREAMS_H

#include <mailfab/device.h>

/* Pass its address as a stream. Jobs are only counted. */
typedef struct staged_stream {
  unsigned queued;
  unsigned finished;
  unsigned events; /* recorded on it */
  unsigned waits;
  const struct staged_stream *awaited; /* by its last wait, up to this job */
  unsigned awaited_job;
  bool refuses_events;
} staged_stream_t;

mfab_device_t *open_staged_device(double timeout_s);

#endif
