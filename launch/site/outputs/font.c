#include "launch/site/outputs/font.h"

/* A shape has an octal digit for each row. */
static uint16_t shape_of(char character) {
  static const uint16_t digits[] = {075557, 026227, 071747, 071717, 055711,
                                    074717, 074757, 071122, 075757, 075717};
  static const uint16_t letters[] = {025755, 065656, 034443, 065556, 074647, 074644, 034553, 055755, 072227,
                                     011152, 055655, 044447, 057755, 065555, 025552, 065644, 025563, 065655,
                                     034216, 072222, 055557, 055552, 055775, 055255, 055222, 071247};
  if (character >= '0' && character <= '9')
    return digits[character - '0'];
  if (character >= 'A' && character <= 'Z')
    return letters[character - 'A'];
  if (character >= 'a' && character <= 'z')
    return letters[character - 'a'];
  switch (character) {
  case ' ':
    return 0;
  case '-':
    return 000700;
  case '_':
    return 000007;
  case '.':
    return 000002;
  default:
    return 061202;
  }
}

bool font_has_dot(char character, uint32_t column, uint32_t row) {
  return shape_of(character) >> ((FONT_ROWS - row) * FONT_COLUMNS - 1 - column) & 1;
}
