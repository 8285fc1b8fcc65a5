/* A home's account of the tiles that it has sent out, from which it writes its ballots' entries. */
#ifndef MFAB_CONSENSUS_LEDGER_H
#define MFAB_CONSENSUS_LEDGER_H

#include "consensus/score/holds.h"
#include "consensus/vote/ballot.h"

MFAB_BEGIN_DECLS

/* What a home remembers of a tile until it ends. */
typedef struct mfab_assignment {
  uint64_t round;
  mfab_note_t note;
  uint32_t tile;
  uint32_t merit;
  bool held;
  uint16_t producer;
  uint16_t worker;
} mfab_assignment_t;

typedef struct mfab_ledger mfab_ledger_t;

mfab_status_t mfab_ledger_create(const mfab_config_t *config, uint32_t home, mfab_ledger_t **ledger);
void mfab_ledger_destroy(mfab_ledger_t *ledger);
/* Changes over to the next config; the last must still exist. Tiles that are out are counted as before, but
 * those that the config does not keep teach nothing of their producers. */
mfab_status_t mfab_ledger_reconfigure(mfab_ledger_t *ledger, const mfab_config_t *config);

/* The home's holds, which learn from a tile when its insight is reported. NULL if holds are turned off. */
mfab_holds_t *mfab_ledger_holds(mfab_ledger_t *ledger);

void mfab_ledger_sent(mfab_ledger_t *ledger, const mfab_assignment_t *assignment);
/* Moves a tile to the present worker that holds the fewest of this home's. */
void mfab_ledger_reassign(mfab_ledger_t *ledger, mfab_assignment_t *assignment,
                          bool (*is_present)(const void *context, int rank), const void *context);
/* `age` counts the decisions taken since the tile's own. */
void mfab_ledger_ended(mfab_ledger_t *ledger, const mfab_assignment_t *assignment, mfab_outcome_t outcome,
                       float insight, uint64_t age);

/* The tiles that are out. */
uint64_t mfab_ledger_open(const mfab_ledger_t *ledger);
/* Whether the insight that the ballot for `round` must carry has come. */
bool mfab_ledger_ready(const mfab_ledger_t *ledger, uint64_t round);
/* The worker that holds the most of this home's tiles, or -1. */
int mfab_ledger_straggler(const mfab_ledger_t *ledger);

/* Writes the entries of the ballot with this head, at most mfab_ballot_most_entries, and forgets what it
 * reported. Returns the number of entries. */
uint32_t mfab_ledger_report(mfab_ledger_t *ledger, const mfab_ballot_head_t *head, uint64_t round,
                            mfab_entry_t *entries);

MFAB_END_DECLS
#endif
