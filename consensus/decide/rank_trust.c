/* A worker with more than its share builds a backlog, so its tiles return later than the others'. Standing
 * sums that lateness up, until shares match speeds. Present lateness also counts at once, which keeps the
 * shares from swinging. */
#include "consensus/decide/rank_trust.h"

#include <string.h>

enum {
  AGE_ONE = 256,
  ON_TIME_AGE = AGE_ONE,                       /* the trip itself may take this long */
  LATE_AGE = (MFAB_INSIGHT_LAG - 1) * AGE_ONE, /* a lossless decision waits for a tile this old */
  SEAT_SITTINGS = 5,                           /* for which a rating counts */
  VERDICT_ROUNDS = 8,                          /* for which trust moves after the newest rating */
  STANDING_ROUNDS = 12,                        /* over which it would move all the way */
  LEAST_STANDING = MFAB_TRUST_ONE / 32,
  NEWCOMER_STANDING = MFAB_TRUST_ONE / 4,
};

void mfab_rank_trust_init(mfab_rank_trust_t *ranks, uint32_t count) {
  for (uint32_t rank = 0; rank < count; rank++)
    ranks[rank] = (mfab_rank_trust_t){.trust = MFAB_TRUST_ONE, .standing = MFAB_TRUST_ONE};
}

void mfab_rank_trust_restart(mfab_rank_trust_t *worker) {
  *worker = (mfab_rank_trust_t){.standing = NEWCOMER_STANDING};
}

void mfab_rank_trust_rate(mfab_rank_trust_t *worker, uint32_t rater, const mfab_entry_t *entry,
                          uint64_t round) {
  worker->sittings += worker->rated_in != round;
  worker->rated_in = round;
  while (worker->seated && worker->sittings - worker->panel[worker->seated - 1].sitting >= SEAT_SITTINGS)
    worker->seated--;
  uint32_t seat = 0;
  while (seat < worker->seated && seat < MFAB_PANEL_SEATS - 1 && worker->panel[seat].rater != rater)
    seat++;
  worker->seated += seat == worker->seated;
  memmove(&worker->panel[1], &worker->panel[0], seat * sizeof worker->panel[0]);
  worker->panel[0] = (mfab_rating_t){.sitting = worker->sittings,
                                     .rater = (uint16_t)rater,
                                     .age = (uint16_t)(entry->sum * AGE_ONE / entry->count)};
}

/* Weights lie between 2 and 3, so that any two raters outweigh a third. */
static uint32_t median_age(const mfab_rank_trust_t *ranks, const mfab_rank_trust_t *worker) {
  uint32_t weights[MFAB_PANEL_SEATS];
  uint32_t total = 0;
  for (uint32_t seat = 0; seat < worker->seated; seat++) {
    weights[seat] = 2 * MFAB_TRUST_ONE + ranks[worker->panel[seat].rater].trust;
    total += weights[seat];
  }
  uint32_t median = UINT32_MAX;
  for (uint32_t seat = 0; seat < worker->seated; seat++) {
    uint32_t age = worker->panel[seat].age;
    uint32_t below = 0;
    for (uint32_t other = 0; other < worker->seated; other++)
      below += worker->panel[other].age <= age ? weights[other] : 0;
    if (2 * below >= total && age < median)
      median = age;
  }
  return median;
}

static bool newly_rated(const mfab_rank_trust_t *worker, uint64_t round) {
  return worker->seated && round - worker->rated_in < VERDICT_ROUNDS;
}

/* Returns the age that counts as wholly late: in an overloaded live run, that of the latest worker. */
static uint32_t reach_verdicts(mfab_rank_trust_t *ranks, const bool *present, uint32_t count,
                               uint64_t round) {
  uint32_t late_age = LATE_AGE;
  for (uint32_t rank = 0; rank < count; rank++) {
    mfab_rank_trust_t *worker = &ranks[rank];
    if (!present[rank] || !newly_rated(worker, round))
      continue;
    if (worker->rated_in == round)
      worker->age = median_age(ranks, worker);
    late_age = worker->age > late_age ? worker->age : late_age;
  }
  return late_age;
}

/* From 0 to MFAB_TRUST_ONE. */
static uint64_t lateness(const mfab_rank_trust_t *worker, uint32_t late_age) {
  if (worker->age <= ON_TIME_AGE)
    return 0;
  if (worker->age >= late_age)
    return MFAB_TRUST_ONE;
  return (uint64_t)(worker->age - ON_TIME_AGE) * MFAB_TRUST_ONE / (late_age - ON_TIME_AGE);
}

static uint32_t clamp(uint64_t value, uint32_t least) {
  if (value < least)
    return least;
  return value > MFAB_TRUST_ONE ? MFAB_TRUST_ONE : (uint32_t)value;
}

void mfab_rank_trust_update(mfab_rank_trust_t *ranks, const bool *present, uint32_t count, uint64_t round) {
  uint32_t late_age = reach_verdicts(ranks, present, count, round);
  uint64_t best_standing = 1;
  uint64_t best_trust = 1;
  for (uint32_t rank = 0; rank < count; rank++) {
    mfab_rank_trust_t *worker = &ranks[rank];
    if (!present[rank]) {
      worker->trust = 0;
      continue;
    }
    uint64_t late = lateness(worker, late_age);
    uint64_t standing = worker->standing;
    if (newly_rated(worker, round))
      standing += standing / 2 / STANDING_ROUNDS - standing * late / MFAB_TRUST_ONE / STANDING_ROUNDS;
    worker->standing = clamp(standing, LEAST_STANDING);
    worker->trust = (uint32_t)(worker->standing - worker->standing * late / MFAB_TRUST_ONE / 2);
    best_standing = worker->standing > best_standing ? worker->standing : best_standing;
    best_trust = worker->trust > best_trust ? worker->trust : best_trust;
  }
  /* Only ratios matter: when all are equally late, all keep their trust. */
  for (uint32_t rank = 0; rank < count; rank++) {
    mfab_rank_trust_t *worker = &ranks[rank];
    worker->standing = clamp((uint64_t)worker->standing * MFAB_TRUST_ONE / best_standing, LEAST_STANDING);
    worker->trust = (uint32_t)((uint64_t)worker->trust * MFAB_TRUST_ONE / best_trust);
  }
}
