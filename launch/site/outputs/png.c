/* A paletted PNG, whose one deflate block is stored. */
#include "launch/site/outputs/images.h"

#include <stdlib.h>
#include <string.h>

enum { FRAMING_BYTES = 128, PALETTED = 3, ADLER_MODULUS = 65521 };

static void put_bytes(image_t *png, const void *data, size_t bytes) {
  memcpy(png->data + png->bytes, data, bytes);
  png->bytes += bytes;
}

static size_t begin_chunk(image_t *png, const char *type, uint32_t bytes) {
  image_put(png, bytes, 4);
  put_bytes(png, type, 4);
  return png->bytes - 4;
}

static void end_chunk(image_t *png, size_t start) {
  uint32_t crc = UINT32_MAX;
  for (size_t i = start; i < png->bytes; i++) {
    crc ^= png->data[i];
    for (int bit = 0; bit < 8; bit++)
      crc = crc >> 1 ^ (crc & 1 ? 0xedb88320U : 0);
  }
  image_put(png, ~crc, 4);
}

static void put_chunk(image_t *png, const char *type, const void *data, uint32_t bytes) {
  size_t start = begin_chunk(png, type, bytes);
  put_bytes(png, data, bytes);
  end_chunk(png, start);
}

static void put_rows(image_t *png, const uint8_t *indices, uint32_t width, uint32_t height) {
  uint16_t bytes = (uint16_t)((width + 1) * height);
  size_t start = begin_chunk(png, "IDAT", bytes + 11U);
  image_put(png, 0x780101, 3); /* zlib's header, and that of a last, stored block */
  image_put(png, __builtin_bswap16(bytes), 2);
  image_put(png, ~(uint32_t)__builtin_bswap16(bytes), 2);
  for (uint32_t y = 0; y < height; y++) {
    image_put(png, 0, 1); /* no filter */
    put_bytes(png, indices + (size_t)y * width, width);
  }
  uint32_t low = 1;
  uint32_t high = 0;
  for (size_t i = png->bytes - bytes; i < png->bytes; i++) {
    low = (low + png->data[i]) % ADLER_MODULUS;
    high = (high + low) % ADLER_MODULUS;
  }
  image_put(png, high << 16 | low, 4);
  end_chunk(png, start);
}

image_t png_encode(const uint8_t *indices, uint32_t width, uint32_t height, const palette_t *palette) {
  image_t png = {malloc(FRAMING_BYTES + 4 * (size_t)palette->count + (size_t)(width + 1) * height), 0};
  if (!png.data)
    return png;
  put_bytes(&png, "\x89PNG\r\n\x1a\n", 8);
  size_t start = begin_chunk(&png, "IHDR", 13);
  image_put(&png, width, 4);
  image_put(&png, height, 4);
  put_bytes(&png, (const uint8_t[]){8, PALETTED, 0, 0, 0}, 5);
  end_chunk(&png, start);
  put_chunk(&png, "PLTE", palette->colours, 3 * palette->count);
  put_chunk(&png, "tRNS", palette->opacities, palette->count);
  put_rows(&png, indices, width, height);
  put_chunk(&png, "IEND", "", 0);
  return png;
}
