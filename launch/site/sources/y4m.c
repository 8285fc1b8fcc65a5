#include "y4m.h"

_Static_assert(2 * SOURCE_MAX_SIDE <= INPUT_BUFFER_BYTES, "a row of deep samples fits the input's buffer");

mfab_status_t y4m_read_header(input_t *input, y4m_header_t *header) {
  const char *line = NULL;
  size_t length = 0;
  mfab_status_t status = input_line(input, Y4M_MAX_LINE_BYTES, &line, &length);
  if (status < 0)
    return status;
  if (status != MFAB_OK)
    return mfab_fail(MFAB_ERR_ARGUMENT, "its Y4M header is %s",
                     status == MFAB_EMPTY ? "cut short" : "too long");
  switch (y4m_parse_header(line, length, header)) {
  case Y4M_VALID:
    return MFAB_OK;
  case Y4M_TOO_LARGE:
    return source_fail_too_large();
  case Y4M_BAD_SIZE:
    return mfab_fail(MFAB_ERR_ARGUMENT, "its Y4M header has no valid width and height");
  case Y4M_BAD_COLOUR:
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "its Y4M colour space is not mono, 411, 420, 422 or 444, of 8 to 16 bits");
  default:
    return mfab_fail(MFAB_ERR_ARGUMENT, "its Y4M header is malformed");
  }
}

static void narrow_row(uint8_t *restrict to, const uint8_t *restrict from, size_t samples, uint32_t shift) {
  for (size_t x = 0; x < samples; x++) {
    uint32_t sample = (from[2 * x] | (uint32_t)from[2 * x + 1] << 8) >> shift;
    to[x] = (uint8_t)(sample > UINT8_MAX ? UINT8_MAX : sample);
  }
}

static mfab_status_t read_plane(input_t *input, uint32_t depth, uint8_t *to, size_t pitch, size_t width,
                                size_t height) {
  if (depth == 8)
    return input_rows(input, to, pitch, width, height);
  mfab_status_t status = MFAB_OK;
  for (size_t y = 0; y < height && status == MFAB_OK; y++) {
    const char *row = NULL;
    status = input_peek(input, 2 * width, &row);
    if (status != MFAB_OK)
      break;
    narrow_row(to + y * pitch, (const uint8_t *)row, width, depth - 8);
    status = input_skip(input, 2 * width);
  }
  return status;
}

static void widen_411(const y4m_header_t *header, uint8_t *plane, size_t pitch) {
  for (uint8_t *row = plane; row < plane + header->height * pitch; row += pitch)
    for (size_t x = (header->width + 1) / 2; x-- > 0;)
      row[x] = row[x / 2];
}

static bool lies_as_stored(const y4m_header_t *header, const source_frame_t *frame) {
  size_t chroma_bytes = (size_t)header->chroma_width * header->chroma_height;
  return header->depth == 8 && !header->is_411 && header->other_bytes == 2 * chroma_bytes &&
         frame->luma_pitch == header->width && frame->chroma_pitch == header->chroma_width &&
         (uintptr_t)frame->chroma[0] - (uintptr_t)frame->luma == frame->luma_pitch * header->height &&
         (uintptr_t)frame->chroma[1] - (uintptr_t)frame->chroma[0] == chroma_bytes;
}

static mfab_status_t read_planes(input_t *input, const y4m_header_t *header, const source_frame_t *frame) {
  size_t frame_bytes = (size_t)header->width * header->height + header->other_bytes;
  if (lies_as_stored(header, frame))
    return input_rows(input, frame->luma, frame_bytes, frame_bytes, 1);
  uint64_t unread = header->other_bytes;
  mfab_status_t status =
      read_plane(input, header->depth, frame->luma, frame->luma_pitch, header->width, header->height);
  for (int plane = 0; plane < 2 && status == MFAB_OK && unread > 0 && frame->chroma[0]; plane++) {
    status = read_plane(input, header->depth, frame->chroma[plane], frame->chroma_pitch, header->chroma_width,
                        header->chroma_height);
    if (status == MFAB_OK && header->is_411)
      widen_411(header, frame->chroma[plane], frame->chroma_pitch);
    unread -= (uint64_t)header->chroma_width * header->chroma_height * (header->depth > 8 ? 2 : 1);
  }
  return status == MFAB_OK ? input_skip(input, unread) : status;
}

mfab_status_t y4m_read_frame(input_t *input, const y4m_header_t *header, const source_frame_t *frame,
                             bool *cut) {
  const char *line = NULL;
  size_t length = 0;
  mfab_status_t status = input_line(input, Y4M_MAX_LINE_BYTES, &line, &length);
  *cut = status == MFAB_EMPTY && input_buffered(input);
  if (status < 0 || status == MFAB_EMPTY)
    return status;
  if (status == MFAB_FULL || !y4m_is_frame_line(line, length))
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "a FRAME marker is missing: it is damaged, or its Y4M header is wrong");
  status = read_planes(input, header, frame);
  *cut = status == MFAB_EMPTY;
  return status;
}
