/* What the kernels and their CPU twins are given. */
#ifndef MFAB_VISION_BACKENDS_H
#define MFAB_VISION_BACKENDS_H

#include "pixels.h"

MFAB_BEGIN_DECLS

/* It holds at least one row of any cut. */
enum { CUT_SCRATCH_BYTES = 3 * MFAB_VISION_MAX_SIDE };

/* How a frame reaches the GPU's fused kernel: as it is, or as the levels of its cells. */
typedef enum route { ROUTE_DIRECT, ROUTE_SUMMED_BY_GPU, ROUTE_SUMMED_BY_HOST } route_t;

struct mfab_vision {
  mfab_device_t *device;
  int gpu;   /* its ordinal, or -1 on the CPU backend */
  bool avx2; /* which loops the CPU twin runs */
  layout_t layout;
  uint32_t camera_count;
  camera_t *cameras;
  uint16_t *camera_numbers; /* for each producer, 1 + its camera's index, or 0 */
  uint64_t *mask_checksums; /* for each camera; 0 without a mask */
  overview_t *overviews;
  picture_t *pictures;           /* of the round that is being observed */
  volatile uint32_t *overflowed; /* pinned, so that a kernel can set it and the host need not wait */

  uint64_t crops;        /* of all cameras; 0 on a grid */
  uint32_t *corners;     /* pinned: x | y << 16 for each kept round and crop */
  uint64_t *kept_rounds; /* for each camera and kept round, 1 + its number */

  /* For a GPU only. */
  camera_t *device_cameras;
  route_t *routes;
  uint16_t *levels;       /* for each camera, those of its cells and then their tints */
  struct report *reports; /* for each patch, from the scoring kernel to the one that concludes */
  void *scratch;          /* in ordinary host memory, which an upload has read by the time that it returns */
};

static inline size_t cells_of(const camera_t *camera) {
  return (size_t)camera->cell_pitch * ((camera->height + MFAB_VISION_CELL - 1) / MFAB_VISION_CELL);
}

static inline uint32_t *corners_of_round(const mfab_vision_t *vision, uint64_t round) {
  return vision->corners + round % MFAB_VISION_KEPT_ROUNDS * vision->crops;
}

/* NULL, with the error's text set, when the object has no such camera. */
const camera_t *mfab_vision_find_camera(const mfab_vision_t *vision, uint32_t producer);
size_t mfab_vision_state_bytes(const mfab_vision_t *vision, const camera_t *camera);
mfab_status_t mfab_vision_check_frame(const mfab_frame_t *frame, const camera_t *camera);
/* Of a checked frame. */
picture_t mfab_vision_picture(const mfab_frame_t *frame, const camera_t *camera);
mfab_status_t mfab_vision_check_cut(const mfab_vision_t *vision, const mfab_cut_t *cut, bool scaled);
cutting_t mfab_vision_plan_cut(const mfab_cut_t *cut, bool scaled);

bool mfab_vision_cpu_has_avx2(void);
/* Writes the levels of a camera's cells, and after them the tints of a picture that has colour. */
void mfab_vision_cpu_read_levels(uint16_t *levels, picture_t picture, const camera_t *camera);
/* Writes [3, count, full_width]. */
void mfab_vision_cpu_cut_rows(const cutting_t *cutting, uint32_t first, uint32_t count, uint8_t *rgb);

/* The pictures, the mailbox and the cuts have been checked. A refused record sets `*overflowed`. */
mfab_status_t mfab_vision_cpu_observe(const mfab_vision_t *vision, uint32_t round, mfab_pbm_t *signals);
mfab_status_t mfab_vision_cuda_observe(mfab_vision_t *vision, uint32_t round, const mfab_pbm_view_t *signals,
                                       mfab_stream_t stream);
mfab_status_t mfab_vision_cuda_cut(const mfab_vision_t *vision, const mfab_cut_t *cuts, uint32_t count,
                                   bool scaled, mfab_stream_t stream);

/* A kernel that loads at its first launch can wait for the whole GPU, so this loads them at set-up. */
mfab_status_t mfab_vision_cuda_load(const mfab_vision_t *vision);

MFAB_END_DECLS
#endif
