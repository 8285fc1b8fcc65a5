/* Records and tensors between ranks, and the same bytes by raw MPI. */
#include "launch/bench/link.h"

#include <stdlib.h>

bool link_sends(const link_exchange_t *exchange, int from, int to) {
  if (exchange->shape == LINK_PAIR)
    return from == 0 && to == exchange->peer;
  return from != to && (from == 0 || exchange->shape == LINK_ALL_TO_ALL);
}

static bool is_sender(const link_fixture_t *fixture, const link_exchange_t *exchange) {
  return fixture->rank == 0 || exchange->shape == LINK_ALL_TO_ALL;
}

static uint32_t pieces_due(const link_fixture_t *fixture, const link_exchange_t *exchange) {
  uint32_t pieces = 0;
  for (int from = 0; from < fixture->ranks; from++)
    pieces += link_sends(exchange, from, fixture->rank) ? exchange->pieces : 0;
  return pieces;
}

static mfab_status_t fill_source(link_fixture_t *fixture, void *context) {
  const link_exchange_t *exchange = context;
  if (!is_sender(fixture, exchange))
    return MFAB_OK;
  return link_fill(fixture, fixture->source, exchange->pieces * exchange->pitch,
                   (link_pattern_t){(uint32_t)fixture->rank, fixture->generation, 0});
}

/* Waits for a push or a pop, and adds what it moved. */
static mfab_status_t add_moved(link_fixture_t *fixture, mfab_status_t status, uint64_t *total) {
  if (status == MFAB_QUEUED)
    status = mfab_stream_finish(fixture->device, fixture->stream);
  *total += status < 0 ? 0 : *fixture->count;
  return status;
}

static mfab_status_t offer_records(link_fixture_t *fixture, const link_exchange_t *exchange, uint64_t *sent) {
  const unsigned char *records = fixture->source + *sent * LINK_RECORD_BYTES;
  uint64_t left = exchange->pieces - *sent;
  mfab_status_t status =
      exchange->shape == LINK_PAIR
          ? mfab_fabric_try_send_records(fixture->fabric, exchange->peer, records, left, fixture->count,
                                         fixture->stream)
          : mfab_pbm_try_push_bulk(mfab_fabric_outbox(fixture->fabric), records, LINK_RECORD_BYTES, left,
                                   fixture->count, fixture->stream);
  return add_moved(fixture, status, sent);
}

static mfab_status_t move_records(link_fixture_t *fixture, void *context) {
  const link_exchange_t *exchange = context;
  uint64_t sent = is_sender(fixture, exchange) ? 0 : exchange->pieces;
  uint64_t due = pieces_due(fixture, exchange);
  uint64_t popped = 0;
  mfab_fabric_stats_t traffic = {.size = sizeof traffic};
  mfab_status_t status = MFAB_OK;
  for (double start_us = now_us(); status >= 0 && (sent < exchange->pieces || popped < due);) {
    if ((sent < exchange->pieces && (status = offer_records(fixture, exchange, &sent)) < 0) ||
        (status = link_poll(fixture, start_us)) < 0 ||
        (status = mfab_fabric_get_stats(fixture->fabric, &traffic)) < 0)
      break;
    if (traffic.records_received > fixture->records_popped + popped) /* an empty pop would cost a launch */
      status = add_moved(fixture,
                         mfab_pbm_try_pop_bulk(fixture->inbox, fixture->sink + popped * LINK_RECORD_BYTES,
                                               due - popped, fixture->count, fixture->stream),
                         &popped);
  }
  fixture->records_popped += popped;
  return status;
}

