/* mailfab bench route: a dispatch and its combine, beside a copy of the bytes that they must move. */
#include "launch/bench/route.h"
#include "launch/bench/link.h"

#include <stdio.h>

enum { WIDTH = 7168, QUICK_WIDTH = 256, QUICK_MOST_TOKENS = 256, FIXTURE_BYTES = 256 };

typedef struct shape {
  const char *name;
  uint32_t tokens;
  bool grouped;
  uint32_t laps; /* through all the routings, in one repeat */
  int repeats;
} shape_t;

typedef struct trial {
  route_workload_t workload;
  mfab_router_t *router;
  uint32_t laps;
  uint64_t laps_done;
  unsigned char *copied;
  size_t copied_bytes[2]; /* out and back, in one step */
  void *graphs[2];        /* of routing and of copying; null where the calls cannot be captured */
} trial_t;

static uint64_t bytes_out(const route_workload_t *workload) {
  return workload->width + workload->width / MFAB_ROUTE_FP8_BLOCK * sizeof(float) +
         ROUTE_TOP_K * (sizeof(int32_t) + sizeof(float)) + sizeof(int32_t);
}

static uint64_t bytes_back(const route_workload_t *workload) {
  return workload->width * sizeof(uint16_t);
}

static mfab_status_t queue_routing(void *context) {
  trial_t *trial = context;
  route_workload_t *workload = &trial->workload;
  mfab_status_t status = MFAB_OK;
  for (uint32_t step = 0; status >= 0 && step < trial->laps * ROUTE_ROUTINGS; step++) {
    status = mfab_router_dispatch(trial->router, 0, &workload->rows[step % ROUTE_ROUTINGS],
                                  workload->grouped ? &workload->groups : NULL, workload->stream);
    if (status >= 0)
      status = mfab_router_combine(trial->router, 0, &workload->answers, workload->sums, workload->missing,
                                   workload->stream);
  }
  return status;
}

static mfab_status_t queue_copies(void *context) {
  trial_t *trial = context;
  size_t out = trial->copied_bytes[0];
  size_t both = out + trial->copied_bytes[1];
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < 2 * trial->laps * ROUTE_ROUTINGS; i++)
    status =
        mfab_memory_copy(trial->workload.device, trial->copied + both + i % 2 * out,
                         trial->copied + i % 2 * out, trial->copied_bytes[i % 2], trial->workload.stream);
  return status;
}

static mfab_status_t play(trial_t *trial, void *graph, mfab_status_t (*queue)(void *)) {
#if MAILFAB_HAS_CUDA
  mfab_status_t status = graph ? route_graph_launch(graph, trial->workload.stream) : queue(trial);
#else
  (void)graph;
  mfab_status_t status = queue(trial);
#endif
  return status < 0 ? status : mfab_router_check(trial->router, trial->workload.stream);
}

static mfab_status_t poison(link_fixture_t *fixture, void *context) {
  (void)fixture;
  return route_workload_poison(&((trial_t *)context)->workload);
}

static mfab_status_t run_routing(link_fixture_t *fixture, void *context) {
  (void)fixture;
  trial_t *trial = context;
  trial->laps_done += trial->laps;
  return play(trial, trial->graphs[0], queue_routing);
}

static mfab_status_t run_copies(link_fixture_t *fixture, void *context) {
  (void)fixture;
  trial_t *trial = context;
  return play(trial, trial->graphs[1], queue_copies);
}

/* A link must have carried each row that has an expert there once each way, in every step, and no more. */
static mfab_status_t check(link_fixture_t *fixture, void *context) {
  trial_t *trial = context;
  route_workload_t *workload = &trial->workload;
  for (int peer = 0; peer < fixture->ranks; peer++) {
    mfab_route_traffic_t traffic = {.size = sizeof traffic};
    mfab_status_t status = mfab_router_get_traffic(trial->router, peer, &traffic, fixture->stream);
    if (status < 0)
      return status;
    uint64_t rows = workload->rows_to[peer] * trial->laps_done;
    fixture->wrong +=
        traffic.bytes_out != rows * bytes_out(workload) || traffic.bytes_back != rows * bytes_back(workload);
  }
  return route_workload_check(workload, ROUTE_ROUTINGS - 1, &fixture->wrong);
}

/* The timed steps keep their answers, and so could not show an early read. This lap changes them at each
 * step. */
static mfab_status_t check_a_lap(link_fixture_t *fixture, trial_t *trial) {
  route_workload_t *workload = &trial->workload;
  mfab_status_t status = MFAB_OK;
  for (uint32_t routing = 0; status >= 0 && routing < ROUTE_ROUTINGS; routing++) {
    status = mfab_router_dispatch(trial->router, 0, &workload->rows[routing],
                                  workload->grouped ? &workload->groups : NULL, workload->stream);
    if (status >= 0)
      status = route_workload_answer(workload);
    if (status >= 0)
      status = mfab_router_combine(trial->router, 0, &workload->answers, workload->sums, workload->missing,
                                   workload->stream);
    if (status >= 0)
      status = route_workload_check(workload, routing, &fixture->wrong);
    if (status >= 0) /* the next dispatch would overwrite what a peer is checking */
      status = link_barrier(fixture);
  }
  trial->laps_done++;
  return status;
}

