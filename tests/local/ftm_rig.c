#include "tests/local/ftm_rig.h"

static void write_down(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  ledger_t *book = context;
  size_t tag = item->tag % LEDGER_TAGS;
  __atomic_add_fetch(&book->total, 1, __ATOMIC_RELAXED);
  book->calls[tag]++;
  book->outcomes[tag] = outcome;
  book->insights[tag] = insight;
}

ledger_t ledger;
const mfab_owner_t ledger_owner = {write_down, &ledger};
unsigned char *tensor_memory;

void ledger_clear(void) {
  memset(&ledger, 0, sizeof ledger);
}

static void set_up(void) {
  ledger_clear();
  tensor_memory = test_alloc(MFAB_MEMORY_DEVICE, TENSOR_BYTES);
}

static void tear_down(void) {
  test_free(MFAB_MEMORY_DEVICE, tensor_memory);
}

TCase *add_ftm_case(Suite *suite, const char *name) {
  TCase *tests = tcase_create(name);
  tcase_add_checked_fixture(tests, set_up, tear_down);
  suite_add_tcase(suite, tests);
  return tests;
}

int placement_count(void) {
  return test_backend == MFAB_BACKEND_CUDA ? 2 : 1;
}

mfab_ftm_t *make_ftm(mfab_ftm_options_t options) {
  mfab_ftm_t *ftm = NULL;
  options.size = sizeof options;
  assert_ok(mfab_ftm_create(test_device, &options, &ftm));
  return ftm;
}

mfab_ftm_t *make_placed_ftm(uint32_t capacity, int placement) {
  return make_ftm((mfab_ftm_options_t){.capacity = capacity, .placement = (mfab_placement_t)placement});
}

mfab_item_t item_tagged(uint64_t tag) {
  return (mfab_item_t){.tensor = {tensor_memory, {MFAB_DTYPE_FLOAT, 32, 1}, 1, {16}, {1}}, .tag = tag};
}

mfab_status_t push_item(mfab_ftm_t *ftm, mfab_item_t item) {
  return mfab_ftm_try_push(ftm, &item, &ledger_owner, test_stream);
}

mfab_lease_t expect_tag(mfab_ftm_t *ftm, uint64_t tag) {
  mfab_lease_t lease = {0};
  assert_ok(mfab_ftm_try_pop(ftm, &lease, test_stream));
  ck_assert_uint_eq(lease.item.tag, tag);
  return lease;
}

void expect_no_item(mfab_ftm_t *ftm) {
  mfab_lease_t lease;
  assert_status(mfab_ftm_try_pop(ftm, &lease, test_stream), MFAB_EMPTY);
}

void settle(mfab_ftm_t *ftm) {
  assert_ok(mfab_stream_finish(test_device, test_stream));
  assert_ok(mfab_ftm_progress(ftm));
}

void release_now(mfab_ftm_t *ftm, mfab_lease_t lease) {
  assert_ok(mfab_ftm_release(ftm, &lease, MFAB_NO_INSIGHT, test_stream));
  settle(ftm);
}

mfab_ftm_stats_t ftm_stats(mfab_ftm_t *ftm) {
  mfab_ftm_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_ftm_get_stats(ftm, &stats));
  ck_assert_uint_eq(stats.offered, stats.refused + stats.depth + stats.leased + stats.released +
                                       stats.expired + stats.dropped + stats.demoted);
  return stats;
}

void assert_heard_once(uint64_t tag, mfab_outcome_t outcome) {
  if (ledger.calls[tag] != 1 || ledger.outcomes[tag] != outcome)
    ck_abort_msg("the owner of item %ju heard %u times, last of outcome %d, and not once of %d",
                 (uintmax_t)tag, ledger.calls[tag], (int)ledger.outcomes[tag], (int)outcome);
}
