/* The file of --json, which rank 0 writes. An earlier one is replaced only by a whole new one. */
#ifndef MAILFAB_COMMAND_JSON_FILE_H
#define MAILFAB_COMMAND_JSON_FILE_H

#include "launch/destination.h"
#include "launch/json.h"
#include "launch/output.h"

typedef struct json_file {
  destination_t destination;
  output_t output; /* its path is null if this rank writes nothing */
} json_file_t;

/* `path` may be NULL. Close the file after an error too. */
mfab_status_t json_file_open(json_file_t *file, const char *path);
void json_file_close(json_file_t *file);

#if MAILFAB_HAS_JANSSON
/* Writes `value` and frees it. NULL stands for a value that could not be built. */
mfab_status_t json_file_write(json_file_t *file, json_t *value);
#endif

#endif
