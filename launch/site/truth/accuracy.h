/* The accuracy of detections against the truth. A detection is right if it overlaps a true box by an IoU of
 * 0.5, and no more confident one has taken that box. */
#ifndef MAILFAB_TRUTH_ACCURACY_H
#define MAILFAB_TRUTH_ACCURACY_H

#include "launch/site/truth/truth.h"

enum { CONFIDENCE_STEPS = 1000 };

typedef struct guess {
  double x;
  double y;
  double width;
  double height;
  uint32_t confidence; /* up to CONFIDENCE_STEPS */
  uint32_t place;      /* in its frame; the first of equals goes first */
} guess_t;

/* It starts as zeros. */
typedef struct scorer {
  struct level {
    bool *hits; /* of the detections with this confidence, as they came */
    size_t count;
    size_t capacity;
  } levels[CONFIDENCE_STEPS + 1];
} scorer_t;

typedef struct accuracy {
  uint64_t boxes; /* of the truth */
  double ap;      /* the area under the precision envelope */
  double recall;  /* this and the next are at a confidence of 0.5 */
  double precision;
} accuracy_t;

/* Takes all of one frame's detections, and sorts them. */
mfab_status_t scorer_add_frame(scorer_t *scorer, const truth_t *truth, uint32_t source, uint64_t frame,
                               guess_t *guesses, uint32_t count);
/* `boxes` counts the truth's in the frames that were played. */
accuracy_t scorer_accuracy(const scorer_t *scorer, uint64_t boxes);
/* Frees its memory, and leaves it as new. */
void scorer_clear(scorer_t *scorer);

#endif
