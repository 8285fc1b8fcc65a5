/* Checks what a detector says of itself and what it returns, and reads --classes against its labels. */
#ifndef MAILFAB_DETECT_MODEL_H
#define MAILFAB_DETECT_MODEL_H

#include <mailfab/detector.h>

typedef struct classes {
  uint8_t wanted[MFAB_MAX_CLASSES / 8];
} classes_t;

/* The plug-in of a shared library, which then stays loaded. */
mfab_status_t model_find_plug_in(const char *name, const mfab_detector_t **plug_in);

mfab_status_t model_check(const mfab_model_t *model);
mfab_status_t model_check_boxes(const mfab_box_t *boxes, uint32_t count, uint32_t pictures);

/* `text` has labels or numbers with commas between, or is NULL for all. */
mfab_status_t classes_read(const char *text, const mfab_model_t *model, classes_t *classes);

static inline bool classes_have(const classes_t *classes, uint32_t class_id) {
  return classes->wanted[class_id / 8] >> class_id % 8 & 1;
}

#endif
