#include "y4m_header.h"

#include "source.h"

#include <string.h>

typedef struct text {
  const char *bytes;
  size_t length;
} text_t;

typedef struct colour_space {
  const char *name;
  uint32_t other_planes;
  uint32_t step_x; /* luma samples for each of theirs */
  uint32_t step_y;
  mfab_pixel_format_t format;
} colour_space_t;

/* The first is the default. A name stands before any that is a prefix of it. */
static const colour_space_t colour_spaces[] = {
    {"420jpeg", 2, 2, 2, MFAB_PIXELS_I420},  {"420mpeg2", 2, 2, 2, MFAB_PIXELS_I420},
    {"420paldv", 2, 2, 2, MFAB_PIXELS_I420}, {"420", 2, 2, 2, MFAB_PIXELS_I420},
    {"422", 2, 2, 1, MFAB_PIXELS_I422},      {"444alpha", 3, 1, 1, MFAB_PIXELS_I444},
    {"444", 2, 1, 1, MFAB_PIXELS_I444},      {"411", 2, 4, 1, MFAB_PIXELS_I422},
    {"mono", 0, 1, 1, MFAB_PIXELS_GREY},
};

static bool take_prefix(text_t *text, const char *prefix) {
  size_t length = strlen(prefix);
  if (text->length < length || memcmp(text->bytes, prefix, length) != 0)
    return false;
  text->bytes += length;
  text->length -= length;
  return true;
}

/* Saturates, so that a huge size is still told from a malformed one. */
static bool take_number(text_t *text, uint32_t *number) {
  size_t before = text->length;
  uint64_t value = 0;
  for (; text->length && *text->bytes >= '0' && *text->bytes <= '9'; text->bytes++, text->length--) {
    value = value * 10 + (uint64_t)(*text->bytes - '0');
    value = value > UINT32_MAX ? UINT32_MAX : value;
  }
  *number = (uint32_t)value;
  return text->length < before;
}

static text_t take_field(text_t *text) {
  const char *space = memchr(text->bytes, ' ', text->length);
  text_t field = {text->bytes, space ? (size_t)(space - text->bytes) : text->length};
  size_t used = field.length + (space ? 1 : 0);
  text->bytes += used;
  text->length -= used;
  return field;
}

static uint32_t parse_side(text_t field) {
  uint32_t side = 0;
  return take_number(&field, &side) && !field.length ? side : 0;
}

/* The pictures do not depend on the rate, so a malformed one is only unknown. */
static void parse_rate(text_t field, y4m_header_t *header) {
  uint32_t numerator = 0;
  uint32_t denominator = 0;
  bool known = take_number(&field, &numerator) && take_prefix(&field, ":") &&
               take_number(&field, &denominator) && !field.length && numerator && denominator;
  header->rate_numerator = known ? numerator : 0;
  header->rate_denominator = known ? denominator : 0;
}

static const colour_space_t *parse_colour(text_t field, uint32_t *depth) {
  for (size_t i = 0; i < sizeof colour_spaces / sizeof *colour_spaces; i++) {
    if (!take_prefix(&field, colour_spaces[i].name))
      continue;
    if (!field.length)
      return &colour_spaces[i];
    (void)take_prefix(&field, "p");
    bool valid = take_number(&field, depth) && !field.length && *depth >= 8 && *depth <= 16;
    return valid ? &colour_spaces[i] : NULL;
  }
  return NULL;
}

static bool take_keyword(text_t *text, const char *keyword) {
  return take_prefix(text, keyword) && (!text->length || *text->bytes == ' ');
}

y4m_verdict_t y4m_parse_header(const char *line, size_t length, y4m_header_t *header) {
  text_t rest = {line, length};
  if (!take_keyword(&rest, Y4M_MAGIC))
    return Y4M_NO_MAGIC;
  y4m_header_t parsed = {.depth = 8};
  text_t colour_field = {colour_spaces[0].name, strlen(colour_spaces[0].name)};
  while (rest.length) {
    text_t field = take_field(&rest);
    if (take_prefix(&field, "W"))
      parsed.width = parse_side(field);
    else if (take_prefix(&field, "H"))
      parsed.height = parse_side(field);
    else if (take_prefix(&field, "F"))
      parse_rate(field, &parsed);
    else if (take_prefix(&field, "C"))
      colour_field = field;
    else if (take_prefix(&field, "XCOLORRANGE="))
      parsed.full_range = take_keyword(&field, "FULL");
  }
  if (!parsed.width || !parsed.height)
    return Y4M_BAD_SIZE;
  if (parsed.width > SOURCE_MAX_SIDE || parsed.height > SOURCE_MAX_SIDE)
    return Y4M_TOO_LARGE;
  const colour_space_t *colour = parse_colour(colour_field, &parsed.depth);
  if (!colour)
    return Y4M_BAD_COLOUR;
  parsed.format = colour->format;
  parsed.is_411 = colour->step_x == 4;
  parsed.chroma_width = (parsed.width + colour->step_x - 1) / colour->step_x;
  parsed.chroma_height = (parsed.height + colour->step_y - 1) / colour->step_y;
  parsed.other_bytes = (uint64_t)parsed.chroma_width * parsed.chroma_height * colour->other_planes *
                       (parsed.depth > 8 ? 2 : 1);
  *header = parsed;
  return Y4M_VALID;
}

bool y4m_is_frame_line(const char *line, size_t length) {
  text_t text = {line, length};
  return take_keyword(&text, "FRAME");
}
