#include "launch/site/detect/model.h"

#include "launch/plug_in.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

mfab_status_t model_find_plug_in(const char *name, const mfab_detector_t **plug_in) {
  const void *found = NULL;
  mfab_status_t status = plug_in_find(name, "mfab_detector", &found);
  if (status == MFAB_EMPTY)
    return mfab_fail(
        MFAB_ERR_ARGUMENT,
        "--detector takes FILE.onnx, hf:NAME, module:function or FILE.so, and there is no file %s", name);
  if (status < 0)
    return mfab_fail(status, "cannot load the detector as a plug-in: %s", mfab_last_error());
  *plug_in = found;
  return *plug_in ? MFAB_OK : mfab_fail(MFAB_ERR_ARGUMENT, "%s defines no mfab_detector", name);
}

mfab_status_t model_check(const mfab_model_t *model) {
  if (model->width < MFAB_MIN_PICTURE || model->width > MFAB_MAX_PICTURE ||
      model->height < MFAB_MIN_PICTURE || model->height > MFAB_MAX_PICTURE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "its pictures are %u x %u; a side runs from %d to %d", model->width,
                     model->height, MFAB_MIN_PICTURE, MFAB_MAX_PICTURE);
  if ((unsigned)model->sample > MFAB_SAMPLE_UINT8)
    return mfab_fail(MFAB_ERR_ARGUMENT, "its kind of sample, %d, is unknown", (int)model->sample);
  for (int channel = 0; channel < 3; channel++)
    if (!isfinite(model->gain[channel]) || !isfinite(model->offset[channel]))
      return mfab_fail(MFAB_ERR_ARGUMENT, "the gain or the offset of its channel %d is not finite", channel);
  if (model->label_count > MFAB_MAX_CLASSES || (model->label_count > 0 && !model->labels))
    return mfab_fail(MFAB_ERR_ARGUMENT, "it has %u labels, which are missing or more than %d",
                     model->label_count, MFAB_MAX_CLASSES);
  return MFAB_OK;
}

static const char *fault_of(const mfab_box_t *box, uint32_t pictures) {
  if (box->picture >= pictures)
    return "is in no picture of the batch";
  if (!(box->confidence >= 0 && box->confidence <= 1))
    return "has a confidence that is not from 0 to 1";
  if (!isfinite(box->left) || !isfinite(box->top) || !isfinite(box->right) || !isfinite(box->bottom))
    return "has an edge that is not finite";
  if (box->right < box->left - 1 || box->bottom < box->top - 1)
    return "is inside out; its edges are left, top, right and bottom";
  return box->class_id < MFAB_MAX_CLASSES ? NULL : "has too high a class";
}

mfab_status_t model_check_boxes(const mfab_box_t *boxes, uint32_t count, uint32_t pictures) {
  if (count > pictures * MFAB_MAX_BOXES)
    return mfab_fail(MFAB_ERR_STATE, "it returned %u boxes for %u pictures; the most is %d for each", count,
                     pictures, MFAB_MAX_BOXES);
  for (const mfab_box_t *box = boxes; box < boxes + count; box++) {
    const char *fault = fault_of(box, pictures);
    if (fault)
      return mfab_fail(MFAB_ERR_STATE,
                       "it returned a box that %s: picture %u, class %u, confidence %g, edges %g, %g, %g, %g",
                       fault, box->picture, box->class_id, box->confidence, box->left, box->top, box->right,
                       box->bottom);
  }
  return MFAB_OK;
}

static void add_class(classes_t *classes, uint32_t class_id) {
  classes->wanted[class_id / 8] |= 1U << class_id % 8;
}

static mfab_status_t refuse_class(const char *word, int length, const mfab_model_t *model) {
  char known[256] = "";
  size_t used = 0;
  for (uint32_t i = 0; i < model->label_count && used < sizeof known; i++)
    if (model->labels[i])
      used +=
          (size_t)snprintf(known + used, sizeof known - used, "%s%s", used > 0 ? ", " : "", model->labels[i]);
  if (used == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "--classes has '%.*s', but the detector has no labels; give numbers",
                     length, word);
  if (used >= sizeof known && strrchr(known, ','))
    *strrchr(known, ',') = '\0';
  return mfab_fail(MFAB_ERR_ARGUMENT,
                   "--classes has '%.*s', which is none of the detector's %u classes: %s%s", length, word,
                   model->label_count, known, used >= sizeof known ? ", ..." : "");
}

static mfab_status_t read_class(const char *word, size_t length, const mfab_model_t *model,
                                classes_t *classes) {
  bool found = false;
  for (uint32_t i = 0; i < model->label_count; i++) {
    const char *label = model->labels[i];
    if (label && length > 0 && strlen(label) == length && strncasecmp(label, word, length) == 0) {
      add_class(classes, i);
      found = true;
    }
  }
  if (found)
    return MFAB_OK;
  unsigned long number = strtoul(word, NULL, 10);
  if (length == 0 || strspn(word, "0123456789") != length ||
      number >= (model->label_count > 0 ? model->label_count : MFAB_MAX_CLASSES))
    return refuse_class(word, (int)(length < 100 ? length : 100), model);
  add_class(classes, (uint32_t)number);
  return MFAB_OK;
}

mfab_status_t classes_read(const char *text, const mfab_model_t *model, classes_t *classes) {
  memset(classes->wanted, text ? 0 : 0xff, sizeof classes->wanted);
  while (text) {
    while (isspace((unsigned char)*text))
      text++;
    size_t length = strcspn(text, ",");
    const char *next = text[length] ? text + length + 1 : NULL;
    while (length > 0 && isspace((unsigned char)text[length - 1]))
      length--;
    if (read_class(text, length, model, classes) < 0)
      return MFAB_ERR_ARGUMENT;
    text = next;
  }
  return MFAB_OK;
}
