#include "fabric/rounds/relay.h"
#include "fabric/rounds/rounds_state.h"

#include "local/device/backend.h"
#include "local/error.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>

enum { BATCH = 4096 };

/* MFAB_MESSAGE_SIGNAL_RELAY is this, and then any number of records. */
typedef uint64_t finished_t; /* the rounds whose records have all been sent */

typedef struct peer {
  bool is_linked;
  finished_t finished;
} peer_t;

struct mfab_relay {
  mfab_rounds_t *rounds;
  mfab_stream_t stream; /* of its own, since the calls on it wait */
  /* A subscription cannot begin while observers push. A lossy one costs them nothing until it is needed. */
  mfab_subscription_t *tap;
  mfab_signal_t *batch; /* pinned */
  mfab_event_t closed[MFAB_OPEN_ROUNDS];
  finished_t finished;
  mfab_fifo_t arrived;
  int linked_count;
  peer_t peers[];
};

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_relay_t *relay = context;
  const finished_t *finished = body;
  if (bytes % sizeof(mfab_signal_t) != sizeof *finished)
    return mfab_fail_malformed(rank, "its signals are cut short");
  mfab_status_t status = MFAB_OK;
  for (size_t at = sizeof *finished; status >= 0 && relay->rounds->signals.listening && at < bytes;
       at += sizeof(mfab_signal_t))
    status = mfab_fifo_push(&relay->arrived, (const char *)body + at);
  relay->peers[rank].finished = mfab_max(relay->peers[rank].finished, *finished);
  return status;
}

mfab_status_t mfab_relay_open(mfab_rounds_t *rounds, mfab_relay_t **relay) {
  mfab_fabric_t *fabric = rounds->fabric;
  mfab_relay_t *made = *relay = calloc(1, sizeof *made + (size_t)mfab_fabric_ranks(fabric) * sizeof(peer_t));
  if (!made)
    return mfab_fail_memory("the rounds");
  made->rounds = rounds;
  made->arrived = MFAB_FIFO_OF(mfab_signal_t);
  mfab_group_listen(fabric->group, MFAB_MESSAGE_SIGNAL_RELAY, hear, made);
  mfab_status_t status = mfab_stream_create(fabric->device, MFAB_STREAM_PERIPHERAL, &made->stream);
  for (int i = 0; status >= 0 && i < MFAB_OPEN_ROUNDS; i++)
    status = mfab_event_create(fabric->device, &made->closed[i]);
  if (status >= 0)
    status = mfab_memory_alloc(fabric->device, MFAB_MEMORY_PINNED, BATCH * sizeof *made->batch,
                               (void **)&made->batch);
  return status < 0
             ? status
             : mfab_pbm_subscribe(rounds->signals.outbox, MFAB_DELIVERY_LOSSY, &made->tap, made->stream);
}

/* The tap ends with the outbox. */
mfab_status_t mfab_relay_close(mfab_relay_t *relay) {
  if (!relay)
    return MFAB_OK;
  mfab_fabric_t *fabric = relay->rounds->fabric;
  mfab_group_listen(fabric->group, MFAB_MESSAGE_SIGNAL_RELAY, NULL, NULL);
  mfab_status_t status = mfab_memory_free(fabric->device, MFAB_MEMORY_PINNED, relay->batch);
  for (int i = 0; i < MFAB_OPEN_ROUNDS; i++)
    status = mfab_first_error(status, mfab_event_destroy(fabric->device, relay->closed[i]));
  if (relay->stream)
    status = mfab_first_error(status, mfab_stream_destroy(fabric->device, relay->stream));
  mfab_fifo_free(&relay->arrived);
  free(relay);
  return status;
}

void mfab_relay_link(mfab_relay_t *relay, int rank) {
  relay->linked_count += !relay->peers[rank].is_linked;
  relay->peers[rank].is_linked = true;
  relay->finished = mfab_decider_rounds(mfab_voter_decider(relay->rounds->voter));
}

void mfab_relay_forget(mfab_relay_t *relay, int rank) {
  if (!relay)
    return;
  relay->linked_count -= relay->peers[rank].is_linked;
  relay->peers[rank] = (peer_t){0};
}

static bool has_peers(const mfab_relay_t *relay) {
  return relay && relay->linked_count > 0 && !relay->rounds->signals.leaving;
}

mfab_status_t mfab_relay_close_round(mfab_relay_t *relay, mfab_stream_t stream) {
  if (!has_peers(relay))
    return MFAB_OK;
  const mfab_rounds_t *rounds = relay->rounds;
  return rounds->fabric->device->ops.event_record(
      relay->closed[(rounds->signals.closed - 1) % MFAB_OPEN_ROUNDS], stream);
}

