/* Packs pieces into a batch of pictures, with the samples that a model takes. Samples come from a table, so
 * every backend gives the same bits. */
#ifndef MAILFAB_DETECT_PACK_H
#define MAILFAB_DETECT_PACK_H

#include <mailfab/detector.h>

MFAB_BEGIN_DECLS

enum { PACK_MOST_PIECES = 256 }; /* in one picture */

/* A piece in its place. Those of one picture do not overlap. */
typedef struct __attribute__((aligned(16))) placement {
  const uint8_t *rgb; /* in device memory: dense [3, height, width] */
  uint16_t x;
  uint16_t y;
  uint16_t width;
  uint16_t height;
} placement_t;

typedef struct pack_format {
  uint32_t width;
  uint32_t height;
  uint32_t sample_bytes;
  bool bgr;
  bool channels_last;
  uint8_t padding;
  uint32_t samples[3][256]; /* the bits of each byte's sample, in each of the model's channels */
} pack_format_t;

typedef struct pack_job {
  const placement_t *placements; /* pinned, as `starts` is */
  const uint32_t *starts;        /* picture i has the placements from starts[i] up to starts[i + 1] */
  uint32_t pictures;
  void *batch; /* in device or pinned memory */
} pack_job_t;

void pack_format_of(const mfab_model_t *model, pack_format_t *format);

static inline size_t pack_picture_bytes(const pack_format_t *format) {
  return (size_t)3 * format->width * format->height * format->sample_bytes;
}

/* One launch, in stream order, with the device's GPU current. */
mfab_status_t pack_pictures(mfab_backend_t backend, const pack_format_t *format, const pack_job_t *job,
                            mfab_stream_t stream);
mfab_status_t pack_pictures_cuda(const pack_format_t *format, const pack_job_t *job, mfab_stream_t stream);
/* A kernel that loads at its first launch can wait for the whole GPU. */
mfab_status_t pack_load_cuda(void);

MFAB_END_DECLS
#endif
