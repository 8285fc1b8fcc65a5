/* The plug-in interface of `mailfab run --analyser FILE.so`. The file defines `mfab_analyser`. */
#ifndef MAILFAB_ANALYSER_H
#define MAILFAB_ANALYSER_H

#include <mailfab/ftm.h>
#include <mailfab/vision.h>

MFAB_BEGIN_DECLS

/* A chosen tile, as its worker gets it. */
typedef struct mfab_tile {
  /* uint8 [channels, height, width] in device memory, with dense rows: red, green and blue, or the one
   * channel of a grey source. */
  mfab_tensor_t pixels;
  uint64_t frame;
  uint32_t source;
  mfab_rect_t rect; /* within the frame */
  uint32_t reserved[7];
} mfab_tile_t;

/* Each rank opens one, and calls it from one thread, with its GPU current. Report errors by mfab_fail. */
typedef struct mfab_analyser {
  size_t size;
  mfab_status_t (*open)(mfab_device_t *device, void **state); /* may be NULL, as may `close` */
  /* Sets each tile's insight, from 0 to 1, by the end of the work that it leaves on `stream`. Both arrays
   * are in pinned memory, so a kernel may use them. The insights start as MFAB_NO_INSIGHT. */
  mfab_status_t (*analyse)(void *state, const mfab_tile_t *tiles, uint32_t count, float *insights,
                           mfab_stream_t stream);
  void (*close)(void *state);
  const char *attention; /* NULL, or its kind of attention, such as "flash", for the telemetry */
} mfab_analyser_t;

/* The one symbol that a plug-in defines. */
MFAB_API extern const mfab_analyser_t mfab_analyser;

MFAB_END_DECLS
#endif
