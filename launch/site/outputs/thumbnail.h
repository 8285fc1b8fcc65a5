/* Small JPEGs of frames, made as cheaply as can be, since the rounds wait for them. */
#ifndef MAILFAB_OUTPUTS_THUMBNAIL_H
#define MAILFAB_OUTPUTS_THUMBNAIL_H

#include "launch/site/outputs/images.h"

enum { THUMBNAIL_MOST_SIDE = 960 };

typedef struct thumbnailer thumbnailer_t;

/* Needs a JPEG encoder. Close it after an error too; that takes NULL. */
mfab_status_t thumbnailer_open(const snapshot_t *site, mfab_device_t *device, thumbnailer_t **thumbnailer);
void thumbnailer_close(thumbnailer_t *thumbnailer);
/* Takes a complete frame of one of this rank's sources. The image lasts until the next call. */
mfab_status_t thumbnailer_take(thumbnailer_t *thumbnailer, uint32_t source, const mfab_frame_t *frame,
                               uint32_t side, image_t *image);

#endif
