/* The pipeline suite's workload of cameras, and the scores that its frames must get. */
#ifndef MAILFAB_BENCH_PIPELINE_H
#define MAILFAB_BENCH_PIPELINE_H

#include "launch/bench/bench.h"

#include <mailfab/vision.h>

enum {
  WORKLOAD_MOST_CAMERAS = 64,
  WORKLOAD_MOST_FOCUS = 256,
  WORKLOAD_MOST_REPEATS = 200,
  WORKLOAD_WARM_UPS = 4,
  WORKLOAD_SCENES = 2, /* cameras take turns among the scenes, so the CPU reference scores only a few */
  WORKLOAD_STEPS = 5,  /* round 0 shows the empty ground, and later rounds take turns among the rest */
};

typedef struct workload {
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
  /* A step has all of its planes of luma, and then those of chroma. */
  uint8_t *scenes; /* on the host: [step][scene] */
  uint8_t *frames; /* in a block of the fabric's pool: [step][camera] */
  double copy_us;  /* of one step's luma */
  double whole_copy_us;
  double times_us[WORKLOAD_MOST_REPEATS];
} workload_t;

/* How frames are divided into tiles or crops. A skew starts each row that many bytes late. */
typedef struct tiling {
  const char *name;
  uint32_t tile;
  uint32_t crop_width;
  uint32_t crop_height;
  uint32_t skew;
  mfab_pixel_format_t format; /* grey or NV12 */
} tiling_t;

/* A vision object, and the CPU backend's scores for [round][scene][tile][observer]. */
typedef struct scorer {
  tiling_t tiling;
  mfab_vision_t *vision;
  mfab_camera_info_t camera;
  float *expected;
} scorer_t;

/* Close a workload or a scorer even when opening it failed. */
mfab_status_t workload_open(workload_t *workload, bool quick);
mfab_status_t workload_close(workload_t *workload, mfab_status_t status);
mfab_status_t scorer_open(scorer_t *scorer, const workload_t *workload, tiling_t tiling, uint32_t rounds);
mfab_status_t scorer_close(scorer_t *scorer, mfab_status_t status);

size_t workload_frame_bytes(const workload_t *workload);
uint8_t *workload_frame(const workload_t *workload, uint32_t round, uint32_t camera);
uint8_t *workload_scene(const workload_t *workload, uint32_t round, uint32_t camera);
/* Fills in the row's time and percentiles from `count` of the workload's times, and its baseline. */
bench_row_t workload_row(workload_t *workload, const char *name, uint32_t count, uint64_t wrong);

mfab_status_t scorer_observe(const scorer_t *scorer, const workload_t *workload, uint32_t round,
                             mfab_pbm_t *signals, uint64_t *records);
const float *scorer_expected(const scorer_t *scorer, uint32_t round, uint32_t camera, uint32_t tile);

mfab_status_t pipeline_cycle(bench_t *bench, workload_t *workload, bool overlapped);

#endif
