/* The choice of tiles by brute force, as docs/consensus.md words it. Of the product it uses only the layout
 * of keys. */
#ifndef MFAB_TESTS_CONSENSUS_REFERENCE_H
#define MFAB_TESTS_CONSENSUS_REFERENCE_H

#include "consensus/decide/select.h"

typedef struct reference_tile {
  uint32_t producer;
  uint32_t tile;
  uint64_t number; /* in the order of revisits */
  uint32_t cap;    /* its producer's */
  uint32_t floor;
  float scores[MFAB_MAX_OBSERVERS];
  bool absent; /* its home has left */
  bool pinned;
  uint32_t hold; /* as its home has it */
  mfab_producer_trust_t trust;

  int64_t merit; /* without its pin; filled in, as are the rest */
  int64_t favoured;
  int tier;
  uint32_t turn;
} reference_tile_t;

/* `tiles` are all of the job's, by producer id and then by tile. Moves the chosen ones to the front, best
 * first, and returns their number. `rules` gives the round, the weights and whose turn it is. */
uint32_t reference_choose(const mfab_terms_t *terms, const mfab_rules_t *rules, reference_tile_t *tiles,
                          uint32_t count);

/* A merit as a choice gives it. */
float reference_score(int64_t merit);

#endif
