/* Users' text, such as a file's name, stays text in every output. Bytes that are not UTF-8 become U+FFFD. */
#ifndef MAILFAB_OUTPUTS_TEXT_H
#define MAILFAB_OUTPUTS_TEXT_H

#include "launch/output.h"

/* The caller frees the copy. NULL without memory. */
char *text_as_utf8(const char *text);

/* A control character that the syntax cannot hold becomes U+FFFD too. */
void text_print_html(output_t *to, const char *text);
/* For a terminal. */
void text_print_plain(output_t *to, const char *text);
/* For the value of a metric's label. */
void text_print_label(output_t *to, const char *text);
/* For the inside of a JSON string. `text` is valid UTF-8 already. */
void text_print_json(output_t *to, const char *text);

#endif
