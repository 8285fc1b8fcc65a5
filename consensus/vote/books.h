/* A home's account of the tiles that it has sent out, from which it writes its ballots' ledgers. */
#ifndef MFAB_CONSENSUS_BOOKS_H
#define MFAB_CONSENSUS_BOOKS_H

#include "consensus/score/holds.h"
#include "consensus/vote/ballot.h"

MFAB_BEGIN_DECLS

/* What a home remembers of a tile until it ends. */
typedef struct mfab_errand {
  uint64_t round;
  mfab_note_t note;
  uint32_t tile;
  uint32_t merit;
  bool held;
  uint16_t producer;
  uint16_t worker;
} mfab_errand_t;

typedef struct mfab_books mfab_books_t;

mfab_status_t mfab_books_create(const mfab_charter_t *charter, uint32_t home, mfab_books_t **books);
void mfab_books_destroy(mfab_books_t *books);

/* They learn from a tile when its insight is reported. NULL if the terms want none. */
mfab_holds_t *mfab_books_holds(mfab_books_t *books);

void mfab_books_sent(mfab_books_t *books, const mfab_errand_t *errand);
/* Moves a tile to the present worker that holds the fewest of this home's. */
void mfab_books_reassign(mfab_books_t *books, mfab_errand_t *errand,
                         bool (*is_present)(const void *context, int rank), const void *context);
/* `age` counts the decisions taken since the tile's own. */
void mfab_books_ended(mfab_books_t *books, const mfab_errand_t *errand, mfab_outcome_t outcome, float insight,
                      uint64_t age);

/* The tiles that are out. */
uint64_t mfab_books_open(const mfab_books_t *books);
/* Whether the insight that the ballot for `round` must carry has come. */
bool mfab_books_ready(const mfab_books_t *books, uint64_t round);
/* The worker that holds the most of this home's tiles, or -1. */
int mfab_books_laggard(const mfab_books_t *books);

/* Writes the ledger of the ballot with this head, at most mfab_ballot_most_entries, and forgets what it
 * reported. Returns the number of entries. */
uint32_t mfab_books_report(mfab_books_t *books, const mfab_ballot_head_t *head, uint64_t round,
                           mfab_entry_t *entries);

MFAB_END_DECLS
#endif