/* The senders' records interleave, and each sender's are in order. */
static mfab_status_t check_records(link_fixture_t *fixture, void *context) {
  size_t words = (size_t)pieces_due(fixture, context) * LINK_RECORD_WORDS;
  uint64_t *seen = calloc(words + MFAB_MAX_RANKS, sizeof *seen);
  if (!seen)
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for a check");
  uint64_t *next_word = seen + words;
  mfab_status_t status =
      words ? mfab_memory_copy(fixture->device, seen, fixture->sink, words * sizeof *seen, fixture->stream)
            : MFAB_OK;
  if (status >= 0)
    status = mfab_stream_finish(fixture->device, fixture->stream);
  for (size_t word = 0; status >= 0 && word < words; word += LINK_RECORD_WORDS) {
    uint32_t sender = (uint32_t)(seen[word] >> LINK_SENDER_SHIFT) % (uint32_t)fixture->ranks;
    fixture->wrong += !link_sends(context, (int)sender, fixture->rank) ||
                      link_record_is_wrong(seen + word, (link_pattern_t){sender, fixture->generation, 0},
                                           next_word[sender]);
    next_word[sender] += LINK_RECORD_WORDS;
  }
  free(seen);
  return status;
}

const link_method_t link_records = {.prepare = fill_source, .run = move_records, .check = check_records};

static mfab_status_t send_tensors(link_fixture_t *fixture, const link_exchange_t *exchange) {
  mfab_item_t items[LINK_MOST_TILES];
  for (uint32_t i = 0; i < exchange->pieces; i++)
    items[i] = (mfab_item_t){.tensor = {fixture->source + i * exchange->pitch,
                                        {MFAB_DTYPE_UINT, 8, 1},
                                        1,
                                        {(int64_t)exchange->piece_bytes},
                                        {1}},
                             .tag = i};
  mfab_status_t status = MFAB_OK;
  uint32_t sent = 0;
  for (int to = 0; status == MFAB_OK && to < fixture->ranks; to++)
    if (link_sends(exchange, fixture->rank, to))
      status = mfab_fabric_try_send_tensors(fixture->fabric, to, items, exchange->pieces, NULL, &sent,
                                            fixture->stream);
  return status == MFAB_FULL ? mfab_fail(MFAB_ERR_STATE, "an idle link refused tensors") : status;
}

/* Checks the bytes of the tensors that were lent, or of those that were copied. */
static mfab_status_t read_tensors(link_fixture_t *fixture, const link_exchange_t *exchange, bool lent) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0, due = pieces_due(fixture, exchange); status >= 0 && i < due; i++) {
    const mfab_item_t *item = &exchange->leases[i].item;
    mfab_link_kind_t kind = link_kind(fixture, item->origin, fixture->rank);
    link_pattern_t pattern = {(uint32_t)item->origin, fixture->generation,
                              item->tag * exchange->pitch / sizeof(uint64_t)};
    if (lent == (kind != MFAB_LINK_NCCL && kind != MFAB_LINK_MPI))
      status = link_check(fixture, item->tensor.data, exchange->piece_bytes, pattern);
  }
  return status < 0 ? status : mfab_stream_finish(fixture->device, fixture->stream);
}

/* A tensor that is lent has not moved until it is read, so its check is timed. */
static mfab_status_t move_tensors(link_fixture_t *fixture, void *context) {
  const link_exchange_t *exchange = context;
  uint32_t due = pieces_due(fixture, exchange);
  mfab_status_t status = is_sender(fixture, exchange) ? send_tensors(fixture, exchange) : MFAB_OK;
  double start_us = now_us();
  for (uint32_t held = 0, popped = 0; status >= 0 && held < due; held += popped)
    if ((status = link_poll(fixture, start_us)) >= 0)
      status = mfab_ftm_try_pop_bulk(mfab_fabric_focus(fixture->fabric), exchange->leases + held, due - held,
                                     &popped, fixture->stream);
  return status < 0 || due == 0 ? status : read_tensors(fixture, exchange, true);
}

static mfab_status_t check_tensors(link_fixture_t *fixture, void *context) {
  const link_exchange_t *exchange = context;
  uint32_t due = pieces_due(fixture, exchange);
  mfab_status_t status = read_tensors(fixture, exchange, false);
  if (status >= 0 && due > 0)
    status = mfab_ftm_release_bulk(mfab_fabric_focus(fixture->fabric), exchange->leases, due, NULL,
                                   fixture->stream);
  return status < 0 ? status : mfab_fabric_flush(fixture->fabric, fixture->stream);
}

