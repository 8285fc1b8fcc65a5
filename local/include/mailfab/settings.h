/* The MAILFAB_* environment variables. An option that the program sets overrides its variable. */
#ifndef MAILFAB_SETTINGS_H
#define MAILFAB_SETTINGS_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

/* One variable. Its texts are static. */
typedef struct mfab_setting {
  const char *name;
  const char *fallback; /* the value when the variable is unset or empty */
  const char *choices;  /* "a|b", or NULL */
  const char *meaning;
} mfab_setting_t;

/* Row `index` of the table, or NULL past its end. */
MFAB_API const mfab_setting_t *mfab_setting_at(size_t index);
/* The variable's value now, or its fallback. A secret shows as "***". */
MFAB_API const char *mfab_setting_value(const mfab_setting_t *setting);

MFAB_END_DECLS
#endif
