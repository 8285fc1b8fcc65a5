/* The end of a router. Closing is no collective call of the group, whose members may have changed since the
 * open. Each pair of ranks takes leave by itself: both say that they are closing, and each then says when it
 * has let go of the other's memory. A router that still waits for that is freed by a later open or close. */
#include "fabric/route/router_state.h"
#include "local/device/memory.h"

#include <stdlib.h>

static bool is_peer(const mfab_router_t *router, uint32_t rank) {
  return rank != router->jobs[0].rank && !router->peers[rank].lost;
}

mfab_status_t mfab_route_let_go(mfab_router_t *router, uint32_t rank) {
  route_peer_t *peer = &router->peers[rank];
  if (!router->closed || !is_peer(router, rank) || peer->let_go || !peer->closing ||
      router->fabric->mesh->links[rank].landed < peer->last_ticket)
    return MFAB_OK;
  peer->let_go = true;
  return mfab_route_say(router, rank, ROUTE_WORD_LET_GO);
}

static bool has_taken_leave(const mfab_router_t *router, uint32_t rank) {
  return !is_peer(router, rank) || (router->peers[rank].let_go && router->peers[rank].released);
}

/* MPI cannot cancel a transfer to or from a lost rank, and NCCL's end only once it has recovered. */
static bool may_free(const mfab_router_t *router) {
  const mfab_mesh_t *mesh = router->fabric->mesh;
  for (uint32_t rank = 0; rank < router->jobs[0].ranks; rank++) {
    const route_peer_t *peer = &router->peers[rank];
    if (!has_taken_leave(router, rank))
      return false;
    if (peer->lost && peer->stand_in && (mesh->links[rank].kind == MFAB_LINK_MPI || mesh->recovering))
      return false;
  }
  return true;
}

mfab_status_t mfab_route_unmap(mfab_router_t *router) {
  mfab_status_t status = MFAB_OK;
  for (route_peer_t *peer = router->peers; peer < router->peers + MFAB_ROUTE_MAX_RANKS; peer++) {
    status = mfab_first_error(status, mfab_memory_unmap(router->fabric->device, peer->mapping));
    peer->mapping = NULL;
  }
  return status;
}

mfab_status_t mfab_route_free(mfab_router_t *router) {
  mfab_fabric_t *fabric = router->fabric;
  mfab_device_t *device = fabric->device;
  mfab_router_t **link = &fabric->routers;
  while (*link != router)
    link = &(*link)->next;
  *link = router->next;
  mfab_status_t status = mfab_route_unmap(router);
  if (router->stream) {
    status = mfab_first_error(status, mfab_stream_finish(device, router->stream));
    status = mfab_first_error(status, mfab_stream_destroy(device, router->stream));
  }
  for (route_peer_t *peer = router->peers; peer < router->peers + MFAB_ROUTE_MAX_RANKS; peer++)
    if (!fabric->mesh->mpi_unfinished)
      status = mfab_first_error(status, mfab_memory_free(device, peer->kind, peer->stand_in));
  if (!mfab_mpi_may_write_device(fabric->mesh))
    status = mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_SHAREABLE, router->window));
  status = mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_DEVICE, router->private_memory));
  status = mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_PINNED, router->board));
  free(router);
  return status;
}

static mfab_status_t let_go_of_all(mfab_router_t *router) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t rank = 0; status >= 0 && rank < router->jobs[0].ranks; rank++)
    status = mfab_route_let_go(router, rank);
  return status;
}

mfab_status_t mfab_routers_tidy(mfab_fabric_t *fabric) {
  mfab_status_t status = mfab_group_health(fabric->group);
  for (mfab_router_t *router = fabric->routers, *next; status >= 0 && router; router = next) {
    next = router->next;
    status = let_go_of_all(router);
    if (status >= 0 && router->closed && may_free(router))
      status = mfab_route_free(router);
  }
  return status;
}

/* A rank that was late is not waited for. An error stops the group, and so the wait. */
static bool all_have_taken_leave(void *subject) {
  mfab_router_t *router = subject;
  bool all = true;
  mfab_status_t status = let_go_of_all(router);
  if (status < 0)
    mfab_group_abort(router->fabric->group, status);
  for (uint32_t rank = 0; rank < router->jobs[0].ranks; rank++)
    all &= has_taken_leave(router, rank) || mfab_load(&router->board->absent[rank]);
  return all;
}

static mfab_status_t take_leave(mfab_router_t *router) {
  mfab_status_t status = mfab_route_unmap(router);
  router->closed = true;
  status = mfab_first_error(status, mfab_group_health(router->fabric->group));
  for (uint32_t rank = 0; status >= 0 && rank < router->jobs[0].ranks; rank++)
    if (is_peer(router, rank))
      status = mfab_route_say(router, rank, ROUTE_WORD_CLOSING);
  uint64_t start_ns = mfab_clock_ns();
  while (status >= 0 && !all_have_taken_leave(router) &&
         mfab_clock_ns() - start_ns < router->jobs[0].timeout_ns)
    status = mfab_route_wait_a_while(router, all_have_taken_leave, router);
  if (status >= 0)
    status = mfab_route_report(router);
  if (mfab_group_health(router->fabric->group) < 0)
    return mfab_group_health(router->fabric->group);
  return mfab_first_error(status < 0 ? status : MFAB_OK, mfab_routers_tidy(router->fabric));
}

/* The GPU is waited for without the fabric's lock, so that the progress thread can end a wait on the dead. */
mfab_status_t mfab_router_close(mfab_router_t *router) {
  mfab_scope_t scope;
  if (!router)
    return mfab_fail_null(__func__, "the router");
  mfab_fabric_t *fabric = router->fabric;
  mfab_status_t status = mfab_device_enter(fabric->device, &scope);
  if (status < 0)
    return status;
  mfab_status_t finished = router->steps->finish();
  status = mfab_fabric_begin_collective(fabric, __func__);
  if (status < 0)
    return mfab_device_leave(fabric->device, &scope, status);
  return mfab_fabric_leave(fabric, &scope, mfab_first_error(finished, take_leave(router)));
}

mfab_status_t mfab_routers_forget(mfab_fabric_t *fabric, int rank) {
  mfab_status_t status = MFAB_OK;
  for (mfab_router_t *router = fabric->routers; status >= 0 && router; router = router->next) {
    router->peers[rank].lost = true;
    if (!router->board)
      continue;
    mfab_store(&router->board->absent[rank], 1);
    status = fabric->device->ops.copy(&((route_post_t *)router->window)[rank].gone, &router->board->one,
                                      sizeof(uint64_t), router->stream);
  }
  return status;
}

mfab_status_t mfab_routers_disconnect(mfab_fabric_t *fabric) {
  mfab_status_t status = MFAB_OK;
  for (mfab_router_t *router = fabric->routers; router; router = router->next) {
    status = mfab_first_error(status, router->closed ? MFAB_OK : router->steps->finish());
    status = mfab_first_error(status, mfab_route_unmap(router));
  }
  if (fabric->last_router_id > 0)
    mfab_group_listen(fabric->group, MFAB_MESSAGE_ROUTE, NULL, NULL);
  return status;
}

mfab_status_t mfab_routers_free(mfab_fabric_t *fabric) {
  mfab_status_t status = MFAB_OK;
  while (fabric->routers)
    status = mfab_first_error(status, mfab_route_free(fabric->routers));
  return status;
}
