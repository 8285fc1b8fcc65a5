/* What no quick run can show: a history of months, of many ranks, and the words for its figures. */
#include "launch/site/outputs/history.h"
#include "launch/site/outputs/words.h"
#include "tests/support/harness.h"

enum { RANKS = 100 };

START_TEST(samples_cover_a_run_of_any_length_evenly) {
  static history_t history;
  mfab_rank_telemetry_t ranks[RANKS] = {0};
  mfab_telemetry_t agreed = {.ranks = ranks};
  uint64_t random = (uint64_t)_i + 1;
  history_start(&history, RANKS);
  for (double seconds = 0, due = 0; seconds < 100 * 86400.0;) {
    for (int rank = 0; rank < RANKS; rank++)
      ranks[rank] = (mfab_rank_telemetry_t){.analysed = (uint64_t)seconds, .trust = rank == 14 ? 0.25F : 1};
    due = history_add_sample(&history, &agreed, seconds);
    ck_assert(due > seconds && history.count <= HISTORY_SAMPLES + 1);
    for (uint32_t i = 1; seconds > 1 && i < history.count; i++)
      ck_assert_double_lt(history.samples[i].seconds - history.samples[i - 1].seconds, seconds / 30);
    seconds = due + (double)(test_random(&random) % 1000) * 1e-6;
  }
  const sample_t *last = &history.samples[history.count - 1];
  uint64_t analysed = 0;
  for (int band = 0; band < band_count(RANKS, HISTORY_BANDS); band++)
    analysed += last->analysed[band];
  ck_assert_uint_eq(analysed, RANKS * (uint64_t)last->seconds);
  ck_assert(history.samples[0].seconds == 0 && last->trust[0] == 1 && last->trust[1] == 0.25F);
}
END_TEST

START_TEST(bands_hold_every_rank_and_none_is_empty) {
  for (int ranks = 1; ranks <= MFAB_MAX_RANKS; ranks++) {
    int count = band_count(ranks, MATRIX_BANDS);
    ck_assert(count <= MATRIX_BANDS && (ranks - 1) / band_size(ranks, MATRIX_BANDS) == count - 1);
  }
}
END_TEST

START_TEST(figures_read_well_at_their_edges) {
  const struct {
    words_t words;
    const char *expected;
  } cases[] = {{count_words(0), "0"},
               {count_words(1002003), "1,002,003"},
               {count_words(UINT64_MAX), "18,446,744,073,709,551,615"},
               {amount_words(999.6), "1,000"},
               {amount_words(999600), "1M"},
               {bytes_words(999600), "1 MB"},
               {duration_words(0.0009996), "1 ms"},
               {duration_words(59.6), "1:00"},
               {duration_words(90061), "25:01:01"},
               {share_words(0.00001), "0.1%"},
               {share_words(0.99999), "99.9%"},
               {share_words(1), "100%"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    ck_assert_str_eq(cases[i].words.text, cases[i].expected);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("history");
  TCase *cases = tcase_create("history");
  tcase_add_loop_test(cases, samples_cover_a_run_of_any_length_evenly, 0, 2);
  tcase_add_test(cases, bands_hold_every_rank_and_none_is_empty);
  tcase_add_test(cases, figures_read_well_at_their_edges);
  suite_add_tcase(suite, cases);
  return suite;
}
