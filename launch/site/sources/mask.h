/* A mask is the first frame of any source, whose dark parts are excluded. What is transparent is kept. */
#ifndef MFAB_VIDEO_MASK_H
#define MFAB_VIDEO_MASK_H

#include "source.h"

/* Stretches the picture to `width` x `height` bytes, 0 where it is excluded. The caller frees `*mask`. */
mfab_status_t mask_load(const char *path, uint32_t width, uint32_t height, double timeout_s, uint8_t **mask);

#endif
