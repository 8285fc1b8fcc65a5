/* For the report: a few of the pictures that the detector saw, from all over the run. The run so far is cut
 * into at most MOST_SPECIMENS spans, which double as it grows. Each worker takes its first picture of each
 * span, and the writer keeps the one with the most boxes. */
#ifndef MAILFAB_OUTPUTS_SPECIMENS_H
#define MAILFAB_OUTPUTS_SPECIMENS_H

#include "launch/site/outputs/findings.h"
#include "launch/site/outputs/images.h"
#include "launch/site/outputs/messenger.h"

enum { MOST_SPECIMENS = 8 };

/* One block, which ranks send to each other. The regions are followed by the boxes, and then by a JPEG. */
typedef struct specimen {
  uint64_t round;
  uint32_t rank;
  uint32_t region_count;
  uint32_t box_count;
  uint32_t jpeg_bytes;
  pass_region_t regions[];
} specimen_t;

typedef struct specimens {
  const snapshot_t *site;
  messenger_t *messenger;
  uint64_t next_round; /* from which this rank wants a picture */
  uint32_t count;
  specimen_t *kept[MOST_SPECIMENS + 1]; /* by round, with room for a newcomer */
} specimens_t;

static inline const mfab_box_t *specimen_boxes(const specimen_t *specimen) {
  return (const mfab_box_t *)(specimen->regions + specimen->region_count);
}

static inline image_t specimen_jpeg(const specimen_t *specimen) {
  return (image_t){(uint8_t *)(specimen_boxes(specimen) + specimen->box_count), specimen->jpeg_bytes};
}

/* Specimens that are all zeros want no picture, and may be closed. */
void specimens_open(specimens_t *specimens, const snapshot_t *site, messenger_t *messenger);
void specimens_close(specimens_t *specimens);

/* It says yes once in a span. */
bool specimens_want(specimens_t *specimens, uint64_t round);
mfab_status_t specimens_add(specimens_t *specimens, const pass_t *pass, int writer);
/* For a writer that has taken over. */
mfab_status_t specimens_send_again(const specimens_t *specimens, int writer);

#endif
