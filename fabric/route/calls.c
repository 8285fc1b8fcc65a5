/* A router's calls. Each checks all of its arguments first, so that an error leaves the flight as it was. */
#include "fabric/route/router_state.h"

enum { MOST_ALIGNMENT = 1 << 16 };

/* A call does the first half, the second, or both. */
typedef struct request {
  const char *function;
  route_phase_t phase;
  bool sends;
  bool receives;
  const mfab_rows_t *rows;
  const mfab_groups_t *groups;
  const mfab_answers_t *answers;
  void *sums;
  uint32_t *missing;
  mfab_stream_t stream;
} request_t;

mfab_status_t mfab_route_check_memory(mfab_device_t *device, const route_memory_t *memory) {
  for (; memory->name; memory++) {
    mfab_location_t location = MFAB_AT_DEVICE;
    if (!memory->address && memory->needed)
      return mfab_fail(MFAB_ERR_ARGUMENT, "the address of %s is null", memory->name);
    if (!memory->address)
      continue;
    if ((uintptr_t)memory->address % memory->alignment != 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s must be aligned to %zu bytes", memory->name, memory->alignment);
    mfab_status_t status = mfab_locate(device, memory->address, memory->name, &location);
    if (status < 0)
      return status;
    if (location == MFAB_AT_PAGEABLE)
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s must be on the GPU, and not in pageable host memory",
                       memory->name);
  }
  return MFAB_OK;
}

/* Two forms that differ in only one of their numbers never share a digest, unless by a million or more. */
static uint32_t digest(uint32_t first, uint32_t second, uint32_t tag) {
  return (first + second * 0x9e3779b1U + tag * 0x85ebca6bU) & ROUTE_FORM_MASK;
}

static mfab_status_t read_rows(const mfab_router_t *router, route_job_t *job, const mfab_rows_t *given) {
  mfab_rows_t *rows = &job->rows;
  if (!given)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the description of the rows is null");
  if (mfab_options_read(rows, sizeof *rows, given) < 0)
    return MFAB_ERR_ARGUMENT;
  rows->pitch = rows->pitch ? rows->pitch : rows->row_bytes;
  if (rows->scale_strides[0] == 0 && rows->scale_strides[1] == 0) {
    rows->scale_strides[0] = rows->scale_count;
    rows->scale_strides[1] = 1;
  }
  if (rows->to_fp8 && (rows->scale_count > 0 || (rows->row_bytes | rows->pitch) % 2 != 0))
    return mfab_fail(MFAB_ERR_ARGUMENT, "rows that are cast to FP8 must be bfloat16, and bring no scales");
  job->row_bytes = rows->to_fp8 ? rows->row_bytes / 2 : rows->row_bytes;
  job->scale_count =
      rows->to_fp8 ? (job->row_bytes + MFAB_ROUTE_FP8_BLOCK - 1) / MFAB_ROUTE_FP8_BLOCK : rows->scale_count;
  if (job->row_bytes > router->options.row_bytes || job->scale_count > router->options.scale_count)
    return mfab_fail(MFAB_ERR_LIMIT, "a row has %u bytes and %u scales, and the router holds %u and %u",
                     job->row_bytes, job->scale_count, router->options.row_bytes,
                     router->options.scale_count);
  job->form = digest(job->row_bytes, job->scale_count, rows->tag);
  job->refused = rows->count > job->max_rows ? rows->count : 0;
  rows->count -= job->refused;
  bool any = rows->count > 0;
  const route_memory_t memory[] = {{"the rows", rows->data, rows->to_fp8 ? 2 : 1, any && rows->row_bytes > 0},
                                   {"the ids", rows->ids, rows->wide_ids ? 8 : 4, any},
                                   {"the weights", rows->weights, sizeof(float), false},
                                   {"the scales", rows->scales, sizeof(float), any && rows->scale_count > 0},
                                   {0}};
  return mfab_route_check_memory(router->fabric->device, memory);
}

