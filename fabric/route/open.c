/* Opening a router: its memory, and the peers' windows. */
#include "fabric/route/router_state.h"
#include "local/device/carve.h"
#include "local/device/memory.h"
#include "local/settings.h"

#include <stdlib.h>

enum { ALIGNMENT = 256, MOST_ROW_BYTES = 1 << 22, MOST_IDS = 1 << 29 };

static const char step[] = "to open a router";

/* What a rank tells the others at the open. */
typedef struct greeting {
  uint64_t last_id; /* 0 from a rank that is lost */
  uint8_t uuid[16];
  uint64_t shared; /* not 0 if `share` names its window */
  mfab_share_t share;
} greeting_t;

static mfab_status_t check_limits(const mfab_router_options_t *options, uint64_t ranks) {
  const struct {
    const char *name;
    uint64_t value;
    uint64_t most;
  } limits[] = {
      {"the number of ranks", ranks, MFAB_ROUTE_MAX_RANKS},
      {"experts", options->experts, MFAB_ROUTE_MAX_LOCAL_EXPERTS * ranks},
      {"top_k", options->top_k, MFAB_ROUTE_MAX_TOP_K},
      {"max_rows", options->max_rows, MFAB_ROUTE_MAX_ROWS},
      {"flights", options->flights, MFAB_ROUTE_MAX_FLIGHTS},
      {"row_bytes", options->row_bytes, MOST_ROW_BYTES},
      {"answer_bytes", options->answer_bytes, MOST_ROW_BYTES},
      {"scale_count", options->scale_count, MOST_ROW_BYTES / sizeof(float)},
      {"ranks x max_rows x top_k", ranks * options->max_rows * options->top_k, MOST_IDS},
  };
  for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
    if (limits[i].value > limits[i].most)
      return mfab_fail(MFAB_ERR_LIMIT, "for a router, %s is at most %llu, and not %llu", limits[i].name,
                       (unsigned long long)limits[i].most, (unsigned long long)limits[i].value);
  return MFAB_OK;
}

