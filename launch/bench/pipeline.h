/* What the rows of the pipeline suite share: a site of cameras, and the scores that its frames must get. */
#ifndef MAILFAB_BENCH_PIPELINE_H
#define MAILFAB_BENCH_PIPELINE_H

#include "launch/bench/bench.h"

#include <mailfab/vision.h>

enum {
  SITE_MOST_CAMERAS = 64,
  SITE_MOST_FOCUS = 256,
  SITE_MOST_REPEATS = 200,
  SITE_WARM_UPS = 4,
  SITE_SCENES = 2,  /* camera i has its own copy of scene i mod this, so the CPU has few to score */
  SITE_MOMENTS = 5, /* round 0 shows the empty ground, and later rounds take turns among the rest */
};

typedef struct site {
  mfab_fabric_t *fabric;
  mfab_device_t *device;
  mfab_backend_t backend;
  double timeout_s;
  mfab_stream_t stream;
  uint32_t cameras;
  uint32_t width;
  uint32_t height;
  uint32_t focus;
  uint32_t repeats;
  uint8_t *scenes; /* on the host: [moment][scene] */
  uint8_t *frames; /* in a block of the fabric's pool: [moment][camera] */
  double copy_us;  /* of one moment's frames */
  double times_us[SITE_MOST_REPEATS];
} site_t;

/* How the cameras are watched. A skew starts each row that many bytes late. */
typedef struct view {
  const char *name;
  uint32_t tile;
  uint32_t crop_width;
  uint32_t crop_height;
  uint32_t skew;
} view_t;

/* A vision object on the site's device, and the CPU backend's scores for [round][scene][tile][observer]. */
typedef struct watcher {
  view_t view;
  mfab_vision_t *vision;
  mfab_camera_info_t camera;
  float *expected;
} watcher_t;

/* After a failure too, close what was opened. */
mfab_status_t site_open(site_t *site, bool quick);
mfab_status_t site_close(site_t *site, mfab_status_t status);
mfab_status_t watcher_open(watcher_t *watcher, const site_t *site, view_t view, uint32_t rounds);
mfab_status_t watcher_close(watcher_t *watcher, mfab_status_t status);

size_t site_frame_bytes(const site_t *site);
uint8_t *site_frame(const site_t *site, uint32_t round, uint32_t camera);
uint8_t *site_scene(const site_t *site, uint32_t round, uint32_t camera);
/* Fills in the row's time and percentiles from `count` of the site's times, and its baseline. */
bench_row_t site_row(site_t *site, const char *name, uint32_t count, uint64_t wrong);

mfab_status_t watcher_observe(const watcher_t *watcher, const site_t *site, uint32_t round,
                              mfab_pbm_t *signals, uint64_t *records);
const float *watcher_expects(const watcher_t *watcher, uint32_t round, uint32_t camera, uint32_t tile);

mfab_status_t pipeline_cycle(bench_t *bench, site_t *site, bool overlapped);

static inline mfab_status_t earlier_error(mfab_status_t so_far, mfab_status_t next) {
  return so_far < 0 ? so_far : next;
}

#endif
