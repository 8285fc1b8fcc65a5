#include "consensus/decide/place.h"

#include "local/error.h"

#include <stdlib.h>

enum { TILE_CREDIT = 1 << 16 };

mfab_status_t mfab_placer_init(mfab_placer_t *placer, const mfab_terms_t *terms) {
  placer->terms = terms;
  placer->workers = calloc(terms->ranks, sizeof *placer->workers);
  placer->next_waiting = calloc(terms->focus + 1, sizeof *placer->next_waiting);
  placer->by_credit = calloc(2 * (size_t)terms->ranks, sizeof *placer->by_credit);
  placer->open = calloc(terms->ranks, sizeof *placer->open);
  return placer->workers && placer->next_waiting && placer->by_credit && placer->open
             ? MFAB_OK
             : mfab_fail_memory("placement");
}

void mfab_placer_free(mfab_placer_t *placer) {
  free(placer->workers);
  free(placer->next_waiting);
  free(placer->by_credit);
  free(placer->open);
}

/* Workers whose share would pass their free slots get just those. Leaves the tiles and the trust of the
 * others in `*tiles` and `*trust`. */
static void fill_short_workers(mfab_placer_t *placer, uint64_t *tiles, uint64_t *trust) {
  for (bool changed = true; changed;) {
    changed = false;
    for (uint32_t rank = 0; rank < placer->terms->ranks; rank++) {
      mfab_worker_t *worker = &placer->workers[rank];
      if (worker->filled || *tiles * worker->trust < worker->free_slots * *trust)
        continue;
      worker->filled = changed = true;
      worker->quota = worker->free_slots;
      *tiles -= worker->quota;
      *trust -= worker->trust;
    }
  }
}

/* Adds each worker's share to its credit, and grants the whole tiles in it. Returns the tiles left, which
 * is negative when debts from earlier rounds left too much credit with the others. */
static int64_t grant_whole_shares(mfab_placer_t *placer, uint64_t tiles, uint64_t trust) {
  int64_t left = (int64_t)tiles;
  uint64_t trust_so_far = 0;
  uint64_t credit_so_far = 0;
  for (uint32_t rank = 0; rank < placer->terms->ranks; rank++) {
    mfab_worker_t *worker = &placer->workers[rank];
    if (worker->filled)
      continue;
    /* Rounding the running total makes the shares add up exactly. */
    trust_so_far += worker->trust;
    uint64_t share = tiles * TILE_CREDIT * trust_so_far / trust - credit_so_far;
    credit_so_far += share;
    worker->credit += (int64_t)share;
    int64_t whole = worker->credit > 0 ? worker->credit / TILE_CREDIT : 0;
    worker->quota = whole < worker->free_slots ? (uint32_t)whole : worker->free_slots;
    worker->credit -= (int64_t)worker->quota * TILE_CREDIT;
    left -= worker->quota;
  }
  return left;
}

/* Gives `left` tiles to the workers with the most credit, or takes them from those with the least. */
static void grant_remainders(mfab_placer_t *placer, int64_t left) {
  int step = left > 0 ? 1 : -1;
  while (left) {
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < placer->terms->ranks; rank++) {
      const mfab_worker_t *worker = &placer->workers[rank];
      if (!worker->filled && worker->quota != (step > 0 ? worker->free_slots : 0))
        placer->by_credit[count++] = (mfab_ranked_t){(uint64_t)(INT64_MAX / 2 + step * worker->credit), rank};
    }
    const mfab_ranked_t *sorted = mfab_sort(placer->by_credit, count);
    for (uint32_t i = 0; i < count && left; i++, left -= step) {
      mfab_worker_t *worker = &placer->workers[sorted[i].index];
      worker->quota += (uint32_t)step;
      worker->credit -= (int64_t)step * TILE_CREDIT;
    }
  }
}

/* Returns the sum of the quotas. */
static uint32_t set_quotas(mfab_placer_t *placer, uint32_t wanted) {
  uint64_t slots = 0;
  uint64_t trust = 0;
  for (uint32_t rank = 0; rank < placer->terms->ranks; rank++) {
    mfab_worker_t *worker = &placer->workers[rank];
    worker->quota = worker->waiting = 0;
    worker->filled = !worker->trust;
    slots += worker->filled ? 0 : worker->free_slots;
    trust += worker->trust;
  }
  uint32_t placed = wanted < slots ? wanted : (uint32_t)slots;
  uint64_t tiles = placed;
  fill_short_workers(placer, &tiles, &trust);
  if (trust)
    grant_remainders(placer, grant_whole_shares(placer, tiles, trust));
  return placed;
}

static void try_give(mfab_placer_t *placer, mfab_choice_t *choice, int32_t rank) {
  if (choice->rank < 0 && rank >= 0 && placer->workers[rank].quota) {
    placer->workers[rank].quota--;
    choice->rank = rank;
  }
}

/* Sends waiting tiles over the links that cost exactly `cost`, to the `*open` open ranks, from which
 * it drops those that it fills. Returns the next higher cost that it met. */
static uint32_t use_links(mfab_placer_t *placer, mfab_choice_t *choices, uint32_t cost, uint32_t *open) {
  const mfab_terms_t *terms = placer->terms;
  uint32_t next_cost = UINT32_MAX;
  for (uint32_t turn = 0; turn < terms->ranks; turn++) {
    uint32_t from = (placer->first_home + turn) % terms->ranks;
    mfab_worker_t *home = &placer->workers[from];
    for (uint32_t i = *open; home->waiting && i-- > 0;) {
      uint32_t to = placer->open[i];
      uint32_t link = terms->link_cost(terms->link_context, from, to);
      if (link > cost) {
        next_cost = link < next_cost ? link : next_cost;
        continue;
      }
      mfab_worker_t *worker = &placer->workers[to];
      for (; home->waiting && worker->quota; home->waiting--, worker->quota--) {
        choices[home->first_waiting].rank = (int32_t)to;
        home->first_waiting = placer->next_waiting[home->first_waiting];
      }
      if (!worker->quota)
        placer->open[i] = placer->open[--*open];
    }
  }
  return next_cost;
}

uint32_t mfab_place(mfab_placer_t *placer, const uint16_t *tags, mfab_choice_t *choices, uint32_t count) {
  uint32_t placed = set_quotas(placer, count);
  if (placer->terms->ranks == 1) {
    for (uint32_t i = 0; i < placed; i++)
      choices[i].rank = 0;
    return placed;
  }
  for (uint32_t i = 0; placer->terms->pin && i < placed; i++)
    try_give(placer, &choices[i], mfab_tag_rank(tags[i]));
  mfab_worker_t *workers = placer->workers;
  for (uint32_t i = 0; i < placed; i++) {
    mfab_worker_t *home = &workers[choices[i].home];
    if (choices[i].rank >= 0)
      continue;
    if (home->quota) {
      home->quota--;
      choices[i].rank = choices[i].home;
    } else {
      placer->next_waiting[i] = home->first_waiting;
      home->first_waiting = i;
      home->waiting++;
    }
  }
  uint32_t open = 0;
  for (uint32_t rank = 0; rank < placer->terms->ranks; rank++)
    if (placer->workers[rank].quota)
      placer->open[open++] = rank;
  for (uint32_t cost = 0; open;)
    cost = use_links(placer, choices, cost, &open);
  placer->first_home = placer->first_home + 1 < placer->terms->ranks ? placer->first_home + 1 : 0;
  return placed;
}
