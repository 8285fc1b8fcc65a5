/* A config file, read into a site's options. */
#ifndef MAILFAB_CONFIG_CONFIG_H
#define MAILFAB_CONFIG_CONFIG_H

#include <mailfab/site.h>

#include <sys/stat.h>

enum { CONFIG_MOST_BYTES = 4 << 20 };

/* As mfab_site_read_config does, for the contents of the file `path`. Free it after an error too. */
mfab_status_t config_parse(const char *path, const char *bytes, size_t count, mfab_site_config_t **config);

/* These take a config that the library made. */

/* The config then lasts until one more mfab_site_free_config. Any thread may call. */
void config_retain(const mfab_site_config_t *config);
/* Its file, as it was when it was read. */
const struct stat *config_file(const mfab_site_config_t *config);

/* Fails, and names a key, if `later` differs from `config` in more than its cameras. */
mfab_status_t config_require_same_site(const mfab_site_config_t *config, const mfab_site_config_t *later);

/* If `status` is an error that names one of the file's options or cameras, puts their line before its text.
 * `given` may be NULL. Returns `status`. */
mfab_status_t config_locate_error(const mfab_site_config_t *given, mfab_status_t status);

#endif
