#include "consensus/vote/books.h"

#include "local/error.h"

#include <stdlib.h>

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

struct mfab_books {
  const mfab_charter_t *charter;
  uint32_t home;
  uint32_t producer_count;
  uint16_t *producers; /* its own, by rising id */
  uint16_t *own_index; /* by index in the charter */
  uint32_t ended[MFAB_ENDINGS];
  dealings_t *workers;
  mfab_holds_t *holds;
  page_t pages[MFAB_INSIGHT_LAG];
};

mfab_status_t mfab_books_create(const mfab_charter_t *charter, uint32_t home, mfab_books_t **books) {
  mfab_books_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the account of tiles");
  made->charter = charter;
  made->home = home;
  made->producers = malloc((charter->producers + 1) * sizeof *made->producers);
  made->own_index = malloc((charter->producers + 1) * sizeof *made->own_index);
  made->workers = calloc(charter->terms.ranks, sizeof *made->workers);
  bool complete = made->producers && made->own_index && made->workers;
  for (uint32_t i = 0; complete && i < charter->producers; i++) {
    made->own_index[i] = (uint16_t)made->producer_count;
    if (charter->holdings[i].home == home)
      made->producers[made->producer_count++] = (uint16_t)charter->holdings[i].producer;
  }
  for (uint32_t i = 0; complete && i < MFAB_INSIGHT_LAG; i++) {
    made->pages[i].harvests = calloc(made->producer_count + 1, sizeof(harvest_t));
    made->pages[i].looks = malloc((charter->terms.focus + 1) * sizeof(mfab_look_t));
    complete = made->pages[i].harvests && made->pages[i].looks;
  }
  if (!complete || (!charter->terms.no_hold && mfab_holds_create(charter, home, &made->holds) < 0)) {
    mfab_books_destroy(made);
    return mfab_fail_memory("the account of tiles");
  }
  *books = made;
  return MFAB_OK;
}

void mfab_books_destroy(mfab_books_t *books) {
  if (!books)
    return;
  for (uint32_t i = 0; i < MFAB_INSIGHT_LAG; i++) {
    free(books->pages[i].harvests);
    free(books->pages[i].looks);
  }
  mfab_holds_destroy(books->holds);
  free(books->producers);
  free(books->own_index);
  free(books->workers);
  free(books);
}

mfab_holds_t *mfab_books_holds(mfab_books_t *books) {
  return books->holds;
}

/* A round's ballot empties the page that its own tiles then use. */
static uint32_t page_of(const mfab_books_t *books, uint64_t round) {
  return books->charter->terms.live ? 0 : (uint32_t)(round % MFAB_INSIGHT_LAG);
}

void mfab_books_sent(mfab_books_t *books, const mfab_errand_t *errand) {
  books->workers[errand->worker].load++;
  books->pages[page_of(books, errand->round)].open++;
}

void mfab_books_reassign(mfab_books_t *books, mfab_errand_t *errand,
                         bool (*is_present)(const void *context, int rank), const void *context) {
  books->workers[errand->worker].load--;
  errand->worker = (uint16_t)books->home;
  for (uint32_t rank = 0; rank < books->charter->terms.ranks; rank++)
    if (books->workers[rank].load < books->workers[errand->worker].load && is_present(context, (int)rank))
      errand->worker = (uint16_t)rank;
  books->workers[errand->worker].load++;
}

static void note_look(mfab_books_t *books, page_t *page, const mfab_errand_t *errand, float insight) {
  mfab_look_t look = {errand->round, errand->producer, errand->tile, errand->held ? 0 : errand->merit,
                      insight >= 0.5F};
  page->has_finds |= look.found;
  if (books->charter->terms.live)
    mfab_holds_learn(books->holds, look);
  else
    page->looks[page->look_count++] = look;
}

/* A held tile was not chosen for its scores, so it says nothing of who gave them. */
static void note_insight(mfab_books_t *books, page_t *page, const mfab_errand_t *errand, float insight) {
  uint32_t reading = mfab_reading(insight);
  if (!reading || errand->held)
    return;
  uint32_t found = (reading - 1) / (MFAB_SCORE_ONE / (MFAB_INSIGHT_ONE + 1));
  harvest_t *harvest = &page->harvests[books->own_index[books->charter->index_of[errand->producer]]];
  page->written = true;
  harvest->insight.count++;
  harvest->insight.sum += found;
  if (found <= MFAB_INSIGHT_ONE / 2 && errand->note.score >= harvest->dull)
    harvest->dull = errand->note.score + 1;
  for (uint32_t o = 0; o < books->charter->terms.observers; o++) {
    uint32_t vote = errand->note.votes >> (MFAB_VOTE_BITS * o) & ((1U << MFAB_VOTE_BITS) - 1);
    if (vote == MFAB_VOTE_NONE)
      continue;
    page->observers[o].count += found;
    page->observers[o].sum += (uint64_t)found * (vote - MFAB_VOTE_BELOW);
  }
}

