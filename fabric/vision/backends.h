/* What the kernel and its CPU twin are given. */
#ifndef MFAB_VISION_BACKENDS_H
#define MFAB_VISION_BACKENDS_H

#include "layout.h"

MFAB_BEGIN_DECLS

struct mfab_vision {
  mfab_device_t *device;
  int gpu;   /* its ordinal, or -1 on the CPU backend */
  bool avx2; /* which loops the CPU twin runs */
  layout_t layout;
  uint32_t camera_count;
  camera_t *cameras;
  camera_t *device_cameras;
  volatile uint32_t *overflowed; /* pinned, so that a kernel can set it and the host need not wait */
};

bool mfab_vision_cpu_has_avx2(void);

/* The frames and the mailbox have been checked. A refused record sets `*overflowed`. */
mfab_status_t mfab_vision_cpu_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint32_t round,
                                      mfab_pbm_t *signals);
mfab_status_t mfab_vision_cuda_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint32_t round,
                                       const mfab_pbm_view_t *signals, mfab_stream_t stream);

/* A kernel that loads at its first launch can wait for the whole GPU, so this loads it at set-up. */
mfab_status_t mfab_vision_cuda_load(const mfab_vision_t *vision);

MFAB_END_DECLS
#endif
