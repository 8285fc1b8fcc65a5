#include "launch/site/outputs/channel.h"

#include <stdlib.h>
#include <string.h>

enum { RECORD_BYTES = 128, TEXT_BYTES = 120, BUFFER_RECORDS = 4096 };

typedef struct __attribute__((aligned(16))) record {
  uint16_t from;
  uint16_t kind;
  uint32_t left; /* the message's bytes, from this record's on */
  unsigned char text[TEXT_BYTES];
} record_t;
_Static_assert(sizeof(record_t) == RECORD_BYTES, "the fabric's default record");

typedef struct bytes {
  unsigned char *data;
  size_t length;
  size_t capacity;
} bytes_t;

typedef struct peer {
  bytes_t outgoing; /* records */
  size_t sent;      /* of those bytes */
  bytes_t incoming; /* a message so far */
} peer_t;

struct channel {
  mfab_fabric_t *fabric;
  mfab_device_t *device;
  mfab_stream_t stream;
  mfab_subscription_t *subscription;
  record_t *buffer; /* pinned */
  peer_t *peers;
  int ranks;
  int peers_waiting;
  uint64_t received; /* by the fabric, at the last collection */
  channel_reader_t readers[MESSAGE_KINDS];
  void *contexts[MESSAGE_KINDS];
};

mfab_status_t channel_open(mfab_fabric_t *fabric, channel_t **channel) {
  channel_t *made = *channel = calloc(1, sizeof *made);
  if (!made || !(made->peers = calloc((size_t)mfab_fabric_ranks(fabric), sizeof *made->peers)))
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory");
  made->fabric = fabric;
  made->device = mfab_fabric_device(fabric);
  made->ranks = mfab_fabric_ranks(fabric);
  if (made->ranks == 1)
    return MFAB_OK;
  mfab_status_t status = mfab_stream_create(made->device, MFAB_STREAM_PERIPHERAL, &made->stream);
  if (status < 0 ||
      (status = mfab_memory_alloc(made->device, MFAB_MEMORY_PINNED, BUFFER_RECORDS * sizeof *made->buffer,
                                  (void **)&made->buffer)) < 0)
    return status;
  return mfab_pbm_subscribe(mfab_fabric_inbox(fabric), MFAB_DELIVERY_RELIABLE, &made->subscription,
                            made->stream);
}

/* A device that fails here fails the fabric's close too, which reports it. */
void channel_close(channel_t *channel) {
  if (!channel)
    return;
  for (int rank = 0; rank < channel->ranks; rank++) {
    free(channel->peers[rank].outgoing.data);
    free(channel->peers[rank].incoming.data);
  }
  if (channel->ranks > 1) {
    (void)mfab_memory_free(channel->device, MFAB_MEMORY_PINNED, channel->buffer);
    (void)mfab_stream_destroy(channel->device, channel->stream);
  }
  free(channel->peers);
  free(channel);
}

void channel_listen(channel_t *channel, message_kind_t kind, channel_reader_t reader, void *context) {
  channel->readers[kind] = reader;
  channel->contexts[kind] = context;
}

static mfab_status_t make_room(bytes_t *bytes, size_t more) {
  if (bytes->data && bytes->length + more <= bytes->capacity)
    return MFAB_OK;
  size_t capacity = bytes->length + more + RECORD_BYTES;
  unsigned char *grown = realloc(bytes->data, capacity);
  if (!grown) {
    mfab_fail(MFAB_ERR_MEMORY, "out of host memory");
    return MFAB_ERR_MEMORY;
  }
  *bytes = (bytes_t){grown, bytes->length, capacity};
  return MFAB_OK;
}

static mfab_status_t push_to(channel_t *channel, int rank) {
  peer_t *peer = &channel->peers[rank];
  uint64_t waiting = (peer->outgoing.length - peer->sent) / RECORD_BYTES;
  uint64_t sent = waiting;
  mfab_status_t status = MFAB_OK;
  if (!mfab_fabric_is_lost(channel->fabric, rank) &&
      (status = mfab_fabric_try_send_records(channel->fabric, rank, peer->outgoing.data + peer->sent, waiting,
                                             &sent, channel->stream)) >= 0 &&
      sent > 0)
    status = mfab_stream_finish(channel->device, channel->stream);
  if (status < 0)
    return status;
  peer->sent += sent * RECORD_BYTES;
  if (sent == waiting) {
    peer->sent = peer->outgoing.length = 0;
    channel->peers_waiting--;
  }
  return MFAB_OK;
}