void mfab_books_ended(mfab_books_t *books, const mfab_errand_t *errand, mfab_outcome_t outcome, float insight,
                      uint64_t age) {
  page_t *page = &books->pages[page_of(books, errand->round)];
  dealings_t *worker = &books->workers[errand->worker];
  page->open--;
  worker->load--;
  if (outcome == MFAB_OUTCOME_RELEASED) {
    books->ended[MFAB_ANALYSED]++;
    worker->analysed++;
    note_insight(books, page, errand, insight);
    if (books->holds)
      note_look(books, page, errand, insight);
  } else if (outcome == MFAB_OUTCOME_LOST || outcome == MFAB_OUTCOME_CLOSED) {
    age = MFAB_AGE_LOST;
  } else {
    books->ended[outcome == MFAB_OUTCOME_EXPIRED ? MFAB_EXPIRED : MFAB_DEMOTED]++;
    age += MFAB_INSIGHT_LAG; /* a tile that was shed is late, however soon that was */
  }
  worker->ages.count++;
  worker->ages.sum += age < MFAB_AGE_LOST ? age : MFAB_AGE_LOST;
}

uint64_t mfab_books_open(const mfab_books_t *books) {
  uint64_t open = 0;
  for (uint32_t i = 0; i < MFAB_INSIGHT_LAG; i++)
    open += books->pages[i].open;
  return open;
}

bool mfab_books_ready(const mfab_books_t *books, uint64_t round) {
  return books->charter->terms.live || !books->pages[page_of(books, round)].open;
}

int mfab_books_laggard(const mfab_books_t *books) {
  int laggard = -1;
  uint32_t most = 0;
  for (uint32_t rank = 0; rank < books->charter->terms.ranks; rank++) {
    if (books->workers[rank].load > most) {
      most = books->workers[rank].load;
      laggard = (int)rank;
    }
  }
  return laggard;
}

static mfab_entry_t *enter(mfab_entry_t *next, mfab_account_t account, uint32_t id, figures_t figures) {
  if (figures.count)
    *next++ = (mfab_entry_t){.key = mfab_entry_key(account, id), .count = figures.count, .sum = figures.sum};
  return next;
}

static mfab_entry_t *report_page(const mfab_books_t *books, page_t *page, mfab_entry_t *next) {
  for (uint32_t o = 0; o < MFAB_MAX_OBSERVERS; o++) {
    next = enter(next, MFAB_ACCOUNT_OBSERVER, o, page->observers[o]);
    page->observers[o] = (figures_t){0};
  }
  for (uint32_t i = 0; i < books->producer_count; i++)
    if (page->harvests[i].dull)
      next = enter(next, MFAB_ACCOUNT_DULL, books->producers[i], (figures_t){1, page->harvests[i].dull - 1});
  for (uint32_t i = 0; i < books->producer_count; i++) {
    next = enter(next, MFAB_ACCOUNT_PRODUCER, books->producers[i], page->harvests[i].insight);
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

uint32_t mfab_books_report(mfab_books_t *books, const mfab_ballot_head_t *head, uint64_t round,
                           mfab_entry_t *entries) {
  uint32_t ranks = books->charter->terms.ranks;
  bool in_round = head->motion == MFAB_MOTION_ROUND; /* settling moves no trust, so it changes no choice */
  page_t *page = &books->pages[page_of(books, round)];
  mfab_entry_t *next = entries;
  for (uint32_t ending = 0; ending < MFAB_ENDINGS; ending++) {
    next = enter(next, MFAB_ACCOUNT_ENDED, ending, (figures_t){books->ended[ending], 0});
    books->ended[ending] = 0;
  }
  if (in_round && page->look_count)
    learn_looks(books->holds, page);
  if (in_round && page->written)
    next = report_page(books, page, next);
  for (uint32_t rank = 0; rank < ranks; rank++) {
    dealings_t *worker = &books->workers[rank];
    next =
        enter(next, MFAB_ACCOUNT_LOAD, rank, (figures_t){worker->load + worker->analysed, worker->analysed});
    worker->analysed = 0;
  }
  for (uint32_t rank = 0; in_round && rank < ranks; rank++) {
    figures_t *ages = &books->workers[rank].ages;
    if (ages->count)
      next = enter(next, MFAB_ACCOUNT_RATING, mfab_rating_id(ranks, head->step, rank, books->home), *ages);
    *ages = (figures_t){0};
  }
  return (uint32_t)(next - entries);
}
