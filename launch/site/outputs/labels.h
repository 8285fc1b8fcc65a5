/* What a detector's classes are called. They are copied, since the model's own end with the detector. */
#ifndef MAILFAB_OUTPUTS_LABELS_H
#define MAILFAB_OUTPUTS_LABELS_H

#include <mailfab/detector.h>

typedef struct labels labels_t;

/* Close them after an error too; that takes NULL. */
mfab_status_t labels_open(const mfab_model_t *model, labels_t **labels);
void labels_close(labels_t *labels);

/* Valid UTF-8, which the labels keep: the model's name for the class, or else its number. */
const char *labels_name(labels_t *labels, uint32_t class_id);

#endif
