/* What a worker sends a home for a round, once for all the pieces that it got from there. */
#ifndef MAILFAB_DETECT_ANSWER_H
#define MAILFAB_DETECT_ANSWER_H

#include "launch/site/detect/sighting.h"

typedef struct answer {
  uint64_t round;
  uint32_t seen; /* 0 if the detector failed */
  uint32_t count;
  sighting_t sightings[];
} answer_t;

#endif
