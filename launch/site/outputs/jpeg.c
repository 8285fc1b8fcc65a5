/* Baseline JPEG in 4:4:4. A first pass counts the symbols, so that the codes suit the picture. */
#include "launch/site/outputs/images.h"

#include <math.h>
#include <stdlib.h>

enum { SIDE = 8, BLOCK = SIDE * SIDE, COMPONENTS = 3, SYMBOLS = 256, LONGEST_CODE = 16, HEADER_BYTES = 1024 };
enum { END_OF_BLOCK = 0x00, SIXTEEN_ZEROS = 0xf0 };

typedef struct table {
  uint32_t counts[SYMBOLS];
  uint8_t lengths[SYMBOLS];
  uint16_t codes[SYMBOLS];
} table_t;

typedef struct coder {
  uint8_t zigzag[BLOCK];
  float cosines[SIDE][SIDE];
  table_t tables[2]; /* for DC and for AC */
  image_t file;      /* without data in the first pass */
  uint64_t bits;
  int bit_count;
} coder_t;

static uint32_t step_of(int component, int at) {
  uint32_t frequency = (uint32_t)(at / SIDE + at % SIDE);
  return component == 0 ? 6 + 3 * frequency : 8 + 8 * frequency;
}

static void prepare(coder_t *coder) {
  for (int diagonal = 0, count = 0; diagonal < 2 * SIDE - 1; diagonal++)
    for (int i = 0; i <= diagonal; i++) {
      int row = diagonal % 2 ? i : diagonal - i;
      if (row < SIDE && diagonal - row < SIDE)
        coder->zigzag[count++] = (uint8_t)(row * SIDE + diagonal - row);
    }
  for (int wave = 0; wave < SIDE; wave++)
    for (int x = 0; x < SIDE; x++)
      coder->cosines[wave][x] = (float)(cos((2 * x + 1) * wave * M_PI / 16) * (wave ? 0.5 : sqrt(0.125)));
}

/* Centred on 0. Blocks at the edges repeat the last row and column. */
static float sample(const picture_t *picture, uint32_t x, uint32_t y, int component) {
  static const float weights[COMPONENTS][4] = {
      {0.299F, 0.587F, 0.114F, -128}, {-0.168736F, -0.331264F, 0.5F, 0}, {0.5F, -0.418688F, -0.081312F, 0}};
  pixel_t pixel = picture->pixels[(size_t)(y < picture->height ? y : picture->height - 1) * picture->stride +
                                  (x < picture->width ? x : picture->width - 1)];
  const float *weight = weights[component];
  return weight[0] * (float)pixel.red + weight[1] * (float)pixel.green + weight[2] * (float)pixel.blue +
         weight[3];
}

static void transform(const coder_t *coder, const picture_t *picture, uint32_t left, uint32_t top,
                      int component, int16_t *levels) {
  float across[SIDE][SIDE] = {{0}};
  for (uint32_t at = 0; at < BLOCK; at++) {
    float value = sample(picture, left + at % SIDE, top + at / SIDE, component);
    for (int wave = 0; wave < SIDE; wave++)
      across[at / SIDE][wave] += value * coder->cosines[wave][at % SIDE];
  }
  for (int i = 0; i < BLOCK; i++) {
    int at = coder->zigzag[i];
    float sum = 0;
    for (int y = 0; y < SIDE; y++)
      sum += across[y][at % SIDE] * coder->cosines[at / SIDE][y];
    levels[i] = (int16_t)lroundf(sum / (float)step_of(component, at));
  }
}

static void put_bits(coder_t *coder, uint32_t value, int count) {
  coder->bits = coder->bits << count | (value & ((1U << count) - 1));
  for (coder->bit_count += count; coder->bit_count >= 8; coder->bit_count -= 8) {
    uint8_t byte = (uint8_t)(coder->bits >> (coder->bit_count - 8));
    image_put(&coder->file, byte == 0xff ? 0xff00 : byte, byte == 0xff ? 2 : 1); /* or it would be a marker */
  }
}

/* The symbol's low half becomes the size of `level`, which follows it. */
static void put_symbol(coder_t *coder, table_t *table, int symbol, int level) {
  int size = level ? 32 - __builtin_clz((unsigned)abs(level)) : 0;
  symbol |= size;
  if (!coder->file.data) {
    table->counts[symbol]++;
    return;
  }
  put_bits(coder, table->codes[symbol], table->lengths[symbol]);
  put_bits(coder, (uint32_t)(level < 0 ? level - 1 : level), size);
}

