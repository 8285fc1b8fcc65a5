/* The overlay's letters, three dots wide and five high. */
#ifndef MAILFAB_OUTPUTS_FONT_H
#define MAILFAB_OUTPUTS_FONT_H

#include <stdbool.h>
#include <stdint.h>

enum { FONT_COLUMNS = 3, FONT_ROWS = 5 };

/* A small letter is drawn as its capital, and a character that the font lacks as a question mark. */
bool font_has_dot(char character, uint32_t column, uint32_t row);

#endif
