/* Short forms for driving a peripheral mailbox on the test device. Each fails the test on an error. */
#ifndef MFAB_TESTS_PBM_RIG_H
#define MFAB_TESTS_PBM_RIG_H

#include "tests/local/records.h"
#include "tests/support/harness.h"

#include <mailfab/pbm.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

MFAB_BEGIN_DECLS

mfab_pbm_t *make_pbm(uint64_t capacity, uint32_t record_bytes);
/* Its counters start at `position`. */
mfab_pbm_t *make_pbm_at(uint64_t capacity, uint32_t record_bytes, uint64_t position);
mfab_subscription_t *subscribe(mfab_pbm_t *pbm, mfab_delivery_t delivery);

mfab_pbm_stats_t pbm_stats(mfab_pbm_t *pbm);
mfab_subscription_stats_t subscription_stats(mfab_subscription_t *subscription);
mfab_pbm_view_t push_view(mfab_pbm_t *pbm);
mfab_pbm_view_t pop_view(mfab_subscription_t *subscription);

/* Zeroed pageable memory, for free(). */
void *host_alloc(size_t bytes);
void fill_records(void *records, size_t record_bytes, uint64_t first_id, uint64_t count);
void assert_records(const void *records, size_t record_bytes, uint64_t first_id, uint64_t count);

/* Offers the records with ids from `first_id` on, and returns how many went in. */
uint64_t push_ids(mfab_pbm_t *pbm, uint64_t first_id, uint64_t count);
/* Asks for `most` records, and must get exactly `count`, with ids from `first_id` on. */
void expect_ids(mfab_subscription_t *subscription, uint64_t most, uint64_t first_id, uint64_t count);

/* Waits for the test stream, on which a call returned `status` without waiting. */
void finish_queued(mfab_status_t status);

MFAB_END_DECLS
#endif
