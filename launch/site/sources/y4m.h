/* Reads a YUV4MPEG2 stream. */
#ifndef MFAB_VIDEO_Y4M_H
#define MFAB_VIDEO_Y4M_H

#include "input.h"
#include "y4m_header.h"

mfab_status_t y4m_read_header(input_t *input, y4m_header_t *header);

/* MFAB_EMPTY at the end; `*cut` says whether that came within a frame. */
mfab_status_t y4m_read_frame(input_t *input, const y4m_header_t *header, const source_frame_t *frame,
                             bool *cut);

#endif
