/* Encodes frames into any kind of file that FFmpeg's libraries can write. Its calls may take long. */
#ifndef MAILFAB_OUTPUTS_MUXER_H
#define MAILFAB_OUTPUTS_MUXER_H

#include "launch/output.h"
#include "launch/site/outputs/video_format.h"

typedef struct muxer muxer_t;

/* A PNG or a JPEG: each frame is the whole of a document. */
bool muxer_writes_stills(const char *path);
/* A playlist with its segments, which libavformat opens by name. */
bool muxer_opens_own_files(const char *path);

/* Finds out whether this kind of file can be made, in memory. */
mfab_status_t muxer_try(const video_format_t *format);

/* `file` is open, unless the muxer opens its own, and outlives the muxer. Close the muxer after an error too;
 * that takes NULL. */
mfab_status_t muxer_open(const video_format_t *format, output_t *file, muxer_t **muxer);
void muxer_close(muxer_t *muxer);

mfab_status_t muxer_write(muxer_t *muxer, const uint8_t *frame);
/* Completes the file. */
mfab_status_t muxer_finish(muxer_t *muxer);

#endif