static mfab_status_t read_groups(const mfab_router_t *router, route_job_t *job, const mfab_groups_t *given) {
  mfab_groups_t *groups = &job->groups;
  job->grouped = given != NULL;
  if (!given)
    return MFAB_OK;
  if (mfab_options_read(groups, sizeof *groups, given) < 0)
    return MFAB_ERR_ARGUMENT;
  groups->alignment = groups->alignment ? groups->alignment : 1;
  if (groups->alignment > MOST_ALIGNMENT || groups->capacity > INT32_MAX)
    return mfab_fail(MFAB_ERR_LIMIT, "groups are aligned to at most %d rows, and hold at most %d",
                     MOST_ALIGNMENT, INT32_MAX);
  const route_memory_t memory[] = {
      {"the groups' rows", groups->rows, 1, groups->capacity > 0 && job->row_bytes > 0},
      {"the groups' scales", groups->scales, sizeof(float), false},
      {"the groups' weights", groups->weights, sizeof(float), false},
      {"the groups' experts", groups->experts, sizeof(int32_t), false},
      {"the groups' entries", groups->entries, sizeof(int32_t), false},
      {"the groups' counts", groups->counts, sizeof(int32_t), false},
      {"the groups' starts", groups->starts, sizeof(int32_t), false},
      {0}};
  return mfab_route_check_memory(router->fabric->device, memory);
}

static size_t value_bytes(const route_job_t *job) {
  return job->type == ROUTE_FLOAT32 ? 4 : 2;
}

static mfab_status_t read_answers(const mfab_router_t *router, route_job_t *job,
                                  const mfab_answers_t *given) {
  mfab_answers_t answers;
  if (!given)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the description of the answers is null");
  if (mfab_options_read(&answers, sizeof answers, given) < 0)
    return MFAB_ERR_ARGUMENT;
  job->type = route_type_of(answers.dtype);
  if (job->type == ROUTE_NO_TYPE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "answers must be bfloat16, float16 or float32");
  if (answers.width * value_bytes(job) > router->options.answer_bytes)
    return mfab_fail(MFAB_ERR_LIMIT, "an answer has %zu bytes, and the router holds %u",
                     answers.width * value_bytes(job), router->options.answer_bytes);
  job->width = answers.width;
  job->answer_bytes = (uint32_t)(answers.width * value_bytes(job));
  job->form = digest(job->width, job->type, answers.tag);
  job->answers = answers.data;
  if (answers.data == route_share_of(job, 0, ROUTE_ANSWERS))
    job->answers = NULL;
  bool needed = job->grouped && job->groups.capacity > 0 && job->width > 0;
  const route_memory_t memory[] = {{"the answers", job->answers, value_bytes(job), needed}, {0}};
  return mfab_route_check_memory(router->fabric->device, memory);
}

static mfab_status_t read_sums(const mfab_router_t *router, route_job_t *job, const request_t *request) {
  job->sums = request->sums;
  job->missing = request->missing;
  bool needed = job->rows.count + job->refused > 0 && job->width > 0;
  const route_memory_t memory[] = {{"the sums", job->sums, value_bytes(job), needed},
                                   {"`missing`", job->missing, sizeof(uint32_t), false},
                                   {0}};
  return mfab_route_check_memory(router->fabric->device, memory);
}

static mfab_status_t read_request(const mfab_router_t *router, route_job_t *job, const request_t *request) {
  bool dispatches = request->phase == ROUTE_DISPATCH;
  mfab_status_t status = MFAB_OK;
  job->phase = request->phase;
  if (job->hosted)
    status = mfab_refuse_capture(router->fabric->device, request->stream, "routing on links other than p2p");
  if (status >= 0 && request->sends)
    status = dispatches ? read_rows(router, job, request->rows) : read_answers(router, job, request->answers);
  if (status >= 0 && request->receives)
    status = dispatches ? read_groups(router, job, request->groups) : read_sums(router, job, request);
  return status < 0 ? mfab_fail(status, "%s: %s", request->function, mfab_last_error()) : MFAB_OK;
}

static mfab_status_t run_steps(const route_steps_t *steps, route_job_t *job, bool tells, bool hears,
                               mfab_stream_t stream) {
  job->tells = tells;
  job->hears = hears;
  if (job->phase == ROUTE_DISPATCH) {
    mfab_status_t status = tells ? steps->send(job, stream) : steps->meet(job, stream);
    return status >= 0 && hears && job->grouped ? steps->group(job, stream) : status;
  }
  mfab_status_t status = tells && job->answers ? steps->answer(job, stream) : MFAB_OK;
  if (status < 0)
    return status;
  return hears ? steps->sum(job, stream) : steps->meet(job, stream);
}

static mfab_status_t run_hosted(mfab_router_t *router, route_job_t *job, const request_t *request) {
  mfab_fabric_t *fabric = router->fabric;
  mfab_status_t status =
      request->sends ? run_steps(router->steps, job, true, false, request->stream) : MFAB_OK;
  if (status >= 0 && request->sends)
    status = mfab_stream_drain(fabric->device, request->stream);
  if (status >= 0)
    status = mfab_fabric_begin(fabric, NULL, request->function);
  if (status < 0)
    return status;
  if (request->sends)
    status = mfab_route_carry(router, job);
  if (status >= 0 && request->receives)
    status = mfab_route_await_notes(router, job);
  status = mfab_fabric_unlock(fabric, status);
  return status < 0 || !request->receives ? status
                                          : run_steps(router->steps, job, false, true, request->stream);
}