const link_method_t link_tensors = {.prepare = fill_source, .run = move_tensors, .check = check_tensors};

typedef struct raw {
  unsigned char *host; /* what is sent, and then room for what is received */
  MPI_Request *requests;
} raw_t;

/* As in mailfab's repeats, the data is freshly written. */
static mfab_status_t fill_host(link_fixture_t *fixture, void *context) {
  const link_exchange_t *exchange = context;
  uint64_t *words = (uint64_t *)((const raw_t *)exchange->baseline_state)->host;
  size_t count = is_sender(fixture, exchange) ? exchange->pieces * exchange->piece_bytes / sizeof *words : 0;
  for (size_t i = 0; i < count; i++)
    words[i] = link_word((link_pattern_t){(uint32_t)fixture->rank, fixture->generation, 0}, i);
  return MFAB_OK;
}

static mfab_status_t move_by_mpi(link_fixture_t *fixture, void *context) {
  const link_exchange_t *exchange = context;
  const raw_t *raw = exchange->baseline_state;
  int bytes = (int)(exchange->pieces * exchange->piece_bytes);
  unsigned char *to = raw->host;
  int requests = 0;
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && peer < fixture->ranks; peer++) {
    if (link_sends(exchange, peer, fixture->rank))
      status = LINK_MPI(MPI_Irecv, to += bytes, bytes, MPI_BYTE, peer, 0, fixture->comm,
                        &raw->requests[requests++]);
    if (status >= 0 && link_sends(exchange, fixture->rank, peer))
      status =
          LINK_MPI(MPI_Isend, raw->host, bytes, MPI_BYTE, peer, 0, fixture->comm, &raw->requests[requests++]);
  }
  int done = 0;
  for (double start_us = now_us(); status >= 0 && !done;)
    if ((status = LINK_MPI(MPI_Testall, requests, raw->requests, &done, MPI_STATUSES_IGNORE)) >= 0)
      status = link_pause(fixture, start_us);
  return status;
}

static mfab_status_t move_by_copy(link_fixture_t *fixture, void *context) {
  const link_exchange_t *exchange = context;
  mfab_status_t status = mfab_memory_copy(fixture->device, fixture->sink, fixture->source,
                                          exchange->pieces * exchange->piece_bytes, fixture->stream);
  return status < 0 ? status : mfab_stream_finish(fixture->device, fixture->stream);
}

mfab_status_t link_compare_with_mpi(link_fixture_t *fixture, link_comparison_t comparison,
                                    link_exchange_t exchange) {
  size_t due = pieces_due(fixture, &exchange);
  raw_t raw = {calloc(exchange.pieces + due, exchange.piece_bytes),
               calloc(2 * (size_t)fixture->ranks, sizeof(MPI_Request))};
  exchange.leases = calloc(comparison.measured.run == move_tensors ? due + 1 : 1, sizeof *exchange.leases);
  exchange.baseline_state = &raw;
  comparison.context = &exchange;
  comparison.ends_everywhere = true;
  comparison.baseline = fixture->ranks > 1 ? "MPI_Isend and MPI_Irecv of host memory" : "a copy";
  comparison.reference = fixture->ranks > 1 ? (link_method_t){.prepare = fill_host, .run = move_by_mpi}
                                            : (link_method_t){.prepare = fill_source, .run = move_by_copy};
  mfab_status_t status = raw.host && raw.requests && exchange.leases
                             ? link_compare(fixture, &comparison)
                             : mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the baseline");
  free(raw.host);
  free(raw.requests);
  free(exchange.leases);
  return status;
}

link_exchange_t link_bulk_exchange(void) {
  return (link_exchange_t){
      .peer = 1, .pieces = LINK_MOST_TILES, .piece_bytes = 256 << 10, .pitch = 260 << 10};
}