static mfab_status_t read_options(const mfab_fabric_t *fabric, mfab_router_options_t *options,
                                  const mfab_router_options_t *given) {
  if (mfab_options_read(options, sizeof *options, given) < 0)
    return MFAB_ERR_ARGUMENT;
  if (options->experts == 0 || options->top_k == 0 || options->max_rows == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a router's experts, top_k and max_rows must be above 0");
  options->flights = options->flights ? options->flights : MFAB_ROUTE_MAX_FLIGHTS;
  options->timeout_s = options->timeout_s != 0 ? options->timeout_s : fabric->options.timeout_s / 2;
  if (mfab_settle_timeout(&options->timeout_s) < 0)
    return MFAB_ERR_ARGUMENT;
  return check_limits(options, (uint64_t)fabric->mesh->size);
}

static mfab_status_t require_same(mfab_fabric_t *fabric, const mfab_router_options_t *options) {
  const mfab_shared_value_t values[] = {
      {"the router's experts", options->experts},
      {"the router's top_k", options->top_k},
      {"the router's max_rows", options->max_rows},
      {"the router's row_bytes", options->row_bytes},
      {"the router's scale_count", options->scale_count},
      {"the router's answer_bytes", options->answer_bytes},
      {"the router's flights", options->flights},
  };
  return mfab_group_require_same(fabric->group, values, sizeof values / sizeof *values);
}

static void lay_out(mfab_router_t *router) {
  const mfab_router_options_t *options = &router->options;
  const mfab_mesh_t *mesh = router->fabric->mesh;
  uint64_t id_bytes = options->top_k * sizeof(int32_t);
  const uint64_t slot_bytes[ROUTE_PARTS] = {mfab_round_up(options->row_bytes, 16),
                                            options->scale_count * sizeof(float),
                                            id_bytes,
                                            id_bytes,
                                            sizeof(int32_t),
                                            options->answer_bytes};
  for (uint32_t flight = 0; flight < options->flights; flight++) {
    route_job_t *job = &router->jobs[flight];
    *job = (route_job_t){.rank = (uint32_t)mesh->rank,
                         .ranks = (uint32_t)mesh->size,
                         .experts = options->experts,
                         .top_k = options->top_k,
                         .max_rows = options->max_rows,
                         .flight = flight,
                         .timeout_ns = (uint64_t)(options->timeout_s * 1e9)};
    job->local_experts = route_first_expert(job, job->rank + 1) - route_first_expert(job, job->rank);
    for (int part = 0; part < ROUTE_PARTS; part++) {
      job->part_offsets[part] = router->share_bytes;
      job->share_bytes[part] = options->max_rows * slot_bytes[part];
      router->share_bytes += mfab_round_up(job->share_bytes[part], ALIGNMENT);
    }
  }
}

static mfab_status_t take_memory(mfab_router_t *router, mfab_memory_kind_t kind, uint64_t bytes,
                                 void *place) {
  router->memory_bytes += bytes;
  mfab_status_t status = mfab_memory_alloc(router->fabric->device, kind, bytes, place);
  return status < 0 ? mfab_fail(status, "%s; lower the router's max_rows or flights", mfab_last_error())
                    : status;
}

static uint64_t window_bytes(const mfab_router_t *router, uint64_t shares) {
  return ROUTE_POSTS_BYTES + shares * router->share_bytes;
}

static mfab_status_t allocate(mfab_router_t *router) {
  const mfab_router_options_t *options = &router->options;
  mfab_device_t *device = router->fabric->device;
  uint64_t ranks = router->jobs[0].ranks;
  uint64_t ids = (uint64_t)options->max_rows * options->top_k;
  uint64_t private_bytes = sizeof(route_state_t) + options->flights * (ranks + 1) * ids * sizeof(int32_t);
  bool starts_early = false;
  mfab_status_t status = router->steps->load(&starts_early);
  if (status >= 0)
    status = mfab_stream_create(device, MFAB_STREAM_FOCUS, &router->stream);
  if (status >= 0)
    status = take_memory(router, MFAB_MEMORY_SHAREABLE, window_bytes(router, ranks), &router->window);
  if (status >= 0)
    status = take_memory(router, MFAB_MEMORY_DEVICE, private_bytes, &router->private_memory);
  if (status >= 0)
    status = take_memory(router, MFAB_MEMORY_PINNED, sizeof *router->board, &router->board);
  if (status < 0)
    return status;
  router->board->one = 1;
  int32_t *next = (int32_t *)(router->private_memory + sizeof(route_state_t));
  for (uint32_t flight = 0; flight < options->flights; flight++, next += (ranks + 1) * ids) {
    route_job_t *job = &router->jobs[flight];
    job->state = (route_state_t *)router->private_memory;
    job->board = router->board;
    job->starts_early = starts_early;
    job->places = next;
    job->positions = next + ids;
  }
  return MFAB_OK;
}

static mfab_status_t reach_peer(mfab_router_t *router, int rank, const greeting_t *greeting) {
  mfab_fabric_t *fabric = router->fabric;
  const mfab_link_t *link = &fabric->mesh->links[rank];
  route_peer_t *peer = &router->peers[rank];
  if (mfab_link_is_mapped(link)) {
    mfab_status_t status =
        greeting->shared ? mfab_memory_map(fabric->device, &greeting->share, &peer->mapping) : MFAB_EMPTY;
    return status == MFAB_EMPTY
               ? mfab_fail(MFAB_ERR_UNAVAILABLE, "the router of rank %d cannot be mapped", rank)
               : status;
  }
  peer->kind = link->ships_in_place ? MFAB_MEMORY_DEVICE : MFAB_MEMORY_PINNED;
  peer->bounces = link->bounce != NULL;
  mfab_status_t status = take_memory(router, peer->kind, 2 * window_bytes(router, 1), &peer->stand_in);
  if (status >= 0)
    peer->spare = peer->stand_in + window_bytes(router, 1);
  return status;
}

/* Fills in what the jobs know of the peers, and gives whether this rank could do without its host. */
static bool describe_peers(mfab_router_t *router, const greeting_t *greetings) {
  const mfab_device_t *device = router->fabric->device;
  bool on_stream = mfab_device_is_gpu(device);
  for (route_job_t *job = router->jobs; job < router->jobs + router->options.flights; job++) {
    uint32_t sharers = 1;
    for (uint32_t rank = 0; rank < job->ranks; rank++) {
      const route_peer_t *peer = &router->peers[rank];
      unsigned char *mapping = rank == job->rank ? router->window : peer->mapping;
      job->windows[rank] = mapping ? mapping : peer->stand_in ? peer->stand_in : router->window;
      job->mapped |= (uint64_t)(mapping != NULL) << rank;
      on_stream &= !peer->stand_in;
      sharers +=
          rank != job->rank && memcmp(greetings[rank].uuid, device->info.uuid, sizeof device->info.uuid) == 0;
    }
    job->multiprocessors = (uint32_t)mfab_max((uint32_t)device->info.multiprocessors / sharers, 1);
  }
  return on_stream;
}

static mfab_status_t mark_absent(mfab_router_t *router) {
  mfab_device_t *device = router->fabric->device;
  uint64_t absent = 0;
  for (uint32_t rank = 0; rank < router->jobs[0].ranks; rank++) {
    router->board->absent[rank] = !(router->members >> rank & 1);
    absent |= router->board->absent[rank] << rank;
  }
  mfab_status_t status =
      device->ops.copy(&router->jobs[0].state->absent, &absent, sizeof absent, router->stream);
  return status < 0 ? status : mfab_stream_drain(device, router->stream);
}

static mfab_status_t reach_peers(mfab_router_t *router, const greeting_t *greetings) {
  mfab_fabric_t *fabric = router->fabric;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; rank < fabric->mesh->size; rank++) {
    router->id = mfab_max(router->id, greetings[rank].last_id);
    router->peers[rank].lost |= greetings[rank].last_id == 0 || !mfab_group_is_member(fabric->group, rank);
    router->members |= (uint64_t)!router->peers[rank].lost << rank;
    if (status >= 0 && !router->peers[rank].lost && rank != fabric->mesh->rank)
      status = reach_peer(router, rank, &greetings[rank]);
  }
  fabric->last_router_id = router->id;
  return status < 0 ? status : mark_absent(router);
}

