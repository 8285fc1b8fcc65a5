/* The input is the value of --classes, and its first bytes are a region's label. */
#include "launch/site/detect/model.h"
#include "launch/site/detect/region.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static void check_label(const uint8_t *data, size_t bytes) {
  uint64_t label = 0;
  memcpy(&label, data, bytes < sizeof label ? bytes : sizeof label);
  region_t region = region_from_label(label, (extent_t){701, 3}, (extent_t){64, 64});
  mfab_rect_t rect = region.rect;
  fuzz_require(rect.width > 0 && rect.height > 0 && rect.x + rect.width <= 701 && rect.y + rect.height <= 3);
  fuzz_require(region.scale > 0 && region.scale * (float)rect.width < 64.01F);
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  static const char *const labels[] = {"person", NULL, "traffic light", "", "7"};
  enum { LABELS = sizeof labels / sizeof *labels };
  static classes_t classes;
  char *text = strndup((const char *)data, bytes);
  fuzz_require(text);
  check_label(data, bytes);
  (void)classes_read(text, &(mfab_model_t){0}, &classes);
  mfab_status_t status =
      classes_read(text, &(mfab_model_t){.labels = labels, .label_count = LABELS}, &classes);
  fuzz_require(status < 0 || (classes.wanted[0] > 0 && classes.wanted[0] < 1U << LABELS));
  free(text);
  return status;
}

void fuzz_start(void) {
  fuzz_seed_text("person");
  fuzz_seed_text(" Traffic Light ,1,7");
}
