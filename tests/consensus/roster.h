/* The producers of a simulated job, as docs/consensus.md words the changes to them. It shares no code with
 * the product's config. */
#ifndef MFAB_TESTS_CONSENSUS_ROSTER_H
#define MFAB_TESTS_CONSENSUS_ROSTER_H

#include "tests/consensus/simulation.h"

typedef struct member {
  bool exists;
  uint32_t tiles;
  uint32_t home;
  mfab_producer_terms_t terms; /* its trust is the last that was given, in `trusted_in` */
  uint64_t trusted_in;         /* a round, as is the next; or that in which it was added */
  uint64_t since;              /* it has had these tiles at this home */
  int64_t phase;               /* of its revisits; -1 until the product has chosen one */
} member_t;

typedef struct roster {
  struct roster *earlier;
  uint64_t version;
  uint64_t round;
  member_t members[]; /* by id / id_step */
} roster_t;

/* The number of members of every roster. */
static inline uint32_t roster_size(const scenario_t *scenario) {
  return scenario->producers + scenario->spare_ids;
}

roster_t *roster_create(const scenario_t *scenario);
/* The roster that the changes make from `round` on, or NULL if they must be refused. */
roster_t *roster_amend(const scenario_t *scenario, roster_t *roster, const mfab_change_t *changes,
                       uint32_t count, uint64_t round, const bool *present);
/* Frees the newest, and returns the one before. */
roster_t *roster_drop(roster_t *roster);
roster_t *roster_at(roster_t *newest, uint64_t round);

/* A cap or a floor; 0 is none. */
uint32_t roster_limit(uint32_t own, uint32_t jobs);

#endif
