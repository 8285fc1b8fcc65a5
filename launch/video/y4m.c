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
    return mfab_fail(MFAB_ERR_LIMIT, "its frames are above the limit of %d pixels a side", SOURCE_MAX_SIDE);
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

static mfab_status_t read_deep_luma(input_t *input, const y4m_header_t *header, const source_frame_t *frame) {
  size_t row_bytes = 2 * (size_t)header->width;
  mfab_status_t status = MFAB_OK;
  for (size_t y = 0; y < header->height && status == MFAB_OK; y++) {
    const char *row = NULL;
    status = input_peek(input, row_bytes, &row);
    if (status != MFAB_OK)
      break;
    narrow_row(frame->luma + y * frame->luma_pitch, (const uint8_t *)row, header->width, header->depth - 8);
    status = input_skip(input, row_bytes);
  }
  return status;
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
  status = header->depth > 8
               ? read_deep_luma(input, header, frame)
               : input_rows(input, frame->luma, frame->luma_pitch, header->width, header->height);
  if (status == MFAB_OK)
    status = input_skip(input, header->other_bytes);
  *cut = status == MFAB_EMPTY;
  return status;
}
