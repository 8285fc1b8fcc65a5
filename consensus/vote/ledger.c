#include "consensus/vote/ledger.h"

#include "local/error.h"

#include <stdlib.h>
#include <string.h>

typedef struct figures {
  uint32_t count;
  uint64_t sum;
} figures_t;

typedef struct harvest {
  figures_t insight;
  uint32_t dull; /* as a reading */
} harvest_t;

/* The insight of one round of a lossless run. A live run has one page for all. */
typedef struct page {
  uint64_t open;
  bool written;
  figures_t observers[MFAB_MAX_OBSERVERS];
  harvest_t *harvests; /* by own producer */
  mfab_look_t *looks;
  uint32_t look_count;
  bool has_finds;
} page_t;

typedef struct dealings {
  uint32_t load;
  uint32_t analysed;
  figures_t ages;
} dealings_t;

struct mfab_ledger {
  const mfab_config_t *config;
  uint32_t home;
  uint32_t producer_count;
  uint16_t *producers; /* its own, by rising id */
  uint16_t *own_index; /* by index in the config */
  uint32_t ended[MFAB_ENDINGS];
  dealings_t *workers;
  mfab_holds_t *holds;
  page_t pages[MFAB_INSIGHT_LAG];
};

mfab_status_t mfab_ledger_create(const mfab_config_t *config, uint32_t home, mfab_ledger_t **ledger) {
  mfab_ledger_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the account of tiles");
  made->config = config;
  made->home = home;
  made->producers = malloc((config->producers + 1) * sizeof *made->producers);
  made->own_index = malloc((config->producers + 1) * sizeof *made->own_index);
  made->workers = calloc(config->terms.ranks, sizeof *made->workers);
  bool complete = made->producers && made->own_index && made->workers;
  for (uint32_t i = 0; complete && i < config->producers; i++) {
    made->own_index[i] = (uint16_t)made->producer_count;
    if (config->holdings[i].home == home)
      made->producers[made->producer_count++] = (uint16_t)config->holdings[i].producer;
  }
  for (uint32_t i = 0; complete && i < MFAB_INSIGHT_LAG; i++) {
    made->pages[i].harvests = calloc(made->producer_count + 1, sizeof(harvest_t));
    made->pages[i].looks = malloc((config->terms.focus + 1) * sizeof(mfab_look_t));
    complete = made->pages[i].harvests && made->pages[i].looks;
  }
  if (!complete || (!config->terms.no_hold && mfab_holds_create(config, home, &made->holds) < 0)) {
    mfab_ledger_destroy(made);
    return mfab_fail_memory("the account of tiles");
  }
  *ledger = made;
  return MFAB_OK;
}

void mfab_ledger_destroy(mfab_ledger_t *ledger) {
  if (!ledger)
    return;
  for (uint32_t i = 0; i < MFAB_INSIGHT_LAG; i++) {
    free(ledger->pages[i].harvests);
    free(ledger->pages[i].looks);
  }
  mfab_holds_destroy(ledger->holds);
  free(ledger->producers);
  free(ledger->own_index);
  free(ledger->workers);
  free(ledger);
}

static void inherit_page(const mfab_ledger_t *ledger, page_t *page, const mfab_ledger_t *from,
                         const page_t *earlier) {
  harvest_t *harvests = page->harvests;
  mfab_look_t *looks = page->looks;
  *page = *earlier;
  page->harvests = harvests;
  page->looks = looks;
  page->look_count = 0;
  for (uint32_t i = 0; i < ledger->producer_count; i++)
    if (mfab_config_keeps(ledger->config, ledger->producers[i]))
      harvests[i] = earlier->harvests[from->own_index[from->config->index_of[ledger->producers[i]]]];
  for (uint32_t i = 0; i < earlier->look_count; i++)
    if (mfab_config_keeps(ledger->config, earlier->looks[i].producer))
      looks[page->look_count++] = earlier->looks[i];
}

mfab_status_t mfab_ledger_reconfigure(mfab_ledger_t *ledger, const mfab_config_t *config) {
  mfab_ledger_t *next = NULL;
  mfab_status_t status = mfab_ledger_create(config, ledger->home, &next);
  if (!next)
    return status;
  memcpy(next->ended, ledger->ended, sizeof next->ended);
  memcpy(next->workers, ledger->workers, config->terms.ranks * sizeof *next->workers);
  for (uint32_t i = 0; i < MFAB_INSIGHT_LAG; i++)
    inherit_page(next, &next->pages[i], ledger, &ledger->pages[i]);
  if (next->holds)
    mfab_holds_inherit(next->holds, ledger->holds, ledger->home);
  mfab_ledger_t former = *ledger;
  *ledger = *next;
  *next = former;
  mfab_ledger_destroy(next);
  return MFAB_OK;
}

