/* The GPU's side of decoding. A rank's sources share one nvdec_t, and each has a stream on it, which orders
 * NVDEC's output, its conversion and the test for a frozen picture. */
#ifndef MFAB_VIDEO_NVDEC_H
#define MFAB_VIDEO_NVDEC_H

#include "surface.h"

typedef struct nvdec nvdec_t;
typedef struct nvdec_stream nvdec_stream_t;

/* MFAB_ERR_UNAVAILABLE gives the reason why no source can be decoded on this device. With `leaves_room`,
 * decoders take at most half of the GPU memory that is free now. */
mfab_status_t nvdec_open(mfab_device_t *device, bool leaves_room, nvdec_t **nvdec);
void nvdec_close(nvdec_t *nvdec);

/* Takes nothing from the GPU until it is used, by one thread at a time. Both closes take NULL. */
mfab_status_t nvdec_stream_open(nvdec_t *nvdec, nvdec_stream_t **stream);
void nvdec_stream_close(nvdec_stream_t *stream);

/* libavutil's device for a decoder, on the GPU's primary context. */
struct AVBufferRef;
mfab_status_t nvdec_make_device(nvdec_stream_t *stream, struct AVBufferRef **device);

#define NVDEC_NO_ROOM "the decoders would take over half of the GPU's free memory"
/* Sets memory aside for a decoder with frames of this size, in place of the stream's last claim. False if
 * there is no room. Decoders start together, so the GPU's free memory alone would admit too many. */
bool nvdec_claim(nvdec_stream_t *stream, size_t frame_bytes);

/* Brackets calls on a decoder. A few threads keep NVDEC full, and more only contend within the driver. */
void nvdec_enter(nvdec_stream_t *stream);
void nvdec_leave(nvdec_stream_t *stream);

/* Gives the copy of a table of levels on the GPU, which lasts until the next call. */
mfab_status_t nvdec_load_levels(nvdec_stream_t *stream, const uint8_t *levels, size_t bytes,
                                const uint8_t **loaded);
mfab_status_t nvdec_convert(nvdec_stream_t *stream, const surface_t *surface, orientation_t orientation,
                            const source_frame_t *to);
/* `from` is ordinary host memory, and has been read when this returns. */
mfab_status_t nvdec_upload(nvdec_stream_t *stream, void *to, const void *from, size_t bytes);
/* Waits for the stream. Addresses and `bytes` are multiples of 16. */
mfab_status_t nvdec_compare(nvdec_stream_t *stream, const void *a, const void *b, size_t bytes, bool *equal);
mfab_status_t nvdec_record(nvdec_stream_t *stream, mfab_event_t event);

#endif
