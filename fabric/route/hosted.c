/* The meetings of a router whose kernels cannot reach every peer, or that has none. The hosts carry the notes
 * as messages, and ship the shares of peers that are not mapped as parcels on their links. */
#include "fabric/route/router_state.h"

mfab_status_t mfab_route_say(mfab_router_t *router, uint32_t peer, route_word_t word) {
  route_message_t message = {.router = router->id, .word = word};
  return mfab_group_send(router->fabric->group, (int)peer, MFAB_MESSAGE_ROUTE, &message, sizeof message);
}

static unsigned char *part_in(const route_job_t *job, unsigned char *window, route_part_t part) {
  return window + ROUTE_POSTS_BYTES + job->part_offsets[part];
}

/* The progress thread may call, so of the job this reads only what never changes. */
static mfab_landing_t find_landing(const mfab_router_t *router, const route_job_t *job, uint32_t rank,
                                   route_part_t part) {
  const route_peer_t *peer = &router->peers[rank];
  if (part == ROUTE_ANSWERS)
    return (mfab_landing_t){part_in(job, peer->stand_in, part), NULL, job->share_bytes[part]};
  return (mfab_landing_t){route_share_of(job, rank, part),
                          peer->bounces ? part_in(job, peer->spare, part) : NULL, job->share_bytes[part]};
}

static mfab_status_t hear_note(mfab_router_t *router, uint32_t rank, const route_message_t *message) {
  mfab_mesh_t *mesh = router->fabric->mesh;
  route_peer_t *peer = &router->peers[rank];
  if (message->flight >= router->options.flights || message->phase >= ROUTE_PHASES || peer->closing)
    return mfab_fail_malformed((int)rank, "a router's note is out of turn");
  for (int part = 0; part < ROUTE_PARTS; part++) {
    if (message->bytes[part] == 0)
      continue;
    if (!peer->stand_in || peer->lost)
      return mfab_fail_malformed((int)rank, "it ships rows that have no place here");
    mfab_landing_t place = find_landing(router, &router->jobs[message->flight], rank, part);
    mfab_status_t status = mfab_link_expect_in(mesh, &mesh->links[rank], place,
                                               (mfab_range_t){0, message->bytes[part]}, &peer->last_ticket);
    if (status < 0)
      return status;
  }
  peer->arrivals[message->flight][message->phase] = (route_arrival_t){true, message->note, peer->last_ticket};
  return MFAB_OK;
}

mfab_status_t mfab_route_hear(void *fabric, int rank, const void *body, size_t bytes) {
  const route_message_t *message = body;
  if (bytes != sizeof *message || message->word > ROUTE_WORD_LET_GO || message->router == 0)
    return mfab_fail_malformed(rank, "a router's message is out of range");
  mfab_router_t *router = ((mfab_fabric_t *)fabric)->routers;
  while (router && router->id != message->router)
    router = router->next;
  if (!router)
    return message->word == ROUTE_WORD_NOTE
               ? mfab_fail_malformed(rank, "it routes by a router that is not open")
               : MFAB_OK;
  route_peer_t *peer = &router->peers[rank];
  if (message->word == ROUTE_WORD_NOTE)
    return hear_note(router, (uint32_t)rank, message);
  peer->stalls += message->word == ROUTE_WORD_STALLED;
  peer->parted |= message->word == ROUTE_WORD_GIVEN_UP;
  peer->closing |= message->word == ROUTE_WORD_CLOSING;
  peer->released |= message->word == ROUTE_WORD_LET_GO;
  return mfab_route_let_go(router, (uint32_t)rank);
}

static bool takes_part(const mfab_router_t *router, uint32_t rank) {
  const route_peer_t *peer = &router->peers[rank];
  return !peer->lost && !peer->parted && !mfab_load(&router->board->absent[rank]);
}

static uint64_t parcel_bytes(const mfab_router_t *router, const route_job_t *job, uint32_t rank,
                             route_part_t part) {
  uint64_t note = router->board->outgoing[job->flight][rank];
  bool belongs = (part == ROUTE_ANSWERS) == (job->phase == ROUTE_COMBINE);
  if (!router->peers[rank].stand_in || !belongs || route_note_fault(note) != ROUTE_FINE)
    return 0;
  return route_note_count(note) * route_slot_bytes(job, part);
}

/* Answers leave from a copy. The window's may be overwritten while a link to a late rank still reads them. */
static mfab_status_t copy_answers(mfab_router_t *router, const route_job_t *job) {
  mfab_device_t *device = router->fabric->device;
  mfab_status_t status = MFAB_OK;
  for (uint32_t rank = 0; status >= 0 && rank < job->ranks; rank++) {
    uint64_t bytes = takes_part(router, rank) ? parcel_bytes(router, job, rank, ROUTE_ANSWERS) : 0;
    if (bytes > 0)
      status = device->ops.copy(part_in(job, router->peers[rank].spare, ROUTE_ANSWERS),
                                route_share_of(job, rank, ROUTE_ANSWERS), bytes, router->stream);
  }
  return status < 0 ? status : mfab_stream_drain(device, router->stream);
}

