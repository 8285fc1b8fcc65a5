#include "consensus/score/holds.h"

#include "consensus/tally.h"
#include "local/error.h"

#include <stdlib.h>

enum {
  FIRM_AFTER_MS = MFAB_BEATS_FOR_FIRM_HOLD * MFAB_BEAT_MS,
  LONGEST_FIND_MS = 2 * MFAB_BEAT_MS, /* at a low rate, a few finds in a row are as likely to be passers-by */
  REST_AFTER_MS = 10000,
  REST_PERIOD_MS = MFAB_MOST_INTERVAL_MS,
};

/* Its frames are counted by the rounds in which any of its tiles was looked at. */
typedef struct producer {
  uint32_t first; /* its tile 0 among the streaks */
  uint32_t frames;
  uint64_t gap; /* the rounds between its last two frames */
  uint64_t next_round;
} producer_t;

typedef struct streak {
  uint32_t frame;     /* of the last find */
  uint32_t best : 25; /* merit */
  uint32_t changed : 1;
  uint16_t found_ms; /* for how long it has had finds, until it is firm */
  uint16_t idle_ms;  /* for how long only the hold has kept it in focus */
} streak_t;

typedef struct place {
  uint32_t producer;
  uint32_t tile;
} place_t;

/* The arrays are touched only where something was found. */
struct mfab_holds {
  const mfab_config_t *config;
  producer_t *producers; /* in the config's order */
  streak_t *streaks;
  place_t *changes;
  uint32_t change_count;
  uint32_t held;
  uint32_t interval_ms; /* 0 while it is not known */
};

mfab_status_t mfab_holds_create(const mfab_config_t *config, uint32_t home, mfab_holds_t **holds) {
  mfab_holds_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the holds on tiles");
  uint32_t tiles = 0;
  made->config = config;
  made->producers = calloc(config->producers + 1, sizeof *made->producers);
  for (uint32_t i = 0; made->producers && i < config->producers; i++) {
    made->producers[i].first = tiles;
    tiles += config->holdings[i].home == home ? config->holdings[i].tiles : 0;
  }
  made->streaks = calloc(tiles + 1, sizeof *made->streaks);
  made->changes = malloc((tiles + 1) * sizeof *made->changes);
  if (!made->producers || !made->streaks || !made->changes) {
    mfab_holds_destroy(made);
    return mfab_fail_memory("the holds on tiles");
  }
  *holds = made;
  return MFAB_OK;
}

void mfab_holds_destroy(mfab_holds_t *holds) {
  if (!holds)
    return;
  free(holds->producers);
  free(holds->streaks);
  free(holds->changes);
  free(holds);
}

static streak_t *streak_at(const mfab_holds_t *holds, place_t place) {
  return &holds->streaks[holds->producers[holds->config->index_of[place.producer]].first + place.tile];
}

void mfab_holds_inherit(mfab_holds_t *holds, const mfab_holds_t *from, uint32_t home) {
  const mfab_config_t *config = holds->config;
  holds->interval_ms = from->interval_ms;
  for (uint32_t i = 0; i < config->producers; i++) {
    const mfab_holding_t *holding = &config->holdings[i];
    if (holding->home != home || !mfab_config_keeps(config, holding->producer))
      continue;
    const producer_t *earlier = &from->producers[from->config->index_of[holding->producer]];
    holds->producers[i].frames = earlier->frames;
    holds->producers[i].gap = earlier->gap;
    holds->producers[i].next_round = earlier->next_round;
    for (uint32_t tile = 0; (from->held || from->change_count) && tile < holding->tiles; tile++) {
      streak_t streak = from->streaks[earlier->first + tile];
      if (streak.found_ms || streak.changed)
        holds->streaks[holds->producers[i].first + tile] = streak;
      holds->held += streak.found_ms > 0;
    }
  }
  for (uint32_t i = 0; i < from->change_count; i++)
    if (mfab_config_keeps(config, from->changes[i].producer))
      holds->changes[holds->change_count++] = from->changes[i];
}

