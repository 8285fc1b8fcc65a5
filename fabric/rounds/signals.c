#include "fabric/rounds/signals.h"

#include "local/error.h"
#include "local/settings.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>

enum { SPARE_RECORDS = 4096, INBOX_RECORDS = 65536 };

/* A peer that closes its rounds with maps hears a round's signals only in its next pass. */
enum { ROUNDS_AT_A_PEER = MFAB_OPEN_ROUNDS + 1 };

typedef enum count_kind {
  COUNT_AND_ASK, /* its sender waits for the counts of this round */
  COUNT_ONLY,
  FAREWELL,
} count_kind_t;

/* The rounds that a peer skips had no records. */
typedef struct count_message {
  uint64_t kind;
  uint64_t round;
  uint64_t records;
} count_message_t;

static const uint64_t has_left = UINT64_MAX;

static bool is_peer(const mfab_signals_t *signals, int rank) {
  return rank != mfab_group_rank(signals->group) && mfab_group_is_member(signals->group, rank);
}

static mfab_status_t tell(mfab_signals_t *signals, count_kind_t kind, uint64_t round, uint64_t records) {
  count_message_t message = {kind, round, records};
  mfab_status_t status = MFAB_OK;
  signals->told = round + 1;
  for (int rank = 0; status == MFAB_OK && rank < mfab_group_size(signals->group); rank++)
    if (is_peer(signals, rank) && (kind == FAREWELL || signals->listeners[rank]))
      status = mfab_group_send(signals->group, rank, MFAB_MESSAGE_SIGNAL_COUNT, &message, sizeof message);
  return status;
}

/* A listener that closes its rounds with maps gives its count of 0 only when a peer waits for it. */
static mfab_status_t answer(mfab_signals_t *signals) {
  uint64_t owed = signals->asked < signals->closed ? signals->asked : signals->closed;
  return owed > signals->told && !signals->leaving ? tell(signals, COUNT_ONLY, owed - 1, 0) : MFAB_OK;
}

static uint64_t *due_for(const mfab_signals_t *signals, mfab_signal_dues_t *dues, uint64_t round) {
  return round < signals->round ? &dues->earlier : &dues->coming[round % MFAB_SHEETS];
}

static mfab_status_t receive_count(void *context, int peer, const void *body, size_t bytes) {
  mfab_signals_t *signals = context;
  const count_message_t *message = body;
  if (bytes != sizeof *message || message->kind > FAREWELL)
    return mfab_fail_malformed(peer, "count of signals");
  if (message->kind == FAREWELL) {
    signals->counted[peer] = has_left;
    return MFAB_OK;
  }
  if (message->round < signals->counted[peer] || message->round >= signals->round + MFAB_HEARD_ROUNDS)
    return mfab_fail_malformed(peer, "count of signals");
  signals->counted[peer] = message->round + 1;
  *due_for(signals, &signals->dues, message->round) += message->records;
  *due_for(signals, &signals->dues_by_peer[peer], message->round) += message->records;
  if (message->kind == COUNT_AND_ASK && message->round >= signals->asked)
    signals->asked = message->round + 1;
  return answer(signals);
}

static mfab_status_t open_alone(mfab_signals_t *signals, mfab_device_t *device, uint64_t records_per_round) {
  mfab_pbm_options_t options = {sizeof options, MFAB_OPEN_ROUNDS * records_per_round + SPARE_RECORDS,
                                sizeof(mfab_signal_t)};
  return mfab_pbm_create(device, &options, &signals->outbox);
}

/* Only records from nccl, mpi and zmq peers, and from the relay, need the inbox's own ring. */
static mfab_status_t open_channel(mfab_signals_t *signals, mfab_fabric_t *fabric, uint64_t records_per_round,
                                  mfab_status_t so_far) {
  mfab_mesh_t *mesh = fabric->mesh;
  bool has_far_peers = mfab_group_heals(fabric->group);
  for (int rank = 0; rank < mesh->size; rank++)
    has_far_peers |= !mfab_link_is_mapped(&mesh->links[rank]);
  mfab_channel_options_t options = {.flow = MFAB_FLOW_SIGNALS,
                                    .record_bytes = sizeof(mfab_signal_t),
                                    .outbox_records = ROUNDS_AT_A_PEER * records_per_round + SPARE_RECORDS,
                                    .inbox_records =
                                        has_far_peers && signals->listening ? signals->inbox_records : 1,
                                    .listens = signals->listening,
                                    .vouched = true};
  mfab_status_t status = mfab_channel_open(mesh, &options, so_far, &signals->channel);
  if (status < 0)
    return status;
  signals->outbox = mfab_channel_outbox(signals->channel);
  signals->inbox = mfab_channel_inbox(signals->channel);
  return MFAB_OK;
}

