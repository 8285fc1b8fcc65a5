#include "launch/site/outputs/labels.h"

#include "launch/first_error.h"
#include "launch/site/outputs/text.h"

#include <stdlib.h>

struct labels {
  uint32_t count;
  char *names[MFAB_MAX_CLASSES];
  char numbers[MFAB_MAX_CLASSES][sizeof "65535"]; /* written when first asked for */
};

mfab_status_t labels_open(const mfab_model_t *model, labels_t **labels) {
  labels_t *made = *labels = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  for (; model->labels && made->count < model->label_count && made->count < MFAB_MAX_CLASSES; made->count++) {
    const char *name = model->labels[made->count];
    if (!name || !*name)
      continue;
    made->names[made->count] = text_as_utf8(name);
    if (!made->names[made->count])
      return out_of_host_memory();
  }
  return MFAB_OK;
}

void labels_close(labels_t *labels) {
  for (uint32_t i = 0; labels && i < labels->count; i++)
    free(labels->names[i]);
  free(labels);
}

const char *labels_name(labels_t *labels, uint32_t class_id) {
  uint16_t known = (uint16_t)class_id;
  if (labels->names[known])
    return labels->names[known];
  if (!*labels->numbers[known])
    (void)snprintf(labels->numbers[known], sizeof *labels->numbers, "%u", known);
  return labels->numbers[known];
}