static mfab_status_t join(mfab_router_t *router) {
  mfab_fabric_t *fabric = router->fabric;
  mfab_device_t *device = fabric->device;
  greeting_t greetings[MFAB_ROUTE_MAX_RANKS];
  greeting_t own = {.last_id = fabric->last_router_id + 1};
  memcpy(own.uuid, device->info.uuid, sizeof own.uuid);
  own.shared =
      device->ops.share(device, router->window, window_bytes(router, router->jobs[0].ranks), &own.share) >= 0;
  mfab_status_t status = mfab_group_allgather(fabric->group, &own, sizeof own, greetings, step);
  if (status >= 0)
    status = mfab_group_agree(fabric->group, reach_peers(router, greetings), step);
  if (status < 0)
    return status;
  uint8_t needs_host = !describe_peers(router, greetings);
  uint8_t all_needs[MFAB_ROUTE_MAX_RANKS] = {0};
  status = mfab_group_allgather(fabric->group, &needs_host, sizeof needs_host, all_needs, step);
  for (uint32_t flight = 0; flight < router->options.flights; flight++)
    router->jobs[flight].hosted = memchr(all_needs, 1, sizeof all_needs) != NULL;
  return status;
}

static mfab_status_t create(mfab_fabric_t *fabric, const mfab_router_options_t *options,
                            mfab_router_t **router) {
  mfab_router_t *made = *router = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a router");
  made->fabric = fabric;
  made->options = *options;
  made->steps = &mfab_route_cpu;
#if MAILFAB_HAS_CUDA
  if (mfab_device_is_gpu(fabric->device))
    made->steps = &mfab_route_cuda;
#endif
  made->next = fabric->routers;
  fabric->routers = made;
  mfab_group_listen(fabric->group, MFAB_MESSAGE_ROUTE, mfab_route_hear, fabric);
  lay_out(made);
  mfab_status_t status = mfab_routers_tidy(fabric);
  return status < 0 ? status : allocate(made);
}

/* After a failure no step has touched a peer's window, so it need not outlast the mappings. */
static mfab_status_t open_router(mfab_fabric_t *fabric, const mfab_router_options_t *given,
                                 mfab_router_t **router) {
  mfab_router_options_t options = {0};
  mfab_router_t *made = NULL;
  mfab_status_t own = router ? read_options(fabric, &options, given)
                             : mfab_fail_null("mfab_router_open", "the place for the router");
  mfab_status_t status = mfab_first_error(mfab_group_agree(fabric->group, own, step), own);
  if (status >= 0)
    status = require_same(fabric, &options);
  if (status < 0 || !router)
    return status;
  own = create(fabric, &options, &made);
  status = mfab_first_error(mfab_group_agree(fabric->group, own, step), own);
  if (status >= 0)
    status = join(made);
  if (status >= 0)
    *router = made;
  else if (made)
    (void)mfab_route_free(made); /* the first error is the one to report */
  return status;
}

mfab_status_t mfab_router_open(mfab_fabric_t *fabric, const mfab_router_options_t *options,
                               mfab_router_t **router) {
  mfab_scope_t scope;
  mfab_status_t status = mfab_fabric_enter_collective(fabric, __func__, &scope);
  if (status < 0)
    return status;
  return mfab_fabric_leave(fabric, &scope, open_router(fabric, options, router));
}
