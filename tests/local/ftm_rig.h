/* Short forms for driving a focus mailbox, and an owner that writes down what it hears. */
#ifndef MFAB_TESTS_FTM_RIG_H
#define MFAB_TESTS_FTM_RIG_H

#include "tests/local/pbm_rig.h"

#include <mailfab/ftm.h>

MFAB_BEGIN_DECLS

enum { LEDGER_TAGS = 1 << 15, TENSOR_BYTES = 4096 };

/* By the item's tag. */
typedef struct ledger {
  unsigned total;
  unsigned calls[LEDGER_TAGS];
  mfab_outcome_t outcomes[LEDGER_TAGS];
  float insights[LEDGER_TAGS];
} ledger_t;

extern ledger_t ledger;
extern const mfab_owner_t ledger_owner;
extern unsigned char *tensor_memory; /* TENSOR_BYTES on the test device */

void ledger_clear(void);
/* A case whose tests each start with an empty ledger and with `tensor_memory`. */
TCase *add_ftm_case(Suite *suite, const char *name);
/* For loop tests: the host's, and on a GPU also MFAB_PLACEMENT_GPU. */
int placement_count(void);

mfab_ftm_t *make_ftm(mfab_ftm_options_t options);
mfab_ftm_t *make_placed_ftm(uint32_t capacity, int placement);
/* 64 bytes of `tensor_memory`. */
mfab_item_t item_tagged(uint64_t tag);
/* With `ledger_owner`, on the test stream. */
mfab_status_t push_item(mfab_ftm_t *ftm, mfab_item_t item);
mfab_lease_t expect_tag(mfab_ftm_t *ftm, uint64_t tag);
void expect_no_item(mfab_ftm_t *ftm);
/* Releases on the test stream, waits for it, and runs the callbacks. */
void release_now(mfab_ftm_t *ftm, mfab_lease_t lease);
void settle(mfab_ftm_t *ftm);
/* Also checks that the counters add up. */
mfab_ftm_stats_t ftm_stats(mfab_ftm_t *ftm);
void assert_heard_once(uint64_t tag, mfab_outcome_t outcome);

MFAB_END_DECLS
#endif
