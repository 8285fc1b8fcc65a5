/* Figures as people read them. The text lasts until the end of the statement that asks for it. */
#ifndef MAILFAB_OUTPUTS_WORDS_H
#define MAILFAB_OUTPUTS_WORDS_H

#include <stdint.h>

typedef struct words {
  char text[32];
} words_t;

words_t count_words(uint64_t count);    /* 1,234,567 */
words_t amount_words(double amount);    /* 0.25, 12.3, 1,234, 45.7k, 1.23M */
words_t bytes_words(uint64_t bytes);    /* 12 B, 58.7 MB */
words_t duration_words(double seconds); /* 35 us, 1.2 ms, 4.5 s, 12:05, 3:07:00 */
words_t ratio_words(double ratio);      /* 0.91, 12.50 */
words_t share_words(double share);      /* 0%, 0.4%, 12%, 99.9% */

static inline const char *plural(uint64_t count) {
  return count == 1 ? "" : "s";
}

#endif