mfab_holds_t *mfab_ledger_holds(mfab_ledger_t *ledger) {
  return ledger->holds;
}

/* A round's ballot empties the page that its own tiles then use. */
static uint32_t page_of(const mfab_ledger_t *ledger, uint64_t round) {
  return ledger->config->terms.live ? 0 : (uint32_t)(round % MFAB_INSIGHT_LAG);
}

void mfab_ledger_sent(mfab_ledger_t *ledger, const mfab_assignment_t *assignment) {
  ledger->workers[assignment->worker].load++;
  ledger->pages[page_of(ledger, assignment->round)].open++;
}

void mfab_ledger_reassign(mfab_ledger_t *ledger, mfab_assignment_t *assignment,
                          bool (*is_present)(const void *context, int rank), const void *context) {
  ledger->workers[assignment->worker].load--;
  assignment->worker = (uint16_t)ledger->home;
  for (uint32_t rank = 0; rank < ledger->config->terms.ranks; rank++)
    if (ledger->workers[rank].load < ledger->workers[assignment->worker].load &&
        is_present(context, (int)rank))
      assignment->worker = (uint16_t)rank;
  ledger->workers[assignment->worker].load++;
}

static void note_look(mfab_ledger_t *ledger, page_t *page, const mfab_assignment_t *assignment,
                      float insight) {
  mfab_look_t look = {assignment->round, assignment->producer, assignment->tile,
                      assignment->held ? 0 : assignment->merit, insight >= 0.5F};
  page->has_finds |= look.found;
  if (ledger->config->terms.live)
    mfab_holds_learn(ledger->holds, look);
  else
    page->looks[page->look_count++] = look;
}

static bool is_current(const mfab_ledger_t *ledger, const mfab_assignment_t *assignment) {
  return assignment->round >= ledger->config->round ||
         mfab_config_has_tiles_of(ledger->config, assignment->producer, assignment->round);
}

static void note_harvest(mfab_ledger_t *ledger, page_t *page, const mfab_assignment_t *assignment,
                         uint32_t found) {
  harvest_t *harvest = &page->harvests[ledger->own_index[ledger->config->index_of[assignment->producer]]];
  harvest->insight.count++;
  harvest->insight.sum += found;
  if (found <= MFAB_INSIGHT_ONE / 2 && assignment->note.score >= harvest->dull)
    harvest->dull = assignment->note.score + 1;
}

/* A held tile was not chosen for its scores, so it says nothing of who gave them. */
static void note_insight(mfab_ledger_t *ledger, page_t *page, const mfab_assignment_t *assignment,
                         float insight) {
  uint32_t reading = mfab_reading(insight);
  if (!reading || assignment->held)
    return;
  uint32_t found = (reading - 1) / (MFAB_SCORE_ONE / (MFAB_INSIGHT_ONE + 1));
  page->written = true;
  if (is_current(ledger, assignment))
    note_harvest(ledger, page, assignment, found);
  for (uint32_t o = 0; o < ledger->config->terms.observers; o++) {
    uint32_t vote = assignment->note.votes >> (MFAB_VOTE_BITS * o) & ((1U << MFAB_VOTE_BITS) - 1);
    if (vote == MFAB_VOTE_NONE)
      continue;
    page->observers[o].count += found;
    page->observers[o].sum += (uint64_t)found * (vote - MFAB_VOTE_BELOW);
  }
}

void mfab_ledger_ended(mfab_ledger_t *ledger, const mfab_assignment_t *assignment, mfab_outcome_t outcome,
                       float insight, uint64_t age) {
  page_t *page = &ledger->pages[page_of(ledger, assignment->round)];
  dealings_t *worker = &ledger->workers[assignment->worker];
  page->open--;
  worker->load--;
  if (outcome == MFAB_OUTCOME_RELEASED) {
    ledger->ended[MFAB_ANALYSED]++;
    worker->analysed++;
    note_insight(ledger, page, assignment, insight);
    if (ledger->holds && is_current(ledger, assignment))
      note_look(ledger, page, assignment, insight);
  } else if (outcome == MFAB_OUTCOME_LOST || outcome == MFAB_OUTCOME_CLOSED) {
    age = MFAB_AGE_LOST;
  } else {
    ledger->ended[outcome == MFAB_OUTCOME_EXPIRED ? MFAB_EXPIRED : MFAB_DEMOTED]++;
    age += MFAB_INSIGHT_LAG; /* a tile that was shed is late, however soon that was */
  }
  worker->ages.count++;
  worker->ages.sum += age < MFAB_AGE_LOST ? age : MFAB_AGE_LOST;
}

