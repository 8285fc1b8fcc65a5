/* mailfab bench: picks the suite, and writes its rows. */
#include "launch/bench/bench.h"
#include "launch/command/commands.h"
#include "launch/command/json_file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char *name;
  mfab_status_t (*run)(bench_t *bench);
} suites[] = {{"local", bench_local},         {"link", bench_link},         {"fabric", bench_fabric},
              {"consensus", bench_consensus}, {"pipeline", bench_pipeline}, {"route", bench_route}};
enum { SUITES = sizeof suites / sizeof *suites };

#if MAILFAB_HAS_JANSSON
static json_t *figure(double value) {
  return isfinite(value) ? json_real(value) : json_null();
}

/* A row without percentiles has no keys for them. */
static json_t *percentile(const bench_row_t *row, double value) {
  return row->p50_us > 0 ? figure(value) : NULL;
}

static json_t *describe_row(const bench_row_t *row) {
  return json_pack("{ss so ss ss so so sI so* so* so*}", "name", row->name, "value", figure(row->value),
                   "unit", row->unit, "baseline", row->baseline, "baseline_value",
                   figure(row->baseline_value), "ratio", figure(bench_ratio(row)), "wrong",
                   (json_int_t)row->wrong, "p50_us", percentile(row, row->p50_us), "p95_us",
                   percentile(row, row->p95_us), "p99_us", percentile(row, row->p99_us));
}

static mfab_status_t write_rows(const bench_t *bench, json_file_t *file) {
  json_t *rows = json_array();
  for (size_t i = 0; i < bench->row_count; i++)
    rows = with_element(rows, describe_row(&bench->rows[i]));
  return json_file_write(file, rows);
}
#endif

static mfab_status_t run_suite(bench_t *bench, size_t suite, json_file_t *json) {
  mfab_status_t status = suites[suite].run(bench);
#if MAILFAB_HAS_JANSSON
  if (status >= 0)
    status = write_rows(bench, json);
#else
  (void)json;
#endif
  if (status < 0)
    return status;
  for (size_t i = 0; i < bench->row_count; i++)
    if (bench->rows[i].wrong > 0)
      return mfab_fail(MFAB_ERR_STATE, "%s delivered wrong data, so its figure does not count",
                       bench->rows[i].name);
  return MFAB_OK;
}

mfab_status_t command_bench(const options_t *options) {
  size_t suite = options->operand_count == 1 ? 0 : SUITES;
  while (suite < SUITES && strcmp(suites[suite].name, options->operands[0]) != 0)
    suite++;
  if (suite == SUITES)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "bench takes one suite: local, link, fabric, consensus, pipeline or route");
  bench_t bench = {.options = options_for_fabric(options), .quick = options->quick};
  json_file_t json;
  mfab_status_t status = json_file_open(&json, options->json);
  if (status >= 0)
    status = run_suite(&bench, suite, &json);
  json_file_close(&json);
  free(bench.rows);
  return status;
}
