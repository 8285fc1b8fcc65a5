/* mailfab check: runs every kind of traffic over every link, with checked data. */
#include "launch/command/check.h"
#include "launch/command/commands.h"
#include "launch/gpu.h"

#include <stdlib.h>

/* A batch shrinks as the job grows, so that a rank's time does not. */
static size_t choose_batch_bytes(const check_t *check) {
  bool all_on_gpus = true;
  for (int rank = 0; rank < check->ranks; rank++)
    all_on_gpus &= check->hosts[rank].on_gpu;
  size_t bytes = all_on_gpus ? 64 << 20 : 4 << 20;
  for (int ranks = 4; ranks < check->ranks; ranks *= 2)
    bytes /= 2;
  return bytes;
}

static mfab_status_t survey_hosts(check_t *check) {
  host_facts_t own;
  check->hosts = calloc((size_t)check->ranks, sizeof *check->hosts);
  check->findings = calloc((size_t)check->ranks, sizeof *check->findings);
  if (!check->hosts || !check->findings)
    return out_of_host_memory();
  mfab_status_t status = host_survey(check->fabric, &own);
  return status < 0 ? status : mfab_fabric_allgather(check->fabric, &own, sizeof own, check->hosts);
}

static mfab_status_t allocate(check_t *check) {
  enum { RUN_WORDS = CHECK_RUN_RECORDS * LINK_RECORD_WORDS };
  mfab_pool_t *pool = NULL;
  check->batch_bytes = choose_batch_bytes(check);
  mfab_status_t status = mfab_memory_alloc(check->device, MFAB_MEMORY_PINNED,
                                           (2 * RUN_WORDS + 1) * sizeof(uint64_t), (void **)&check->to_send);
  if (status >= 0)
    status = mfab_memory_alloc(check->device, MFAB_MEMORY_DEVICE, check->batch_bytes + sizeof(uint64_t),
                               (void **)&check->unpooled);
  if (status >= 0)
    status = mfab_fabric_create_pool(check->fabric, check->batch_bytes, 1, &pool);
  if (status < 0)
    return status;
  check->received = check->to_send + RUN_WORDS;
  check->moved = check->received + RUN_WORDS;
  check->tally = check->unpooled + check->batch_bytes / sizeof(uint64_t);
  return mfab_pool_try_acquire(pool, (void **)&check->pooled, check->stream);
}

static mfab_status_t prepare(check_t *check) {
  mfab_status_t status = mfab_device_get_info(check->device, &check->info);
  check->on_gpu = check->info.backend == MFAB_BACKEND_CUDA;
  if (status >= 0)
    status = gpu_use(check->device);
  if (status >= 0)
    status = survey_hosts(check);
  if (status >= 0)
    status = mfab_stream_create(check->device, MFAB_STREAM_FOCUS, &check->stream);
  if (status >= 0)
    status = allocate(check);
  if (status >= 0)
    status = mfab_pbm_subscribe(mfab_fabric_inbox(check->fabric), MFAB_DELIVERY_RELIABLE, &check->inbox,
                                check->stream);
  return status < 0 ? status : check_barrier(check);
}

static mfab_status_t run_traffic(check_t *check, findings_t *all) {
  mfab_status_t status = all ? prepare(check) : out_of_host_memory();
  if (status >= 0)
    status = check_pairs(check);
  if (status >= 0)
    status = check_all_to_all(check);
  if (status >= 0)
    status = check_round(check);
  if (status >= 0)
    status = check_tiles(check);
  if (status >= 0)
    status = mfab_fabric_allgather(check->fabric, check->findings, (size_t)check->ranks * sizeof *all, all);
  return status < 0 ? mfab_fabric_abort(check->fabric, status) : MFAB_OK;
}

/* Every rank comes to the same verdict. */
static mfab_status_t judge(const check_t *check, const findings_t *all) {
  for (int to = 0; to < check->ranks; to++) {
    if (mfab_fabric_is_lost(check->fabric, to))
      return mfab_fail(MFAB_ERR_PEER, "rank %d died during the check", to);
    for (int from = 0; from < check->ranks; from++)
      for (traffic_t traffic = 0; traffic < TRAFFIC_KINDS; traffic++)
        if (all[to * check->ranks + from].wrong[traffic] > 0)
          return mfab_fail(MFAB_ERR_STATE, "the link from rank %d to rank %d delivered wrong data (%s)", from,
                           to, traffic_name(traffic));
  }
  return MFAB_OK;
}

static mfab_status_t run_and_report(check_t *check, json_file_t *json) {
  if (check->ranks > CHECK_MOST_RANKS)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "check tries every pair, and takes at most %d ranks; check the nodes in groups",
                     CHECK_MOST_RANKS);
  findings_t *all = calloc((size_t)check->ranks * (size_t)check->ranks, sizeof *all);
  mfab_status_t status = run_traffic(check, all);
  if (status >= 0)
    status = mfab_fabric_agree(check->fabric, check->rank == 0 ? check_report(check, all, json) : MFAB_OK);
  if (status >= 0)
    status = judge(check, all);
  free(all);
  return status;
}

/* The links may use the memory until the fabric has closed, so holds keep it that long. */
static mfab_status_t close_check(check_t *check, first_error_t *error) {
  mfab_hold_t *holds[2] = {NULL, NULL};
  first_error_keep(error, mfab_memory_hold(check->device, check->to_send, &holds[0]));
  first_error_keep(error, mfab_memory_hold(check->device, check->unpooled, &holds[1]));
  first_error_keep(error, mfab_memory_free(check->device, MFAB_MEMORY_PINNED, check->to_send));
  first_error_keep(error, mfab_memory_free(check->device, MFAB_MEMORY_DEVICE, check->unpooled));
  first_error_keep(error, mfab_stream_destroy(check->device, check->stream));
  free(check->hosts);
  free(check->findings);
  command_choose_reporter(check->fabric);
  mfab_status_t closed = mfab_fabric_close(check->fabric);
  first_error_keep(error, closed);
  first_error_keep(error, mfab_memory_let_go(holds[0]));
  first_error_keep(error, mfab_memory_let_go(holds[1]));
  return command_end(error, closed);
}

mfab_status_t command_check(const options_t *options) {
  mfab_fabric_options_t settings = options_for_fabric(options);
  check_t check = {.info.size = sizeof check.info};
  first_error_t error = {0};
  json_file_t json;
  first_error_keep(&error, json_file_open(&json, options->json));
  settings.abstain = error.status < 0 ? error.text : NULL;
  mfab_status_t status = mfab_fabric_open(&settings, &check.fabric);
  if (status >= 0) {
    check.device = mfab_fabric_device(check.fabric);
    check.rank = mfab_fabric_rank(check.fabric);
    check.ranks = mfab_fabric_ranks(check.fabric);
    first_error_keep(&error, run_and_report(&check, &json));
    status = close_check(&check, &error);
  }
  json_file_close(&json);
  return status;
}
