/* mailfab bench: picks the suite, and writes its rows. */
#include "launch/bench/bench.h"
#include "launch/command/commands.h"
#include "launch/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT_S 10.0 /* for the reader of --json, if that is a pipe */

static const struct {
  const char *name;
  mfab_status_t (*run)(bench_t *bench);
} suites[] = {{"local", bench_local},
              {"link", bench_link},
              {"consensus", bench_consensus},
              {"pipeline", bench_pipeline}};
enum { SUITES = sizeof suites / sizeof *suites };

static void write_rows(const bench_t *bench, output_t *json) {
  output_print(json, "[");
  for (const bench_row_t *row = bench->rows; row < bench->rows + bench->row_count; row++) {
    output_print(json, "%s\n {\"name\":\"%s\",\"value\":%.6g,\"unit\":\"%s\",\"baseline\":",
                 row > bench->rows ? "," : "", row->name, row->value, row->unit);
    output_print_string(json, row->baseline);
    output_print(json, ",\"baseline_value\":%.6g,\"ratio\":%.4g,\"wrong\":%" PRIu64, row->baseline_value,
                 bench_ratio(row), row->wrong);
    if (row->p50_us > 0)
      output_print(json, ",\"p50_us\":%.6g,\"p95_us\":%.6g,\"p99_us\":%.6g", row->p50_us, row->p95_us,
                   row->p99_us);
    output_print(json, "}");
  }
  output_print(json, "\n]\n");
}

static mfab_status_t run_suite(bench_t *bench, size_t suite, output_t *json) {
  mfab_status_t status = suites[suite].run(bench);
  if (status < 0)
    return status;
  write_rows(bench, json);
  if ((status = output_close(json)) < 0)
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
    return mfab_fail(MFAB_ERR_ARGUMENT, "bench takes one suite: local, link, consensus or pipeline");
  bench_t bench = {.options = options_for_fabric(options), .quick = options->quick};
  output_t json;
  mfab_status_t status = output_open(&json, mfab_launcher_rank() == 0 ? options->json : NULL, TIMEOUT_S);
  if (status >= 0)
    status = run_suite(&bench, suite, &json);
  (void)output_close(&json); /* still open only after a failure, and then empty */
  free(bench.rows);
  return status;
}
