/* Numbers in files have decimal points, whatever the program's locale. */
#ifndef MAILFAB_LAUNCH_C_LOCALE_H
#define MAILFAB_LAUNCH_C_LOCALE_H

#include <locale.h>

/* For this thread. Returns the locale to go back to. */
static inline locale_t use_c_locale(void) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  return plain ? uselocale(plain) : plain;
}

static inline void restore_locale(locale_t before) {
  if (before)
    freelocale(uselocale(before));
}

#endif