static mfab_status_t carry_to(mfab_router_t *router, const route_job_t *job, uint32_t rank) {
  mfab_mesh_t *mesh = router->fabric->mesh;
  mfab_link_t *link = &mesh->links[rank];
  const route_peer_t *peer = &router->peers[rank];
  route_message_t message = {.router = router->id,
                             .word = ROUTE_WORD_NOTE,
                             .flight = (uint16_t)job->flight,
                             .phase = (uint16_t)job->phase,
                             .note = router->board->outgoing[job->flight][rank]};
  for (int part = 0; part < ROUTE_PARTS; part++)
    message.bytes[part] = parcel_bytes(router, job, rank, part);
  if (rank == job->rank)
    return hear_note(router, rank, &message);
  mfab_status_t status =
      mfab_group_send(mesh->group, (int)rank, MFAB_MESSAGE_ROUTE, &message, sizeof message);
  for (int part = 0; status >= 0 && part < ROUTE_PARTS; part++)
    if (message.bytes[part] > 0)
      status = link->ops->ship(mesh, link,
                               part_in(job, part == ROUTE_ANSWERS ? peer->spare : peer->stand_in, part),
                               message.bytes[part]);
  return status;
}

mfab_status_t mfab_route_carry(mfab_router_t *router, const route_job_t *job) {
  mfab_status_t status = job->phase == ROUTE_COMBINE ? copy_answers(router, job) : MFAB_OK;
  for (uint32_t rank = 0; status >= 0 && rank < job->ranks; rank++)
    if (takes_part(router, rank) && !router->peers[rank].closing)
      status = carry_to(router, job, rank);
  if (status >= 0)
    status = mfab_fabric_move_links(router->fabric);
  return status < 0 ? mfab_group_abort(router->fabric->group, status) : MFAB_OK;
}

typedef struct a_while {
  bool (*done)(void *subject);
  void *subject;
  uint64_t end_ns;
} a_while_t;

static mfab_status_t look(mfab_fabric_t *fabric, void *subject, int *straggler) {
  (void)fabric;
  const a_while_t *wait = subject;
  *straggler = wait->done(wait->subject) || mfab_clock_ns() >= wait->end_ns ? MFAB_NO_RANK : MFAB_ANY_RANK;
  return MFAB_OK;
}

mfab_status_t mfab_route_wait_a_while(mfab_router_t *router, bool (*done)(void *subject), void *subject) {
  double seconds = fmin(router->options.timeout_s, router->fabric->options.timeout_s) / 16;
  a_while_t wait = {done, subject, mfab_clock_ns() + (uint64_t)(seconds * 1e9)};
  return mfab_fabric_wait(router->fabric, look, &wait, "to route its rows");
}

typedef struct meeting {
  mfab_router_t *router;
  const route_job_t *job;
} meeting_t;

static route_arrival_t *arrival_of(const meeting_t *meeting, uint32_t rank) {
  return &meeting->router->peers[rank].arrivals[meeting->job->flight][meeting->job->phase];
}

static bool has_arrived(const meeting_t *meeting, uint32_t rank) {
  const route_arrival_t *arrival = arrival_of(meeting, rank);
  return arrival->waiting && meeting->router->fabric->mesh->links[rank].landed >= arrival->ticket;
}

static bool is_awaited(const meeting_t *meeting, uint32_t rank) {
  bool may_come = arrival_of(meeting, rank)->waiting || !meeting->router->peers[rank].closing;
  return takes_part(meeting->router, rank) && may_come && !has_arrived(meeting, rank);
}

static bool all_have_arrived(void *subject) {
  const meeting_t *meeting = subject;
  for (uint32_t rank = 0; rank < meeting->job->ranks; rank++)
    if (is_awaited(meeting, rank))
      return false;
  return true;
}

static mfab_status_t judge_peers(const meeting_t *meeting, uint64_t waited_ns, bool stalls) {
  mfab_router_t *router = meeting->router;
  mfab_status_t status = MFAB_OK;
  for (uint32_t rank = 0; status >= 0 && rank < meeting->job->ranks; rank++) {
    route_peer_t *peer = &router->peers[rank];
    if (rank == meeting->job->rank || !takes_part(router, rank))
      continue;
    if (is_awaited(meeting, rank) &&
        route_is_late(meeting->job, waited_ns, peer->stalls != peer->stalls_seen[meeting->job->flight])) {
      peer->parted = true;
      status = peer->closing ? MFAB_OK : mfab_route_say(router, rank, ROUTE_WORD_GIVEN_UP);
    } else if (stalls && !is_awaited(meeting, rank)) {
      status = mfab_route_say(router, rank, ROUTE_WORD_STALLED);
    }
  }
  return status;
}

mfab_status_t mfab_route_await_notes(mfab_router_t *router, const route_job_t *job) {
  meeting_t meeting = {router, job};
  uint64_t start_ns = mfab_clock_ns();
  mfab_status_t status = MFAB_OK;
  for (bool said = false; status >= 0 && !all_have_arrived(&meeting);) {
    status = mfab_route_wait_a_while(router, all_have_arrived, &meeting);
    uint64_t waited_ns = mfab_clock_ns() - start_ns;
    bool stalls = !said && waited_ns >= job->timeout_ns / 2;
    said |= stalls;
    if (status >= 0)
      status = judge_peers(&meeting, waited_ns, stalls);
  }
  for (uint32_t rank = 0; status >= 0 && rank < job->ranks; rank++) {
    route_arrival_t *arrival = arrival_of(&meeting, rank);
    bool counts = takes_part(router, rank) && has_arrived(&meeting, rank);
    router->board->incoming[job->flight][job->phase][rank] = counts ? arrival->note : ROUTE_NO_NOTE;
    arrival->waiting = false;
    router->peers[rank].stalls_seen[job->flight] = router->peers[rank].stalls;
  }
  return status;
}
