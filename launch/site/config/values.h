/* Turns what a config file says into the texts that are meant. Errors have no line, and quote no secret. */
#ifndef MAILFAB_CONFIG_VALUES_H
#define MAILFAB_CONFIG_VALUES_H

#include <mailfab/status.h>

#include <sys/stat.h>

/* Texts that are freed together. Starts as zeros. */
typedef struct texts {
  char **each;
  size_t count;
} texts_t;

/* Takes over `text`, which is NULL if memory ran out. */
mfab_status_t texts_keep(texts_t *texts, char *text, const char **kept);
void texts_free(texts_t *texts);

/* The bytes of an ordinary file, with a zero after them. `facts` are from before the read. */
mfab_status_t value_read_file(texts_t *texts, const char *path, size_t most_bytes, struct stat *facts,
                              const char **bytes, size_t *count);
/* The one line of a file, without its end. */
mfab_status_t value_read_secret(texts_t *texts, const char *path, const char **secret);

/* Puts each variable's value for its ${NAME}, and ${ for $${. In a URL's login or query, the value is
 * percent-encoded. */
mfab_status_t value_expand(texts_t *texts, const char *text, bool is_url, const char **expanded);

/* `*path`, unless it is absolute or "-", as seen from `folder`. */
mfab_status_t value_resolve(texts_t *texts, const char *folder, const char **path);
/* The same for a detector or an analyser, where that names a file. */
mfab_status_t value_resolve_program(texts_t *texts, const char *folder, const char **name);

#endif