static mfab_status_t subscribe(mfab_signals_t *signals, mfab_fabric_t *fabric) {
  mfab_stream_t stream = fabric->device->setup_stream;
  mfab_status_t status =
      mfab_pbm_subscribe(signals->outbox, MFAB_DELIVERY_RELIABLE, &signals->sources[MFAB_SOURCE_OWN], stream);
  if (status < 0 || !signals->inbox)
    return status;
  mfab_group_listen(fabric->group, MFAB_MESSAGE_SIGNAL_COUNT, receive_count, signals);
  return mfab_pbm_subscribe(signals->inbox, MFAB_DELIVERY_RELIABLE, &signals->sources[MFAB_SOURCE_PEERS],
                            stream);
}

static mfab_signals_t blank_signals(const mfab_fabric_t *fabric, bool listening) {
  uint64_t asked = fabric->options.mailbox_records;
  return (mfab_signals_t){
      .group = fabric->group, .inbox_records = asked ? asked : INBOX_RECORDS, .listening = listening};
}

static mfab_status_t allocate(mfab_signals_t *signals, const bool *listeners, size_t ranks) {
  signals->listeners = calloc(ranks, sizeof *signals->listeners);
  signals->linked = calloc(ranks, sizeof *signals->linked);
  signals->counted = calloc(ranks, sizeof *signals->counted);
  signals->dues_by_peer = calloc(ranks, sizeof *signals->dues_by_peer);
  if (!signals->listeners || !signals->linked || !signals->counted || !signals->dues_by_peer)
    return mfab_fail_memory("the counts of signals");
  for (size_t rank = 0; listeners && rank < ranks; rank++) {
    signals->linked[rank] = is_peer(signals, (int)rank);
    signals->listeners[rank] = listeners[rank] && signals->linked[rank];
  }
  return MFAB_OK;
}

mfab_status_t mfab_signals_open(mfab_signals_t *signals, mfab_fabric_t *fabric, const bool *listeners,
                                uint64_t records_per_round, mfab_status_t so_far) {
  size_t ranks = (size_t)mfab_group_size(fabric->group);
  *signals = blank_signals(fabric, listeners[mfab_group_rank(fabric->group)]);
  mfab_status_t status = so_far < 0 ? so_far : allocate(signals, listeners, ranks);
  if (ranks > 1)
    status = open_channel(signals, fabric, records_per_round, status);
  else if (status >= 0)
    status = open_alone(signals, fabric->device, records_per_round);
  return status < 0 ? status : subscribe(signals, fabric);
}

mfab_status_t mfab_signals_open_apart(mfab_signals_t *signals, mfab_fabric_t *fabric,
                                      uint64_t records_per_round) {
  *signals = blank_signals(fabric, mfab_setting_flag(MFAB_SETTING_REMOTE_SIGNALS));
  mfab_pbm_options_t inbox = {sizeof inbox, signals->listening ? signals->inbox_records : 1,
                              sizeof(mfab_signal_t)};
  mfab_status_t status = allocate(signals, NULL, (size_t)mfab_group_size(fabric->group));
  if (status >= 0)
    status = open_alone(signals, fabric->device, records_per_round);
  if (status >= 0)
    status = mfab_pbm_create(fabric->device, &inbox, &signals->inbox);
  return status < 0 ? status : subscribe(signals, fabric);
}

void mfab_signals_begin_at(mfab_signals_t *signals, uint64_t round) {
  signals->round = signals->closed = signals->told = round;
}

mfab_status_t mfab_signals_close(mfab_signals_t *signals) {
  mfab_status_t status = MFAB_OK;
  if (signals->group)
    mfab_group_listen(signals->group, MFAB_MESSAGE_SIGNAL_COUNT, NULL, NULL);
  if (signals->channel)
    status = mfab_channel_close(signals->channel);
  else if (signals->outbox)
    status = mfab_pbm_destroy(signals->outbox);
  if (!signals->channel && signals->inbox)
    status = mfab_first_error(status, mfab_pbm_destroy(signals->inbox));
  free(signals->listeners);
  free(signals->linked);
  free(signals->counted);
  free(signals->dues_by_peer);
  return status;
}

