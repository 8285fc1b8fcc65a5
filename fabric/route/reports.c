/* What a router says of itself: its faults, its memory and its traffic. */
#include "fabric/route/router_state.h"

static uint64_t absent_ranks(const mfab_router_t *router) {
  uint64_t absent = 0;
  for (uint32_t rank = 0; rank < router->jobs[0].ranks; rank++)
    absent |= mfab_load(&router->board->absent[rank]) << rank;
  return absent;
}

mfab_status_t mfab_route_report(mfab_router_t *router) {
  uint64_t record = 0;
  for (int kind = ROUTE_TOO_MANY; record == 0 && kind < ROUTE_FAULTS; kind++)
    record = mfab_load(&router->board->faults[kind]);
  if (record == 0)
    return absent_ranks(router) ? MFAB_LOST : MFAB_OK;
  mfab_store(&router->board->faults[record >> 56], 0);
  uint32_t subject = record >> 32 & ROUTE_SUBJECT_MASK;
  uint32_t value = (uint32_t)record;
  switch (record >> 56) {
  case ROUTE_BAD_ID:
    return mfab_fail(MFAB_ERR_ARGUMENT, "row %u has the id %d%s; an id is -1, or from 0 to %u", subject,
                     (int32_t)value, value == INT32_MAX || value == 1U << 31 ? " or beyond" : "",
                     router->options.experts - 1);
  case ROUTE_TOO_MANY:
    return mfab_fail(MFAB_ERR_LIMIT,
                     "rank %u brought %u rows, and none was sent: raise the router's max_rows of %u, or take "
                     "several turns",
                     subject, value, router->options.max_rows);
  case ROUTE_OVERFLOW:
    return mfab_fail(MFAB_ERR_LIMIT,
                     "the groups of rank %u needed a capacity of %u rows, so it answered none", subject,
                     value);
  default:
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "the rows or answers of rank %u differ from those of rank %u in size or type, or in "
                     "their tags (in Python, whether they have gradients)",
                     subject, router->jobs[0].rank);
  }
}

/* A flight has two meetings of up to two deadlines each, which the fabric's own deadline does not allow for.
 */
static mfab_status_t finish(const mfab_router_t *router, mfab_stream_t stream) {
  uint64_t start_ns = mfab_clock_ns();
  for (;;) {
    bool is_last = mfab_clock_ns() - start_ns >= 4 * router->jobs[0].timeout_ns;
    mfab_status_t status = mfab_stream_finish(router->fabric->device, stream);
    if (status != MFAB_ERR_TIMEOUT || is_last)
      return status;
  }
}

mfab_status_t mfab_router_check(mfab_router_t *router, mfab_stream_t stream) {
  if (!router)
    return mfab_fail_null(__func__, "the router");
  mfab_status_t status = finish(router, stream);
  return status < 0 ? status : mfab_route_report(router);
}

mfab_status_t mfab_router_get_info(const mfab_router_t *router, mfab_router_info_t *info) {
  if (!router)
    return mfab_fail_null(__func__, "the router");
  const route_job_t *job = &router->jobs[0];
  mfab_router_info_t ours = {.size = sizeof ours,
                             .first_expert = route_first_expert(job, job->rank),
                             .local_experts = job->local_experts,
                             .memory_bytes = router->memory_bytes,
                             .absent = absent_ranks(router),
                             .on_stream = !job->hosted};
  for (uint32_t flight = 0; flight < MFAB_ROUTE_MAX_FLIGHTS; flight++)
    ours.in_flight |= (uint32_t)(router->stages[flight] != ROUTE_IDLE) << flight;
  return mfab_sized_write(info, &ours, sizeof ours);
}

mfab_status_t mfab_router_get_arrivals(const mfab_router_t *router, uint32_t flight,
                                       mfab_arrivals_t *arrivals) {
  mfab_status_t status = mfab_route_check_flight(router, flight, __func__);
  if (status < 0)
    return status;
  const route_job_t *job = &router->jobs[flight];
  mfab_arrivals_t ours = {.size = sizeof ours,
                          .counts = route_flight(job)->counts,
                          .rows = route_share_of(job, 0, ROUTE_ROWS),
                          .scales = (const float *)route_share_of(job, 0, ROUTE_SCALES),
                          .experts = (const int32_t *)route_share_of(job, 0, ROUTE_EXPERTS),
                          .weights = (const float *)route_share_of(job, 0, ROUTE_WEIGHTS),
                          .origins = (const int32_t *)route_share_of(job, 0, ROUTE_ORIGINS),
                          .answers = route_share_of(job, 0, ROUTE_ANSWERS),
                          .row_stride = job->share_bytes[ROUTE_ROWS],
                          .scale_stride = job->share_bytes[ROUTE_SCALES] / sizeof(float)};
  return mfab_sized_write(arrivals, &ours, sizeof ours);
}

mfab_status_t mfab_router_get_traffic(mfab_router_t *router, int rank, mfab_route_traffic_t *traffic,
                                      mfab_stream_t stream) {
  if (!router)
    return mfab_fail_null(__func__, "the router");
  if ((uint32_t)rank >= router->jobs[0].ranks)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: there is no rank %d among %u", __func__, rank,
                     router->jobs[0].ranks);
  mfab_route_traffic_t ours = {.size = sizeof ours};
  uint64_t *counts = router->board->traffic;
  for (uint32_t flight = 0; flight < router->options.flights; flight++) {
    mfab_status_t status =
        mfab_memory_copy(router->fabric->device, counts, route_flight(&router->jobs[flight])->traffic[rank],
                         sizeof router->board->traffic, stream);
    if (status >= 0)
      status = finish(router, stream);
    if (status < 0)
      return status;
    ours.rows += counts[ROUTE_TRAFFIC_ROWS];
    ours.bytes_out += counts[ROUTE_TRAFFIC_OUT];
    ours.bytes_back += counts[ROUTE_TRAFFIC_BACK];
  }
  return mfab_sized_write(traffic, &ours, sizeof ours);
}
