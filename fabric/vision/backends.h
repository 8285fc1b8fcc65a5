/* What the kernel and its CPU twin are given. */
#ifndef MFAB_VISION_BACKENDS_H
#define MFAB_VISION_BACKENDS_H

#include "pixels.h"

MFAB_BEGIN_DECLS

struct mfab_vision {
  mfab_device_t *device;
  int gpu;   /* its ordinal, or -1 on the CPU backend */
  bool avx2; /* which loops the CPU twin runs */
  layout_t layout;
  uint32_t camera_count;
  camera_t *cameras;
  camera_t *device_cameras;
  uint16_t *camera_numbers;      /* for each producer, 1 + its camera's index, or 0 */
  uint64_t crops;                /* of all cameras */
  uint32_t *corners;             /* pinned: x | y << 16 for each kept round and crop */
  uint64_t *kept_rounds;         /* for each camera and kept round, 1 + its number */
  volatile uint32_t *overflowed; /* pinned, so that a kernel can set it and the host need not wait */
};

/* NULL, with the error's text set, when the object has no such camera. */
const camera_t *mfab_vision_find_camera(const mfab_vision_t *vision, uint32_t producer);
mfab_status_t mfab_vision_check_frame(const mfab_frame_t *frame, const camera_t *camera);
mfab_status_t mfab_vision_check_cut(const mfab_vision_t *vision, const mfab_cut_t *cut);
cutting_t mfab_vision_plan_cut(const mfab_cut_t *cut);

bool mfab_vision_cpu_has_avx2(void);
/* Writes [3, count, full_width]. */
void mfab_vision_cpu_cut_rows(const cutting_t *cutting, uint32_t first, uint32_t count, uint8_t *rgb);

/* The frames and the mailbox have been checked. A refused record sets `*overflowed`. */
mfab_status_t mfab_vision_cpu_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint32_t round,
                                      mfab_pbm_t *signals);
mfab_status_t mfab_vision_cuda_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint32_t round,
                                       const mfab_pbm_view_t *signals, mfab_stream_t stream);

/* A kernel that loads at its first launch can wait for the whole GPU, so this loads it at set-up. */
mfab_status_t mfab_vision_cuda_load(const mfab_vision_t *vision);

MFAB_END_DECLS
#endif
