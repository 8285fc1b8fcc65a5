/* The input is a Y4M file. */
#include "launch/site/sources/y4m.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static mfab_status_t read_frames(input_t *input, const y4m_header_t *header, size_t bytes) {
  fuzz_require(header->width >= 1 && header->width <= SOURCE_MAX_SIDE);
  fuzz_require(header->height >= 1 && header->height <= SOURCE_MAX_SIDE);
  fuzz_require(header->depth >= 8 && header->depth <= 16);
  /* A huge frame would cost more than all else, and no input can fill it. */
  size_t pixels = (size_t)header->width * header->height;
  source_frame_t frame = {.luma = malloc(pixels < bytes ? pixels : bytes), .luma_pitch = header->width};
  fuzz_require(frame.luma);
  source_info_t info = {.width = header->width, .height = header->height, .format = header->format};
  frame.chroma_pitch = source_chroma_width(&info);
  for (int plane = 0; plane < 2 && pixels < bytes && frame.chroma_pitch > 0; plane++)
    fuzz_require(frame.chroma[plane] = malloc(frame.chroma_pitch * source_chroma_height(&info)));
  bool cut = false;
  mfab_status_t status = MFAB_OK;
  for (size_t frames = 1; (status = y4m_read_frame(input, header, &frame, &cut)) == MFAB_OK; frames++)
    fuzz_require(!cut && frames * (pixels + header->other_bytes) < bytes);
  free(frame.luma);
  free(frame.chroma[0]);
  free(frame.chroma[1]);
  return status;
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  static input_t input;
  y4m_header_t header;
  /* Within the input's buffer, a read past a line's end would not show. */
  (void)y4m_parse_header((const char *)data, bytes, &header);
  (void)y4m_is_frame_line((const char *)data, bytes);

  int file = memfd_create("clip", MFD_CLOEXEC);
  fuzz_require(file >= 0 && pwrite(file, data, bytes, 0) == (ssize_t)bytes);
  input_init(&input, NULL);
  input_attach(&input, file, bytes % 2 == 0);
  mfab_status_t status = y4m_read_header(&input, &header);
  if (status == MFAB_OK)
    status = read_frames(&input, &header, bytes);
  input_close(&input);
  return status;
}

void fuzz_start(void) {
  fuzz_seed_text("YUV4MPEG2 W2 H2 F25:1 Cmono\nFRAME\nabcdFRAME Ip\nefgh");
  fuzz_seed_text("YUV4MPEG2 W3 H1 F30000:1001 Ip A1:1 C420jpeg XYSCSS=420JPEG\nFRAME\nabcuuvv");
  fuzz_seed_text("YUV4MPEG2 W2 H1 C422p10\nFRAME\naabbuuvvFRA");
  fuzz_seed_text("YUV4MPEG2 W5 H1 C411 XCOLORRANGE=FULL\nFRAME\nabcdeuuvv");
  fuzz_seed_text("YUV4MPEG2 H1 W1 C444alpha\nFRAME\nyuva");
}
