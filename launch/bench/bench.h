/* What the benchmark suites share. Suites use the public API only. */
#ifndef MAILFAB_BENCH_H
#define MAILFAB_BENCH_H

#include "launch/gpu.h"
#include "launch/now.h"

#include <mailfab/mailfab.h>

MFAB_BEGIN_DECLS

/* The ratio follows from the unit: "us" is a time, and "M/s" and "GB/s" are rates. */
typedef struct bench_row {
  char name[48];
  double value;
  const char *unit;
  const char *baseline; /* timed in the same run, in the same unit */
  double baseline_value;
  uint64_t wrong;
  double p50_us; /* of single repeats; 0 where the row has none */
  double p95_us;
  double p99_us;
} bench_row_t;

/* A suite opens its own device or fabrics from `options`, and makes its GPU current with gpu_use. */
typedef struct bench {
  mfab_fabric_options_t options;
  bool quick;
  bench_row_t *rows;
  size_t row_count;
} bench_t;

/* Adds a row, and prints it. Every rank may call it; only rank 0's rows count. */
mfab_status_t bench_report(bench_t *bench, const bench_row_t *row);

/* The ratio is above 1 when mailfab is the faster. */
double bench_ratio(const bench_row_t *row);

/* Sorts the samples, and returns the one at `share` of them: 0.5 is the median. */
double bench_quantile(double *samples, size_t count, double share);

static inline mfab_status_t first_error(mfab_status_t so_far, mfab_status_t next) {
  return so_far < 0 ? so_far : next;
}

mfab_status_t bench_local(bench_t *bench);
mfab_status_t bench_link(bench_t *bench);
mfab_status_t bench_fabric(bench_t *bench);
mfab_status_t bench_consensus(bench_t *bench);
mfab_status_t bench_pipeline(bench_t *bench);
mfab_status_t bench_route(bench_t *bench);

MFAB_END_DECLS
#endif
