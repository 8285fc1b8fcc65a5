#include "launch/site/outputs/words.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 1, 2))) static words_t say(const char *format, ...) {
  words_t words;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(words.text, sizeof words.text, format, arguments); /* every figure fits */
  va_end(arguments);
  return words;
}

words_t count_words(uint64_t count) {
  uint64_t unit = 1;
  while (count / unit >= 1000)
    unit *= 1000;
  words_t words = say("%" PRIu64, count / unit);
  while ((unit /= 1000) > 0)
    words = say("%s,%03" PRIu64, words.text, count / unit % 1000);
  return words;
}

words_t amount_words(double amount) {
  if (amount >= 999.5 && amount < 9999.5)
    return count_words((uint64_t)llround(amount));
  int thousands = 0;
  for (; amount >= 999.5 && thousands < 4; thousands++)
    amount /= 1000;
  return say("%.3g%s", amount, (const char *[]){"", "k", "M", "G", "T"}[thousands]);
}

words_t bytes_words(uint64_t bytes) {
  double amount = (double)bytes;
  int thousands = 0;
  for (; amount >= 999.5 && thousands < 5; thousands++)
    amount /= 1000;
  return say("%.3g %sB", amount, (const char *[]){"", "k", "M", "G", "T", "P"}[thousands]);
}

words_t duration_words(double seconds) {
  long whole = lround(seconds);
  if (whole >= 3600)
    return say("%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
  if (whole >= 60)
    return say("%ld:%02ld", whole / 60, whole % 60);
  if (seconds >= 0.9995 || seconds == 0)
    return say("%.3g s", seconds);
  return seconds >= 0.9995e-3 ? say("%.3g ms", seconds * 1e3) : say("%.3g us", seconds * 1e6);
}

words_t ratio_words(double ratio) {
  return say("%.2f", ratio);
}

/* Only none and all are 0% and 100%. */
words_t share_words(double share) {
  if (share <= 0 || share >= 1 || (share >= 0.0995 && share < 0.99))
    return say("%.0f%%", share * 100);
  return say("%.1f%%", fmin(fmax(share, 0.001), 0.999) * 100);
}
