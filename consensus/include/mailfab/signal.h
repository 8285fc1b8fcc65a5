/* The record by which an observer scores tiles. */
#ifndef MAILFAB_SIGNAL_H
#define MAILFAB_SIGNAL_H

#include <mailfab/status.h>

#define MFAB_MAX_OBSERVERS 16
#define MFAB_SIGNAL_SCORES 28

/* In a record or a map, this is as if the tile had been left out. A tile with no score is never chosen. */
#define MFAB_NO_SCORE (-1.0F)

/* Scores a run of one producer's tiles for a run of observers: the score of observer `first_observer + o`
 * for tile `first_tile + t` is scores[t * observers + o]. Scores are meant to run from 0 to 1, and higher
 * ones rank above those. NaN, a negative score but MFAB_NO_SCORE, or an unknown tile or observer, is counted
 * and ignored. */
typedef struct __attribute__((aligned(16))) mfab_signal {
  uint32_t round; /* its low 32 bits */
  uint32_t producer;
  uint32_t first_tile;
  uint16_t tiles; /* tiles * observers is at most MFAB_SIGNAL_SCORES */
  uint8_t first_observer;
  uint8_t observers;
  float scores[MFAB_SIGNAL_SCORES];
} mfab_signal_t;

#endif