/* The router's job takes only what later calls need, since the progress thread reads the rest. */
static void remember(route_job_t *kept, const route_job_t *job) {
  kept->rows = job->rows;
  kept->groups = job->groups;
  kept->grouped = job->grouped;
  kept->form = job->form;
  kept->refused = job->refused;
  kept->row_bytes = job->row_bytes;
  kept->scale_count = job->scale_count;
  kept->width = job->width;
  kept->answer_bytes = job->answer_bytes;
  kept->type = job->type;
}

static mfab_status_t run(mfab_router_t *router, uint32_t flight, const request_t *request) {
  route_job_t job = router->jobs[flight];
  mfab_status_t status = read_request(router, &job, request);
  if (status >= 0 && job.hosted)
    status = run_hosted(router, &job, request);
  else if (status >= 0)
    status = run_steps(router->steps, &job, request->sends, request->receives, request->stream);
  if (status < 0)
    return status;
  remember(&router->jobs[flight], &job);
  router->stages[flight] = (router->stages[flight] + request->sends + request->receives) % (2 * ROUTE_PHASES);
  return router->stages[flight] == ROUTE_IDLE ? mfab_route_report(router) : MFAB_OK;
}

mfab_status_t mfab_route_check_flight(const mfab_router_t *router, uint32_t flight, const char *function) {
  if (!router)
    return mfab_fail_null(function, "the router");
  if (flight >= router->options.flights)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: there is no flight %u among %u", function, flight,
                     router->options.flights);
  return MFAB_OK;
}

static mfab_status_t call(mfab_router_t *router, uint32_t flight, request_t request) {
  static const char *const due[] = {"a dispatch", "the receive of its dispatch", "a combine",
                                    "the receive of its combine"};
  mfab_scope_t scope;
  mfab_status_t status = mfab_route_check_flight(router, flight, request.function);
  if (status < 0)
    return status;
  if (router->stages[flight] != 2 * request.phase + !request.sends)
    return mfab_fail(MFAB_ERR_STATE, "%s: flight %u is due %s", request.function, flight,
                     due[router->stages[flight]]);
  mfab_device_t *device = router->fabric->device;
  status = mfab_device_enter(device, &scope);
  return status < 0 ? status : mfab_device_leave(device, &scope, run(router, flight, &request));
}

mfab_status_t mfab_router_dispatch(mfab_router_t *router, uint32_t flight, const mfab_rows_t *rows,
                                   const mfab_groups_t *groups, mfab_stream_t stream) {
  return call(
      router, flight,
      (request_t){__func__, ROUTE_DISPATCH, true, true, .rows = rows, .groups = groups, .stream = stream});
}

mfab_status_t mfab_router_dispatch_send(mfab_router_t *router, uint32_t flight, const mfab_rows_t *rows,
                                        mfab_stream_t stream) {
  return call(router, flight,
              (request_t){__func__, ROUTE_DISPATCH, true, false, .rows = rows, .stream = stream});
}

mfab_status_t mfab_router_dispatch_receive(mfab_router_t *router, uint32_t flight,
                                           const mfab_groups_t *groups, mfab_stream_t stream) {
  return call(router, flight,
              (request_t){__func__, ROUTE_DISPATCH, false, true, .groups = groups, .stream = stream});
}

mfab_status_t mfab_router_combine(mfab_router_t *router, uint32_t flight, const mfab_answers_t *answers,
                                  void *sums, uint32_t *missing, mfab_stream_t stream) {
  return call(router, flight,
              (request_t){__func__, ROUTE_COMBINE, true, true, .answers = answers, .sums = sums,
                          .missing = missing, .stream = stream});
}

mfab_status_t mfab_router_combine_send(mfab_router_t *router, uint32_t flight, const mfab_answers_t *answers,
                                       mfab_stream_t stream) {
  return call(router, flight,
              (request_t){__func__, ROUTE_COMBINE, true, false, .answers = answers, .stream = stream});
}

mfab_status_t mfab_router_combine_receive(mfab_router_t *router, uint32_t flight, void *sums,
                                          uint32_t *missing, mfab_stream_t stream) {
  return call(
      router, flight,
      (request_t){__func__, ROUTE_COMBINE, false, true, .sums = sums, .missing = missing, .stream = stream});
}
