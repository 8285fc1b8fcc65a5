#include "launch/bench/bench.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

double bench_ratio(const bench_row_t *row) {
  if (row->value <= 0 || row->baseline_value <= 0)
    return 0;
  return strcmp(row->unit, "us") == 0 ? row->baseline_value / row->value : row->value / row->baseline_value;
}

mfab_status_t bench_report(bench_t *bench, const bench_row_t *row) {
  if (mfab_launcher_rank() != 0)
    return MFAB_OK;
  bench_row_t *rows = realloc(bench->rows, (bench->row_count + 1) * sizeof *rows);
  if (!rows)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a row");
  bench->rows = rows;
  if (bench->row_count == 0)
    printf("%-26s %10s %-4s %7s %5s %8s %8s %8s  %s\n", "row", "value", "unit", "ratio", "wrong", "p50 us",
           "p95 us", "p99 us", "baseline");
  rows[bench->row_count++] = *row;
  printf("%-26s %10.5g %-4s %7.3f %5" PRIu64, row->name, row->value, row->unit, bench_ratio(row), row->wrong);
  if (row->p50_us > 0)
    printf(" %8.4g %8.4g %8.4g", row->p50_us, row->p95_us, row->p99_us);
  else
    printf(" %8s %8s %8s", "-", "-", "-");
  printf("  %.5g, %s\n", row->baseline_value, row->baseline);
  return fflush(stdout) == 0 ? MFAB_OK : mfab_fail(MFAB_ERR_SYSTEM, "cannot write to standard output");
}

static int order(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double bench_quantile(double *samples, size_t count, double share) {
  qsort(samples, count, sizeof *samples, order);
  size_t index = (size_t)(share * (double)count);
  return count > 0 ? samples[index < count ? index : count - 1] : 0;
}
