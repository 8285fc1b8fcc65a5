#include "launch/watch/watch.h"
#include "launch/watch/paths.h"

#include <stdarg.h>

static mfab_status_t open_outputs(job_t *job) {
  const options_t *options = job->options;
  if (job->rank != 0) {
    output_stand_by(&job->decisions, mfab_fabric_tolerates_loss(job->fabric) ? options->decisions : NULL);
    return MFAB_OK;
  }
  mfab_status_t status = paths_check(options);
  if (status < 0 || (status = output_open(&job->decisions, options->decisions)) < 0)
    return status;
  return output_open(&job->summary, options->summary);
}

mfab_status_t watch_open(job_t *job) {
  return mfab_fabric_agree(job->fabric, open_outputs(job));
}

/* Only a run that has failed leaves these open. */
void watch_close(job_t *job) {
  (void)output_close(&job->decisions);
  (void)output_close(&job->summary);
}

uint32_t watch_flags(job_t *job) {
  (void)job;
  return 0;
}

mfab_status_t watch_decision(job_t *job, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                             const mfab_frame_t *frames) {
  (void)job, (void)decision, (void)tiles, (void)frames;
  return MFAB_OK;
}

mfab_status_t watch_step(job_t *job, double now_us) {
  (void)job, (void)now_us;
  return MFAB_OK;
}

mfab_status_t watch_drain(job_t *job) {
  (void)job;
  return MFAB_OK;
}

void watch_warn(const job_t *job, const char *format, ...) {
  (void)job;
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "mailfab: warning: %s\n", text);
}
