#include "launch/command/json_file.h"

#include "launch/command/commands.h"

#include <stdlib.h>

#define READER_TIMEOUT_S 10.0 /* if the file is a pipe */

mfab_status_t json_file_open(json_file_t *file, const char *path) {
  *file = (json_file_t){.destination = {"--json", path, .holds_text = true}};
  command_reserve_stdout(path);
  if (path && require_jansson("--json") < 0)
    return MFAB_ERR_UNAVAILABLE;
  if (!path || mfab_launcher_rank() != 0)
    return MFAB_OK;
  mfab_status_t status = destination_examine(&file->destination);
  if (status >= 0)
    status = destination_claim(&file->destination);
  return status < 0 ? status : output_open_document(&file->output, path, READER_TIMEOUT_S);
}

void json_file_close(json_file_t *file) {
  (void)output_close(&file->output); /* still open only after a failure, and then without text */
  destination_release(&file->destination);
}

#if MAILFAB_HAS_JANSSON
mfab_status_t json_file_write(json_file_t *file, json_t *value) {
  char *text = value ? json_dumps(value, JSON_COMPACT | JSON_INDENT(1) | JSON_REAL_PRECISION(6)) : NULL;
  json_decref(value);
  if (!text)
    return mfab_fail(MFAB_ERR_STATE, "cannot make JSON of the results");
  output_print(&file->output, "%s\n", text);
  free(text);
  return output_close(&file->output);
}
#endif
