/* The workload of `mailfab bench route`. Its data is a function of ranks and rows, so any rank can check any.
 */
#ifndef MAILFAB_BENCH_ROUTE_H
#define MAILFAB_BENCH_ROUTE_H

#include "launch/bench/bench.h"

MFAB_BEGIN_DECLS

enum { ROUTE_EXPERTS = 256, ROUTE_TOP_K = 8, ROUTE_ROUTINGS = 8, ROUTE_ALIGNMENT = 128 };

typedef struct route_workload {
  mfab_device_t *device;
  mfab_stream_t stream;
  uint32_t rank;
  uint32_t ranks;
  uint32_t tokens;
  uint32_t width;
  bool grouped;

  uint32_t generation; /* of the answers */

  /* For each routing, sender, token and k. */
  struct route_choice *choices;
  uint64_t rows_to[MFAB_ROUTE_MAX_RANKS]; /* from this rank, in all routings together */
  unsigned char *scratch;                 /* pinned */
  size_t scratch_bytes;

  mfab_rows_t rows[ROUTE_ROUTINGS];
  mfab_arrivals_t arrivals;
  mfab_groups_t groups;
  mfab_answers_t answers;
  uint16_t *sums;
  uint32_t *missing;
  void *allocations[16];
  size_t allocation_count;
} route_workload_t;

/* Takes a workload that is filled in up to `grouped`, and has its `arrivals`. Free it after an error too. */
mfab_status_t route_workload_make(route_workload_t *workload);
mfab_status_t route_workload_allocate(route_workload_t *workload, size_t bytes, void *place);
mfab_status_t route_workload_free(route_workload_t *workload);
mfab_status_t route_workload_poison(route_workload_t *workload);
/* Writes answers that differ from all before. All ranks do so between the same dispatch and its combine. */
mfab_status_t route_workload_answer(route_workload_t *workload);
/* Adds the rows that arrived wrong, and the sums that are, in the last step, which had this routing. */
mfab_status_t route_workload_check(route_workload_t *workload, uint32_t routing, uint64_t *wrong);

/* A graph of what `queue` puts on the stream. */
mfab_status_t route_graph_capture(mfab_status_t (*queue)(void *context), void *context, mfab_stream_t stream,
                                  void **graph);
mfab_status_t route_graph_launch(void *graph, mfab_stream_t stream);
mfab_status_t route_graph_destroy(void *graph);

MFAB_END_DECLS
#endif