static mfab_status_t deliver(channel_t *channel, message_kind_t kind, int from, const void *body,
                             size_t bytes) {
  return channel->readers[kind] ? channel->readers[kind](channel->contexts[kind], from, body, bytes)
                                : MFAB_OK;
}

mfab_status_t channel_send(channel_t *channel, int rank, message_kind_t kind, const void *body,
                           size_t bytes) {
  int self = mfab_fabric_rank(channel->fabric);
  if (rank == self)
    return deliver(channel, kind, self, body, bytes);
  peer_t *peer = &channel->peers[rank];
  bytes_t *queue = &peer->outgoing;
  if (peer->sent > 0)
    memmove(queue->data, queue->data + peer->sent, queue->length -= peer->sent);
  peer->sent = 0;
  size_t records = bytes > 0 ? (bytes + TEXT_BYTES - 1) / TEXT_BYTES : 1;
  if (make_room(queue, records * RECORD_BYTES) < 0)
    return MFAB_ERR_MEMORY;
  channel->peers_waiting += queue->length == 0;
  for (size_t done = 0; records-- > 0; done += TEXT_BYTES, queue->length += RECORD_BYTES) {
    record_t record = {.from = (uint16_t)self, .kind = (uint16_t)kind, .left = (uint32_t)(bytes - done)};
    if (record.left > 0)
      memcpy(record.text, (const char *)body + done, record.left < TEXT_BYTES ? record.left : TEXT_BYTES);
    memcpy(queue->data + queue->length, &record, sizeof record);
  }
  return push_to(channel, rank);
}

mfab_status_t channel_push(channel_t *channel) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && channel->peers_waiting > 0 && rank < channel->ranks; rank++)
    if (channel_is_sending(channel, rank))
      status = push_to(channel, rank);
  return status;
}

bool channel_is_sending(const channel_t *channel, int rank) {
  return channel->peers[rank].outgoing.length > 0;
}

static mfab_status_t read_record(channel_t *channel, const record_t *record) {
  if (record->from >= channel->ranks || record->kind >= MESSAGE_KINDS)
    return mfab_fail(MFAB_ERR_PEER, "the inbox holds a record that is no part of this run");
  bytes_t *message = &channel->peers[record->from].incoming;
  if (make_room(message, record->left) < 0)
    return MFAB_ERR_MEMORY;
  size_t bytes = record->left < TEXT_BYTES ? record->left : TEXT_BYTES;
  memcpy(message->data + message->length, record->text, bytes);
  message->length += bytes;
  if (record->left > TEXT_BYTES)
    return MFAB_OK;
  bytes = message->length;
  message->length = 0;
  return deliver(channel, (message_kind_t)record->kind, record->from, message->data, bytes);
}

/* A reader's error does not keep the other messages from theirs. */
mfab_status_t channel_receive(channel_t *channel) {
  mfab_fabric_stats_t stats = {.size = sizeof stats};
  mfab_status_t failure = mfab_fabric_get_stats(channel->fabric, &stats);
  if (failure < 0 || stats.records_received == channel->received)
    return failure;
  channel->received = stats.records_received;
  for (uint64_t popped = BUFFER_RECORDS; channel->subscription && popped == BUFFER_RECORDS;) {
    mfab_status_t status = mfab_pbm_try_pop_bulk(channel->subscription, channel->buffer, BUFFER_RECORDS,
                                                 &popped, channel->stream);
    if (status != MFAB_OK)
      return status < 0 ? status : failure;
    for (uint64_t i = 0; i < popped; i++)
      if ((status = read_record(channel, &channel->buffer[i])) < 0)
        failure = status;
  }
  return failure;
}
