/* Stands for nvdec.c in a build that lacks CUDA or FFmpeg. Since nothing opens, no stream ever exists. */
#include "nvdec.h"

static mfab_status_t absent(void) {
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "this build has no %s", MAILFAB_HAS_FFMPEG ? "CUDA" : "FFmpeg");
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

mfab_status_t nvdec_open(mfab_device_t *device, bool leaves_room, nvdec_t **nvdec) {
  *nvdec = NULL;
  return absent();
}

void nvdec_close(nvdec_t *nvdec) {}

mfab_status_t nvdec_stream_open(nvdec_t *nvdec, nvdec_stream_t **stream) {
  return absent();
}

void nvdec_stream_close(nvdec_stream_t *stream) {}

mfab_status_t nvdec_make_device(nvdec_stream_t *stream, struct AVBufferRef **device) {
  return absent();
}

bool nvdec_claim(nvdec_stream_t *stream, size_t frame_bytes) {
  return false;
}

void nvdec_enter(nvdec_stream_t *stream) {}

void nvdec_leave(nvdec_stream_t *stream) {}

mfab_status_t nvdec_load_levels(nvdec_stream_t *stream, const uint8_t *levels, size_t bytes,
                                const uint8_t **loaded) {
  return absent();
}

mfab_status_t nvdec_convert(nvdec_stream_t *stream, const surface_t *surface, orientation_t orientation,
                            const source_frame_t *to) {
  return absent();
}

mfab_status_t nvdec_upload(nvdec_stream_t *stream, void *to, const void *from, size_t bytes) {
  return absent();
}

mfab_status_t nvdec_compare(nvdec_stream_t *stream, const void *a, const void *b, size_t bytes, bool *equal) {
  return absent();
}

mfab_status_t nvdec_record(nvdec_stream_t *stream, mfab_event_t event) {
  return absent();
}

/* NOLINTEND(misc-unused-parameters) */