/* A record for a round that is decided, or too far ahead, or for no producer, has no home. */
static bool has_home_at(const mfab_rounds_t *rounds, const mfab_signal_t *record, int rank) {
  uint32_t ahead = record->round - (uint32_t)mfab_rounds_taken(rounds);
  const mfab_config_t *config = mfab_decider_config(rounds->decider, mfab_rounds_taken(rounds) + ahead);
  return ahead < MFAB_HEARD_ROUNDS && mfab_config_knows(config, record->producer) &&
         config->home_of[record->producer] == rank;
}

static mfab_status_t send_to(mfab_relay_t *relay, int rank, uint64_t count, bool even_if_empty) {
  mfab_group_t *group = relay->rounds->fabric->group;
  char *body = NULL;
  size_t bytes = sizeof relay->finished;
  mfab_status_t status = mfab_group_draft(group, bytes + count * sizeof *relay->batch, (void **)&body);
  if (!body)
    return status;
  memcpy(body, &relay->finished, bytes);
  for (const mfab_signal_t *record = relay->batch; record < relay->batch + count; record++)
    if (has_home_at(relay->rounds, record, rank)) {
      memcpy(body + bytes, record, sizeof *record);
      bytes += sizeof *record;
    }
  bool is_due = even_if_empty || bytes > sizeof relay->finished;
  return is_due ? mfab_group_post(group, rank, MFAB_MESSAGE_SIGNAL_RELAY, bytes) : MFAB_OK;
}

/* The last batch tells of `finished`. */
static mfab_status_t drain_tap(mfab_relay_t *relay, finished_t finished) {
  bool has_news = finished > relay->finished;
  mfab_status_t status = MFAB_OK;
  for (uint64_t count = BATCH; status >= 0 && count == BATCH;) {
    count = 0;
    if (relay->rounds->outbox_in_use)
      status = mfab_pbm_try_pop_bulk(relay->tap, relay->batch, BATCH, &count, relay->stream);
    if (count < BATCH)
      relay->finished = finished;
    for (int rank = 0; status >= 0 && rank < mfab_fabric_ranks(relay->rounds->fabric); rank++)
      if (relay->peers[rank].is_linked)
        status = send_to(relay, rank, count, has_news && count < BATCH);
  }
  return status < 0 ? status : MFAB_OK;
}

mfab_status_t mfab_relay_forward(mfab_relay_t *relay) {
  return has_peers(relay) ? drain_tap(relay, relay->finished) : MFAB_OK;
}

mfab_status_t mfab_relay_finish_rounds(mfab_relay_t *relay) {
  if (!has_peers(relay))
    return MFAB_OK;
  const mfab_rounds_t *rounds = relay->rounds;
  finished_t finished = mfab_max(relay->finished, mfab_rounds_taken(rounds));
  mfab_status_t status = MFAB_OK;
  while (status == MFAB_OK && finished < rounds->signals.closed) {
    status = rounds->fabric->device->ops.event_query(relay->closed[finished % MFAB_OPEN_ROUNDS]);
    finished += status == MFAB_OK;
  }
  if (status < 0)
    return status;
  return finished > relay->finished ? drain_tap(relay, finished) : MFAB_OK;
}

mfab_status_t mfab_relay_deliver(mfab_relay_t *relay) {
  mfab_status_t status = MFAB_OK;
  while (status == MFAB_OK && relay && relay->arrived.count > 0) {
    uint64_t count = mfab_min(mfab_fifo_run(&relay->arrived), BATCH);
    uint64_t pushed = 0;
    memcpy(relay->batch, mfab_fifo_front(&relay->arrived), count * sizeof *relay->batch);
    status = mfab_pbm_try_push_bulk(relay->rounds->signals.inbox, relay->batch, sizeof *relay->batch, count,
                                    &pushed, relay->stream);
    for (uint64_t i = 0; i < pushed; i++)
      mfab_signals_count_relayed(&relay->rounds->signals, relay->batch[i].round);
    mfab_fifo_drop(&relay->arrived, pushed);
  }
  return status < 0 ? status : MFAB_OK;
}

int mfab_relay_straggler(const mfab_relay_t *relay) {
  if (!relay || !relay->rounds->signals.listening)
    return -1;
  const mfab_rounds_t *rounds = relay->rounds;
  for (int rank = 0; relay->linked_count > 0 && rank < mfab_fabric_ranks(rounds->fabric); rank++)
    if (relay->peers[rank].is_linked && relay->peers[rank].finished <= rounds->signals.round)
      return rank;
  return relay->arrived.count > 0 ? mfab_fabric_rank(rounds->fabric) : -1;
}
