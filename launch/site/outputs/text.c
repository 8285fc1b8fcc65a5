#include "launch/site/outputs/text.h"

#include <stdlib.h>
#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"

/* The length of the well-formed UTF-8 sequence at `at`, or 0. */
static size_t sequence_length(const unsigned char *at) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  size_t length = *at < 0x80 ? 1 : *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : *at < 0xf8 ? 4 : 0;
  uint32_t code = *at & 0xffU >> (length + 1);
  for (size_t i = 1; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (at[i] & 0x3fU);
  }
  return code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

char *text_as_utf8(const char *text) {
  char *copy = malloc(strlen(text) * strlen(REPLACEMENT) + 1);
  if (!copy)
    return NULL;
  char *end = copy;
  while (*text) {
    size_t length = sequence_length((const unsigned char *)text);
    end = length > 0 ? mempcpy(end, text, length) : stpcpy(end, REPLACEMENT);
    text += length > 0 ? length : 1;
  }
  *end = '\0';
  return copy;
}

/* `escapes` has one entry for each character of `special`. */
static void print_escaped(output_t *to, const char *text, const char *special, const char *const *escapes) {
  const char *plain = text;
  while (*text) {
    const char *found = strchr(special, *text);
    size_t length = (unsigned char)*text < ' ' ? 0 : sequence_length((const unsigned char *)text);
    if (!found && length > 0) {
      text += length;
      continue;
    }
    const char *escape = found ? escapes[found - special] : REPLACEMENT;
    output_append(to, plain, (size_t)(text - plain));
    output_append(to, escape, strlen(escape));
    plain = ++text;
  }
  output_append(to, plain, (size_t)(text - plain));
}

void text_print_html(output_t *to, const char *text) {
  print_escaped(to, text, "\"'<>&", (const char *[]){"&#34;", "&#39;", "&#60;", "&#62;", "&#38;"});
}

void text_print_plain(output_t *to, const char *text) {
  print_escaped(to, text, "\x7f", (const char *[]){REPLACEMENT});
}

void text_print_label(output_t *to, const char *text) {
  print_escaped(to, text, "\"\\\n", (const char *[]){"\\\"", "\\\\", "\\n"});
}

void text_print_json(output_t *to, const char *text) {
  while (*text) {
    size_t plain = 0;
    while ((unsigned char)text[plain] >= ' ' && text[plain] != '"' && text[plain] != '\\')
      plain++;
    output_append(to, text, plain);
    text += plain;
    if (*text == '"' || *text == '\\')
      output_append(to, (const char[]){'\\', *text++}, 2);
    else if (*text)
      output_print(to, "\\u%04x", (unsigned)*text++);
  }
}
