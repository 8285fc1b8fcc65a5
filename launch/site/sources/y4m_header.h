/* The header lines of YUV4MPEG2, as pure functions over bytes. */
#ifndef MFAB_VIDEO_Y4M_HEADER_H
#define MFAB_VIDEO_Y4M_HEADER_H

#include <mailfab/vision.h>

#define Y4M_MAGIC "YUV4MPEG2"
enum { Y4M_MAGIC_BYTES = sizeof Y4M_MAGIC - 1, Y4M_MAX_LINE_BYTES = 4096 };

typedef struct y4m_header {
  uint32_t width;
  uint32_t height;
  uint32_t rate_numerator;
  uint32_t rate_denominator;
  uint32_t depth; /* bits a sample; above 8, a sample is two bytes, low one first */
  mfab_pixel_format_t format;
  bool full_range;
  bool is_411;           /* its chroma is read as I422, with each sample twice */
  uint32_t chroma_width; /* as stored */
  uint32_t chroma_height;
  uint64_t other_bytes; /* what follows a frame's luma: chroma and alpha */
} y4m_header_t;

typedef enum y4m_verdict {
  Y4M_VALID,
  Y4M_NO_MAGIC,
  Y4M_BAD_SIZE,
  Y4M_TOO_LARGE,
  Y4M_BAD_COLOUR,
} y4m_verdict_t;

/* `line` has no newline, and needs no terminator. `*header` is set only for a valid line. */
y4m_verdict_t y4m_parse_header(const char *line, size_t length, y4m_header_t *header);
bool y4m_is_frame_line(const char *line, size_t length);

#endif