uint64_t mfab_ledger_open(const mfab_ledger_t *ledger) {
  uint64_t open = 0;
  for (uint32_t i = 0; i < MFAB_INSIGHT_LAG; i++)
    open += ledger->pages[i].open;
  return open;
}

bool mfab_ledger_ready(const mfab_ledger_t *ledger, uint64_t round) {
  return ledger->config->terms.live || !ledger->pages[page_of(ledger, round)].open;
}

int mfab_ledger_straggler(const mfab_ledger_t *ledger) {
  int straggler = -1;
  uint32_t most = 0;
  for (uint32_t rank = 0; rank < ledger->config->terms.ranks; rank++) {
    if (ledger->workers[rank].load > most) {
      most = ledger->workers[rank].load;
      straggler = (int)rank;
    }
  }
  return straggler;
}

static mfab_entry_t *enter(mfab_entry_t *next, mfab_account_t account, uint32_t id, figures_t figures) {
  if (figures.count)
    *next++ = (mfab_entry_t){.key = mfab_entry_key(account, id), .count = figures.count, .sum = figures.sum};
  return next;
}

static mfab_entry_t *report_page(const mfab_ledger_t *ledger, page_t *page, mfab_entry_t *next) {
  for (uint32_t o = 0; o < MFAB_MAX_OBSERVERS; o++) {
    next = enter(next, MFAB_ACCOUNT_OBSERVER, o, page->observers[o]);
    page->observers[o] = (figures_t){0};
  }
  for (uint32_t i = 0; i < ledger->producer_count; i++)
    if (page->harvests[i].dull)
      next = enter(next, MFAB_ACCOUNT_DULL, ledger->producers[i], (figures_t){1, page->harvests[i].dull - 1});
  for (uint32_t i = 0; i < ledger->producer_count; i++) {
    next = enter(next, MFAB_ACCOUNT_PRODUCER, ledger->producers[i], page->harvests[i].insight);
    page->harvests[i] = (harvest_t){0};
  }
  page->written = false;
  return next;
}

/* The ballot waits for this, so a job without finds skips it. */
static void learn_looks(mfab_holds_t *holds, page_t *page) {
  for (uint32_t i = 0; i < page->look_count && (page->has_finds || mfab_holds_any(holds)); i++)
    mfab_holds_learn(holds, page->looks[i]);
  page->look_count = 0;
  page->has_finds = false;
}

uint32_t mfab_ledger_report(mfab_ledger_t *ledger, const mfab_ballot_head_t *head, uint64_t round,
                            mfab_entry_t *entries) {
  uint32_t ranks = ledger->config->terms.ranks;
  bool in_round = head->motion == MFAB_MOTION_ROUND; /* settling moves no trust, so it changes no choice */
  page_t *page = &ledger->pages[page_of(ledger, round)];
  mfab_entry_t *next = entries;
  for (uint32_t ending = 0; ending < MFAB_ENDINGS; ending++) {
    next = enter(next, MFAB_ACCOUNT_ENDED, ending, (figures_t){ledger->ended[ending], 0});
    ledger->ended[ending] = 0;
  }
  if (in_round && page->look_count)
    learn_looks(ledger->holds, page);
  if (in_round && page->written)
    next = report_page(ledger, page, next);
  for (uint32_t rank = 0; rank < ranks; rank++) {
    dealings_t *worker = &ledger->workers[rank];
    next =
        enter(next, MFAB_ACCOUNT_LOAD, rank, (figures_t){worker->load + worker->analysed, worker->analysed});
    worker->analysed = 0;
  }
  for (uint32_t rank = 0; in_round && rank < ranks; rank++) {
    figures_t *ages = &ledger->workers[rank].ages;
    if (ages->count)
      next = enter(next, MFAB_ACCOUNT_RATING, mfab_rating_id(ranks, head->step, rank, ledger->home), *ages);
    *ages = (figures_t){0};
  }
  return (uint32_t)(next - entries);
}
