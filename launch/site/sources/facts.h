/* What is known of a source, for the engine and the outputs. Ranks send it to each other as bytes, so it
 * holds no pointer. */
#ifndef MAILFAB_SOURCES_FACTS_H
#define MAILFAB_SOURCES_FACTS_H

#include <stdbool.h>
#include <stdint.h>

/* Only a live run has the three in the middle. */
typedef enum health { HEALTH_OK, HEALTH_STALLED, HEALTH_FROZEN, HEALTH_DOWN, HEALTH_ENDED } health_t;

static inline const char *health_name(health_t health) {
  return (const char *[]){"ok", "stalled", "frozen", "down", "ended"}[health];
}

enum { DECODER_REASON_BYTES = 160 };

/* Y4M and the built-in scene need no decoder. */
typedef enum decoded_on { NOT_DECODED, DECODED_ON_CPU, DECODED_ON_GPU } decoded_on_t;

static inline const char *decoder_name(decoded_on_t decoder) {
  return (const char *[]){"none", "cpu", "gpu"}[decoder];
}

/* Where a source is played. Every rank changes it at the same round. */
typedef struct source_home {
  int rank;
  uint32_t moves; /* grows each time that it is given a home */
} source_home_t;

/* Every rank knows the fields before `frames`. Only the source's home has the rest, until the totals are
 * gathered. */
typedef struct source_facts {
  uint32_t width;
  uint32_t height;
  uint32_t rate_numerator; /* frames a second; 0 / 0 when the source does not say */
  uint32_t rate_denominator;
  uint32_t tiles;   /* that can be chosen */
  uint64_t records; /* of signals, for each frame */
  bool is_recording;
  bool is_grey;
  bool is_fixed; /* a pipe or a device, which only its home can read */

  uint64_t frames;
  uint64_t dropped;        /* of those frames, for want of a block or of time */
  uint64_t lost_frames;    /* missing from the stream, and so not among `frames` */
  uint64_t damaged_frames; /* decoded with errors */
  uint64_t retries;
  uint64_t outages; /* times that the source stalled, froze or went down */
  health_t health;
  decoded_on_t decoder;
  char decoder_reason[DECODER_REASON_BYTES]; /* why the source is decoded on the CPU, or empty; holds no
                                                secret */
} source_facts_t;

#endif
