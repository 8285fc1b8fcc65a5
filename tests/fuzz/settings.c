/* The input's first byte chooses a variable, and the rest is its value. */
#include "local/settings.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check_accepted(mfab_setting_id_t id) {
  double timeout_s = 0;
  fuzz_require(mfab_settle_timeout(&timeout_s) == MFAB_OK && timeout_s > 0);
  fuzz_require((uint64_t)mfab_setting_number(MFAB_SETTING_LANE_BYTES) >= 256);
  fuzz_require((uint64_t)mfab_setting_number(MFAB_SETTING_STAGING_BYTES) >= 256);
  const char *choices = mfab_setting_at(id)->choices;
  fuzz_require(!choices || (strstr(choices, mfab_setting_text(id)) && !strchr(mfab_setting_text(id), '|')));
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  if (bytes == 0)
    return MFAB_OK;
  mfab_setting_id_t id = data[0] % MFAB_SETTINGS;
  const char *name = mfab_setting_at(id)->name;
  /* setenv would keep every value for ever. */
  char *value = strndup((const char *)data + 1, bytes - 1);
  char *entry = NULL;
  fuzz_require(value && asprintf(&entry, "%s=%s", name, value) > 0 && putenv(entry) == 0);
  mfab_status_t status = mfab_settings_check();
  if (status < 0)
    fuzz_require(status == MFAB_ERR_ARGUMENT && strstr(mfab_last_error(), name));
  else
    check_accepted(id);
  fuzz_require(unsetenv(name) == 0);
  free(entry);
  free(value);
  return status;
}

void fuzz_start(void) {
  char seed[64];
  for (int id = 0; id < MFAB_SETTINGS; id++) {
    int bytes = snprintf(seed, sizeof seed, "%c%s", id, mfab_setting_at(id)->fallback);
    fuzz_require(bytes > 0 && bytes < (int)sizeof seed);
    fuzz_seed(seed, (size_t)bytes);
  }
}
