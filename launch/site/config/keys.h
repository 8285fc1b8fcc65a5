/* The keys of a config file that the command line lacks, and help with a key that is unknown. */
#ifndef MAILFAB_CONFIG_KEYS_H
#define MAILFAB_CONFIG_KEYS_H

#include "launch/option_table.h"

typedef struct site_keys {
  run_options_t run; /* first, so that its tables fit this struct too */
  const char *token_file;
  const char *cameras; /* only names the key */
} site_keys_t;

typedef struct camera_keys {
  mfab_source_t source;
  const char *user;
  const char *password;
  const char *password_file;
} camera_keys_t;

/* Lists of tables, which end with NULL. */
extern const option_t *const site_key_tables[];
extern const option_t *const camera_key_tables[];

const option_t *keys_find(const option_t *const *tables, const char *key);
/* Fails with the nearest valid key. A key without a value may be the rest of a password, and is not quoted
 * unless it is close to a valid one. */
mfab_status_t keys_refuse(const option_t *const *tables, const char *key, bool has_value);

#endif
