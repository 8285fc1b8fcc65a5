/* Turns packets into pictures with libavcodec, on NVDEC or on the CPU, from the first keyframe on. If NVDEC
 * declines or fails, the CPU decodes again from the last keyframe, so that no frame is lost or repeated. */
#ifndef MFAB_VIDEO_DECODER_H
#define MFAB_VIDEO_DECODER_H

#include "damage.h"
#include "source.h"

#include <libavcodec/avcodec.h>

typedef struct decoder decoder_t;

/* `parameters` and `damage` must outlive the decoder. Close it after an error too; that takes NULL. */
mfab_status_t decoder_open(const AVCodecParameters *parameters, const source_options_t *options,
                           damage_t *damage, decoder_t **decoder);
void decoder_close(decoder_t *decoder);

/* Takes the packet over. NULL says that no more will come. */
mfab_status_t decoder_add(decoder_t *decoder, AVPacket *packet);
/* MFAB_QUEUED when it needs a packet, and MFAB_EMPTY at the end. */
mfab_status_t decoder_next(decoder_t *decoder, AVFrame *frame);

/* Whether the stream's headers have told its size, while its first keyframe has not come. */
bool decoder_foresees(const decoder_t *decoder, int *width, int *height);
/* The format in which the CPU would have given one of NVDEC's frames. */
enum AVPixelFormat decoder_planar_format(const decoder_t *decoder, const AVFrame *frame);

/* NULL while it is on the GPU. */
const char *decoder_cpu_reason(const decoder_t *decoder);
/* The first fault since the first keyframe or, until that comes, the first of all. May be empty. */
const char *decoder_complaint(const decoder_t *decoder);

#endif
