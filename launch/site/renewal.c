#include "launch/site/renewal.h"

#include "launch/gpu.h"
#include "launch/site/detection.h"
#include "launch/site/handover.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct renewal {
  pthread_t thread;
  bool running;
  atomic_bool is_ready; /* the thread has set the next two */
  mfab_vision_t *vision;
  first_error_t error;
  const site_t *site; /* for its device and options, which are fixed */
  uint32_t count;
  mfab_camera_t cameras[];
};

static void *run(void *context) {
  renewal_t *renewal = context;
  mfab_status_t status = gpu_use(renewal->site->device);
  if (status >= 0)
    status = cameras_create_vision(renewal->site, renewal->cameras, renewal->count, &renewal->vision);
  first_error_keep(&renewal->error, status);
  renewal->is_ready = true;
  return NULL;
}

mfab_status_t renewal_begin(site_t *site) {
  renewal_t *made = site->renewal = calloc(1, sizeof *made + site->own_count * sizeof *made->cameras);
  if (!made)
    return out_of_host_memory();
  made->site = site;
  for (uint32_t own = 0; own < site->own_count; own++) {
    uint32_t source = site->own[own];
    if (!camera_is_observed(&site->cameras[source]))
      continue;
    const source_info_t *info = reader_info(site->feeds[site->own[own]].reader);
    made->cameras[made->count++] = (mfab_camera_t){
        .producer = source, .width = info->width, .height = info->height, .mask = site->cameras[source].mask};
  }
  int cause = pthread_create(&made->thread, NULL, run, made);
  made->running = cause == 0;
  if (!made->running) {
    first_error_keep(&made->error, mfab_fail(MFAB_ERR_SYSTEM, "cannot start a thread: %s", strerror(cause)));
    made->is_ready = true;
  }
  return MFAB_OK;
}

bool renewal_is_ready(const site_t *site) {
  return site->renewal && site->renewal->is_ready;
}

static mfab_status_t swap(site_t *site) {
  renewal_t *renewal = site->renewal;
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < renewal->count; i++) {
    uint32_t source = renewal->cameras[i].producer;
    if (camera_is_observed(&site->cameras[source]) && site->cameras[source].stage != STAGE_PREPARED)
      status = mfab_vision_inherit(renewal->vision, site->vision, source, site->signal_stream);
  }
  if (status >= 0)
    status = mfab_stream_finish(site->device, site->signal_stream);
  if (status >= 0)
    status = handover_finish(site);
  if (status < 0)
    return status;
  mfab_vision_t *old = site->vision;
  cameras_adopt_vision(site, renewal->vision, renewal->cameras, renewal->count);
  renewal->vision = old;
  return site->detection ? detection_fit_signals(site) : MFAB_OK;
}

mfab_status_t renewal_finish(site_t *site, first_error_t *refusal) {
  *refusal = site->renewal->error;
  first_error_t error = {0};
  first_error_keep(&error, refusal->status < 0 ? MFAB_OK : swap(site));
  renewal_close(site);
  return first_error_raise(&error);
}

void renewal_close(site_t *site) {
  renewal_t *renewal = site->renewal;
  if (!renewal)
    return;
  if (renewal->running)
    (void)pthread_join(renewal->thread, NULL); /* the thread is ours, and joinable */
  if (renewal->vision)
    (void)mfab_vision_destroy(renewal->vision); /* a device that fails here fails its next call too */
  free(renewal);
  site->renewal = NULL;
}