static void put_blocks(coder_t *coder, const int16_t *levels, size_t blocks) {
  for (size_t block = 0; block < blocks; block++, levels += BLOCK) {
    put_symbol(coder, &coder->tables[0], 0,
               levels[0] - (block < COMPONENTS ? 0 : levels[-COMPONENTS * BLOCK]));
    int zeros = 0;
    for (int i = 1; i < BLOCK; i++) {
      for (; levels[i] != 0 && zeros >= 16; zeros -= 16)
        put_symbol(coder, &coder->tables[1], SIXTEEN_ZEROS, 0);
      if (levels[i] != 0)
        put_symbol(coder, &coder->tables[1], zeros << 4, levels[i]);
      zeros = levels[i] != 0 ? 0 : zeros + 1;
    }
    if (zeros > 0)
      put_symbol(coder, &coder->tables[1], END_OF_BLOCK, 0);
  }
}

/* Shannon's lengths. The bonus keeps them within LONGEST_CODE, and leaves the code of all ones unused. */
static void put_table(image_t *file, table_t *table, uint32_t kind) {
  uint64_t total = 0;
  uint32_t used = 0;
  uint32_t of_length[LONGEST_CODE + 1] = {0};
  for (int symbol = 0; symbol < SYMBOLS; symbol++) {
    total += table->counts[symbol];
    used += table->counts[symbol] > 0;
  }
  uint64_t bonus = (total >> (LONGEST_CODE - 1)) + 1;
  for (int symbol = 0; symbol < SYMBOLS; symbol++) {
    while (table->counts[symbol] > 0 &&
           (table->counts[symbol] + bonus) << table->lengths[symbol] <= total + used * bonus)
      table->lengths[symbol]++;
    of_length[table->lengths[symbol]]++;
  }
  image_put(file, 0xffc4U << 16 | (3 + LONGEST_CODE + used), 4);
  image_put(file, kind << 4, 1);
  for (int length = 1; length <= LONGEST_CODE; length++)
    image_put(file, of_length[length], 1);
  for (uint32_t length = 1, code = 0; length <= LONGEST_CODE; length++, code *= 2)
    for (uint32_t symbol = 0; symbol < SYMBOLS; symbol++)
      if (table->lengths[symbol] == length) {
        table->codes[symbol] = (uint16_t)code++;
        image_put(file, symbol, 1);
      }
}

static void put_headers(coder_t *coder, const picture_t *picture) {
  image_t *file = &coder->file;
  image_put(file, 0xffd8, 2);
  for (int component = 0; component < 2; component++) {
    image_put(file, 0xffdbU << 16 | (3 + BLOCK), 4);
    image_put(file, (uint32_t)component, 1);
    for (int i = 0; i < BLOCK; i++)
      image_put(file, step_of(component, coder->zigzag[i]), 1);
  }
  image_put(file, 0xffc0U << 16 | (8 + 3 * COMPONENTS), 4);
  image_put(file, 8, 1); /* bits a sample */
  image_put(file, picture->height << 16 | picture->width, 4);
  image_put(file, COMPONENTS, 1);
  for (uint32_t component = 0; component < COMPONENTS; component++)
    image_put(file, (component + 1) << 16 | 0x11 << 8 | (component > 0), 3); /* id, sampling and steps */
  put_table(file, &coder->tables[0], 0);
  put_table(file, &coder->tables[1], 1);
  image_put(file, 0xffdaU << 16 | (6 + 2 * COMPONENTS), 4);
  image_put(file, COMPONENTS, 1);
  for (uint32_t component = 0; component < COMPONENTS; component++)
    image_put(file, (component + 1) << 8, 2);
  image_put(file, (BLOCK - 1) << 8, 3); /* all coefficients, at full precision */
}

image_t jpeg_encode(const picture_t *picture) {
  coder_t coder = {0};
  uint32_t columns = (picture->width + SIDE - 1) / SIDE;
  size_t blocks = (size_t)columns * ((picture->height + SIDE - 1) / SIDE) * COMPONENTS;
  int16_t *levels = calloc(blocks * BLOCK, sizeof *levels);
  if (!levels)
    return coder.file;
  prepare(&coder);
  for (uint32_t block = 0; block < blocks; block++)
    transform(&coder, picture, block / COMPONENTS % columns * SIDE, block / COMPONENTS / columns * SIDE,
              (int)(block % COMPONENTS), levels + (size_t)block * BLOCK);
  put_blocks(&coder, levels, blocks);
  /* A level takes under 4 bytes, and each of them may be stuffed. */
  if ((coder.file.data = malloc(HEADER_BYTES + blocks * BLOCK * 8))) {
    put_headers(&coder, picture);
    put_blocks(&coder, levels, blocks);
    put_bits(&coder, 0x7f, 7);
    image_put(&coder.file, 0xffd9, 2);
  }
  free(levels);
  return coder.file;
}