void mfab_holds_set_interval(mfab_holds_t *holds, uint32_t interval_ms) {
  holds->interval_ms = interval_ms;
}

static uint32_t round_ms(const mfab_holds_t *holds) {
  return holds->interval_ms ? holds->interval_ms : MFAB_BEAT_MS;
}

/* A slow camera beside a fast one has no frame in most rounds. */
static uint32_t find_ms(const mfab_holds_t *holds, const producer_t *producer) {
  uint64_t ms = holds->interval_ms ? holds->interval_ms * producer->gap : MFAB_BEAT_MS;
  return ms < LONGEST_FIND_MS ? (uint32_t)ms : LONGEST_FIND_MS;
}

/* A firm hold stays below its tile's best merit, so that a newcomer of the same kind gets a look. */
static uint32_t hold_of(const mfab_holds_t *holds, streak_t streak) {
  if (streak.found_ms < FIRM_AFTER_MS)
    return streak.found_ms > 0;
  uint32_t period = streak.idle_ms < REST_AFTER_MS ? 0 : REST_PERIOD_MS / round_ms(holds);
  period = period < MFAB_MOST_HOLD_PERIOD ? period : MFAB_MOST_HOLD_PERIOD;
  return period << MFAB_MERIT_BITS | (1 + streak.best / 8 * 7);
}

/* A find that the score has earned shows that the tile changes, and takes back twice its time. */
static void count_idleness(streak_t *streak, bool earned, uint32_t interval_ms) {
  int32_t idle_ms = streak->idle_ms + (earned ? -2 : 1) * (int32_t)interval_ms;
  streak->idle_ms = (uint16_t)(idle_ms < 0 ? 0 : idle_ms < REST_AFTER_MS ? idle_ms : REST_AFTER_MS);
}

/* A doorway gives a find whenever its score is high, and yet nobody stands in it. So a gap of more than a
 * beat, and more than a frame, ends a streak that is not firm yet. */
static void extend(const mfab_holds_t *holds, streak_t *streak, const producer_t *producer, uint32_t merit) {
  uint32_t ms = find_ms(holds, producer);
  uint32_t most_skipped = ms < MFAB_BEAT_MS ? MFAB_BEAT_MS / ms : 1;
  bool firm = streak->found_ms >= FIRM_AFTER_MS;
  if (!streak->found_ms || (!firm && producer->frames - streak->frame > 1 + most_skipped))
    *streak = (streak_t){.changed = streak->changed};
  streak->found_ms += firm ? 0 : ms;
  streak->best = merit > streak->best ? merit : streak->best;
  streak->frame = producer->frames;
  count_idleness(streak, merit > 0, ms > round_ms(holds) ? ms : round_ms(holds));
}

bool mfab_holds_any(const mfab_holds_t *holds) {
  return holds->held > 0;
}

void mfab_holds_learn(mfab_holds_t *holds, mfab_look_t look) {
  if (!look.found && !holds->held)
    return;
  place_t place = {look.producer, look.tile};
  streak_t *streak = streak_at(holds, place);
  uint32_t before = hold_of(holds, *streak);
  producer_t *producer = &holds->producers[holds->config->index_of[look.producer]];
  if (look.round >= producer->next_round) {
    producer->frames++;
    producer->gap = look.round + 1 - producer->next_round;
    producer->next_round = look.round + 1;
  }
  if (look.found)
    extend(holds, streak, producer, look.merit);
  else if (before)
    streak->found_ms = 0;
  holds->held += (streak->found_ms > 0) - (before > 0);
  if (hold_of(holds, *streak) == before || streak->changed)
    return;
  streak->changed = true;
  holds->changes[holds->change_count++] = place;
}

bool mfab_holds_take_change(mfab_holds_t *holds, uint32_t *producer, uint32_t *tile, uint32_t *hold) {
  if (holds->change_count == 0)
    return false;
  place_t place = holds->changes[--holds->change_count];
  streak_t *streak = streak_at(holds, place);
  streak->changed = false;
  *producer = place.producer;
  *tile = place.tile;
  *hold = hold_of(holds, *streak);
  return true;
}