static mfab_status_t vouch(mfab_signals_t *signals, uint64_t records, const mfab_stream_t *stream) {
  if (!signals->channel)
    return MFAB_OK;
  signals->announced = mfab_max(signals->announced, records);
  return mfab_channel_vouch(signals->channel, records, stream);
}

mfab_status_t mfab_signals_forward(mfab_signals_t *signals, uint64_t records) {
  return vouch(signals, records, NULL);
}

mfab_status_t mfab_signals_close_round(mfab_signals_t *signals, bool by_map, uint64_t records,
                                       mfab_stream_t stream) {
  uint64_t round = signals->closed++;
  signals->pushed += records;
  mfab_status_t status = records > 0 ? vouch(signals, signals->pushed, &stream) : MFAB_OK;
  if (status < 0)
    return status;
  if (!signals->listening) /* it hears no question */
    return tell(signals, COUNT_ONLY, round, records);
  return by_map ? answer(signals) : tell(signals, COUNT_AND_ASK, round, records);
}

int mfab_signals_uncounted(const mfab_signals_t *signals) {
  for (int rank = 0; signals->listening && rank < mfab_group_size(signals->group); rank++)
    if (signals->counted[rank] <= signals->round && signals->linked[rank] && is_peer(signals, rank))
      return rank;
  return -1;
}

uint64_t mfab_signals_due(const mfab_signals_t *signals) {
  return signals->dues.earlier + signals->dues.coming[signals->round % MFAB_SHEETS];
}

uint64_t mfab_signals_delivered(const mfab_signals_t *signals) {
  return signals->relayed + (signals->channel ? mfab_channel_delivered(signals->channel) : 0);
}

/* The board counts a record that is not timely among the earlier ones. */
void mfab_signals_count_relayed(mfab_signals_t *signals, uint32_t round) {
  uint32_t ahead = round - (uint32_t)signals->round;
  signals->relayed++;
  if (ahead < MFAB_HEARD_ROUNDS)
    signals->dues.coming[round % MFAB_SHEETS]++;
  else
    signals->dues.earlier++;
}

static void pass_round(mfab_signal_dues_t *dues, uint64_t round) {
  dues->earlier += dues->coming[round % MFAB_SHEETS];
  dues->coming[round % MFAB_SHEETS] = 0;
}

void mfab_signals_next_round(mfab_signals_t *signals) {
  pass_round(&signals->dues, signals->round);
  for (int rank = 0; rank < mfab_group_size(signals->group); rank++)
    pass_round(&signals->dues_by_peer[rank], signals->round);
  if (++signals->round == signals->strays_due_in) {
    signals->dues.earlier += signals->strays;
    signals->strays = 0;
  }
}

mfab_status_t mfab_signals_forget(mfab_signals_t *signals, int rank) {
  if (!signals->linked[rank])
    return MFAB_OK;
  signals->linked[rank] = signals->listeners[rank] = false;
  mfab_signal_dues_t *dues = &signals->dues_by_peer[rank];
  uint64_t came = 0;
  mfab_status_t status = mfab_channel_forget(signals->channel, rank, &came);
  uint64_t kept = came < dues->earlier ? came : dues->earlier;
  signals->dues.earlier -= dues->earlier - kept;
  for (size_t sheet = 0; sheet < MFAB_SHEETS; sheet++)
    signals->dues.coming[sheet] -= dues->coming[sheet];
  *dues = (mfab_signal_dues_t){0};
  signals->strays += came - kept;
  signals->strays_due_in = signals->round + MFAB_HEARD_ROUNDS;
  return status;
}

mfab_status_t mfab_signals_leave(mfab_signals_t *signals, mfab_stream_t stream) {
  mfab_pbm_stats_t outbox = {.size = sizeof outbox};
  mfab_status_t status = mfab_pbm_get_stats(signals->outbox, &outbox, stream);
  if (status == MFAB_OK)
    status = mfab_signals_forward(signals, outbox.pushed);
  if (status != MFAB_OK)
    return status;
  if (signals->channel)
    mfab_channel_begin_flush(signals->channel, outbox.pushed);
  signals->leaving = true;
  return tell(signals, FAREWELL, signals->closed, 0);
}

int mfab_signals_straggler(const mfab_signals_t *signals) {
  for (int rank = 0; rank < mfab_group_size(signals->group); rank++)
    if (signals->counted[rank] != has_left && is_peer(signals, rank))
      return rank;
  return signals->channel ? mfab_channel_straggler(signals->channel) : -1;
}