static mfab_status_t print_traffic(const link_fixture_t *fixture, const trial_t *trial) {
  for (int peer = 1; fixture->rank == 0 && peer < fixture->ranks; peer++) {
    mfab_route_traffic_t traffic = {.size = sizeof traffic};
    mfab_status_t status = mfab_router_get_traffic(trial->router, peer, &traffic, fixture->stream);
    if (status < 0)
      return status;
    double steps = (double)trial->laps_done * ROUTE_ROUTINGS;
    printf("  a step from rank 0 to rank %d: %.1f rows, %.0f bytes out and %.0f back\n", peer,
           (double)traffic.rows / steps, (double)traffic.bytes_out / steps,
           (double)traffic.bytes_back / steps);
  }
  return MFAB_OK;
}

static mfab_status_t prepare(trial_t *trial) {
  route_workload_t *workload = &trial->workload;
  mfab_router_info_t info = {.size = sizeof info};
  mfab_status_t status = mfab_router_get_info(trial->router, &info);
  if (status >= 0)
    status = mfab_router_get_arrivals(trial->router, 0, &workload->arrivals);
  if (status >= 0)
    status = route_workload_make(workload);
  uint64_t rows = 0;
  for (uint32_t peer = 0; peer < workload->ranks; peer++)
    rows += workload->rows_to[peer];
  trial->copied_bytes[0] = (rows * bytes_out(workload) / ROUTE_ROUTINGS) & ~(size_t)255;
  trial->copied_bytes[1] = (rows * bytes_back(workload) / ROUTE_ROUTINGS) & ~(size_t)255;
  if (status >= 0)
    status = route_workload_allocate(workload, 2 * (trial->copied_bytes[0] + trial->copied_bytes[1]),
                                     &trial->copied);
#if MAILFAB_HAS_CUDA
  if (status >= 0 && info.on_stream)
    status = route_graph_capture(queue_routing, trial, workload->stream, &trial->graphs[0]);
  if (status >= 0 && info.on_stream)
    status = route_graph_capture(queue_copies, trial, workload->stream, &trial->graphs[1]);
#endif
  return status;
}

static mfab_status_t measure(link_fixture_t *fixture, trial_t *trial, const shape_t *shape) {
  link_comparison_t comparison = {.name = shape->name,
                                  .unit = "us",
                                  .amount = trial->laps * ROUTE_ROUTINGS,
                                  .repeats = fixture->bench->quick ? 2 : shape->repeats,
                                  .ends_everywhere = true,
                                  .measured = {poison, run_routing, check},
                                  .baseline = "a copy of the bytes that move",
                                  .reference = {NULL, run_copies, NULL},
                                  .context = trial};
  mfab_status_t status = mfab_fabric_agree(fixture->fabric, prepare(trial));
  if (status >= 0)
    status = check_a_lap(fixture, trial);
  if (status >= 0)
    status = link_compare(fixture, &comparison);
  return status < 0 ? status : print_traffic(fixture, trial);
}

/* After a failure the fabric's close frees the router. */
static mfab_status_t route_row(link_fixture_t *fixture, const shape_t *shape) {
  bool quick = fixture->bench->quick;
  uint32_t width = quick ? QUICK_WIDTH : WIDTH;
  uint32_t tokens = quick && shape->tokens > QUICK_MOST_TOKENS ? QUICK_MOST_TOKENS : shape->tokens;
  trial_t trial = {.workload = {fixture->device, fixture->stream, (uint32_t)fixture->rank,
                                (uint32_t)fixture->ranks, tokens, width, shape->grouped,
                                .arrivals.size = sizeof(mfab_arrivals_t)},
                   .laps = quick || fixture->info.backend == MFAB_BACKEND_CPU ? 1 : shape->laps};
  mfab_router_options_t options = {.size = sizeof options,
                                   .experts = ROUTE_EXPERTS,
                                   .top_k = ROUTE_TOP_K,
                                   .max_rows = tokens,
                                   .row_bytes = width,
                                   .scale_count = width / MFAB_ROUTE_FP8_BLOCK,
                                   .answer_bytes = (uint32_t)bytes_back(&trial.workload),
                                   .flights = 1};
  mfab_status_t status = mfab_router_open(fixture->fabric, &options, &trial.router);
  if (status < 0)
    return status;
  status = measure(fixture, &trial, shape);
#if MAILFAB_HAS_CUDA
  for (int i = 0; i < 2; i++)
    status = first_error(status, route_graph_destroy(trial.graphs[i]));
#endif
  if (status >= 0)
    status = mfab_router_close(trial.router);
  return first_error(status, route_workload_free(&trial.workload));
}

mfab_status_t bench_route(bench_t *bench) {
  static const shape_t shapes[] = {{"route.1", 1, false, 25, 21},
                                   {"route.128", 128, false, 25, 21},
                                   {"route.128.grouped", 128, true, 25, 11},
                                   {"route.4096", 4096, false, 4, 5}};
  link_fixture_t fixture;
  mfab_status_t status =
      link_fixture_open(&fixture, bench, MPI_COMM_NULL, &bench->options, FIXTURE_BYTES, FIXTURE_BYTES);
  for (size_t i = 0; status >= 0 && i < sizeof shapes / sizeof *shapes; i++)
    status = route_row(&fixture, &shapes[i]);
  return link_fixture_close(&fixture, status);
}
