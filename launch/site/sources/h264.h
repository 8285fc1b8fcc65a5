/* What libavcodec does not tell of an H.264 stream, as a pure function over bytes. */
#ifndef MFAB_VIDEO_H264_H
#define MFAB_VIDEO_H264_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether an MP4 file's decoder record, or the start of a packet with start codes, declares pictures without
 * chroma. libavcodec calls those 4:2:0 and fills their chroma in, and NVDEC gives other pixels. */
bool h264_is_monochrome(const uint8_t *bytes, size_t count);
/* Whether the codec's extradata is such a record, whose packets have lengths in place of start codes. */
bool h264_is_record(const uint8_t *bytes, size_t count);

#endif
