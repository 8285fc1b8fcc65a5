#include "launch/site/outputs/messenger.h"

#include "launch/first_error.h"

#include <mailfab/members.h>

#include <stdlib.h>
#include <string.h>

enum { RECORD_BYTES = 128, TEXT_BYTES = 120, BUFFER_RECORDS = 4096 };

typedef struct __attribute__((aligned(16))) record {
  uint16_t from;
  uint8_t kind;
  uint8_t is_first; /* a rank that was lost and has returned may have sent, or missed, half a message */
  uint32_t left;    /* the message's bytes, from this record's on */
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

struct messenger {
  mfab_fabric_t *fabric;
  const mfab_rounds_t *rounds;
  int writer;
  uint64_t writer_since;
  mfab_device_t *device;
  mfab_stream_t stream;
  mfab_subscription_t *subscription;
  record_t *buffer; /* pinned */
  peer_t *peers;
  int ranks;
  int peers_waiting;
  uint64_t received; /* by the fabric, at the last collection */
  messenger_reader_t readers[MESSAGE_KINDS];
  void *contexts[MESSAGE_KINDS];
};

mfab_status_t messenger_open(mfab_fabric_t *fabric, messenger_t **messenger) {
  messenger_t *made = *messenger = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  made->peers = calloc((size_t)mfab_fabric_ranks(fabric), sizeof *made->peers);
  if (!made->peers)
    return out_of_host_memory();
  made->fabric = fabric;
  made->device = mfab_fabric_device(fabric);
  made->ranks = mfab_fabric_ranks(fabric);
  if (made->ranks == 1)
    return MFAB_OK;
  mfab_status_t status = mfab_stream_create(made->device, MFAB_STREAM_PERIPHERAL, &made->stream);
  if (status >= 0)
    status = mfab_memory_alloc(made->device, MFAB_MEMORY_PINNED, BUFFER_RECORDS * sizeof *made->buffer,
                               (void **)&made->buffer);
  if (status < 0)
    return status;
  return mfab_pbm_subscribe(mfab_fabric_inbox(fabric), MFAB_DELIVERY_RELIABLE, &made->subscription,
                            made->stream);
}

/* A device that fails here fails the fabric's close too, which reports it. */
void messenger_close(messenger_t *messenger) {
  if (!messenger)
    return;
  for (int rank = 0; rank < messenger->ranks; rank++) {
    free(messenger->peers[rank].outgoing.data);
    free(messenger->peers[rank].incoming.data);
  }
  if (messenger->ranks > 1) {
    (void)mfab_memory_free(messenger->device, MFAB_MEMORY_PINNED, messenger->buffer);
    (void)mfab_stream_destroy(messenger->device, messenger->stream);
  }
  free(messenger->peers);
  free(messenger);
}

void messenger_listen(messenger_t *messenger, message_kind_t kind, messenger_reader_t reader, void *context) {
  messenger->readers[kind] = reader;
  messenger->contexts[kind] = context;
}

void messenger_follow(messenger_t *messenger, const mfab_rounds_t *rounds) {
  messenger->rounds = rounds;
}

static mfab_seat_t seat_of(const messenger_t *messenger, int rank) {
  mfab_seat_t seat = {.size = sizeof seat};
  mfab_member_info_t member = {.size = sizeof member};
  if (messenger->rounds)
    (void)mfab_rounds_get_seat(messenger->rounds, rank, &seat); /* the rank is the job's own */
  else if (mfab_fabric_get_member(messenger->fabric, rank, &member) >= 0)
    seat.is_seated = member.state == MFAB_MEMBER_ADMITTED;
  return seat;
}

bool messenger_has_kept(const messenger_t *messenger, int rank, uint64_t round) {
  mfab_seat_t seat = seat_of(messenger, rank);
  return seat.is_seated && seat.since <= round;
}

int messenger_heir(const messenger_t *messenger) {
  int heir = messenger->writer;
  uint64_t since = UINT64_MAX;
  for (int rank = 0; rank < messenger->ranks; rank++) {
    mfab_seat_t seat = seat_of(messenger, rank);
    bool writes = rank == messenger->writer && seat.since <= messenger->writer_since;
    if (seat.is_seated && !writes && seat.since < since) {
      heir = rank;
      since = seat.since;
    }
  }
  return heir;
}

int messenger_writer(messenger_t *messenger) {
  if (messenger_has_kept(messenger, messenger->writer, messenger->writer_since))
    return messenger->writer;
  messenger->writer = messenger_heir(messenger);
  mfab_seat_t seat = seat_of(messenger, messenger->writer);
  messenger->writer_since = seat.is_seated ? seat.since : UINT64_MAX;
  return messenger->writer;
}

static mfab_status_t make_room(bytes_t *bytes, size_t more) {
  if (bytes->data && bytes->length + more <= bytes->capacity)
    return MFAB_OK;
  size_t capacity = bytes->length + more + RECORD_BYTES;
  unsigned char *grown = realloc(bytes->data, capacity);
  if (!grown)
    return out_of_host_memory();
  *bytes = (bytes_t){grown, bytes->length, capacity};
  return MFAB_OK;
}

static mfab_status_t push_to(messenger_t *messenger, int rank) {
  peer_t *peer = &messenger->peers[rank];
  uint64_t waiting = (peer->outgoing.length - peer->sent) / RECORD_BYTES;
  uint64_t sent = waiting;
  mfab_status_t status = MFAB_OK;
  if (!messenger_has_lost(messenger, rank)) {
    status = mfab_fabric_try_send_records(messenger->fabric, rank, peer->outgoing.data + peer->sent, waiting,
                                          &sent, messenger->stream);
    if (status >= 0 && sent > 0)
      status = mfab_stream_finish(messenger->device, messenger->stream);
  }
  if (status == MFAB_ERR_PEER) /* it has just gone; if the fabric has failed, its next call says so too */
    sent = waiting;
  else if (status < 0)
    return status;
  peer->sent += sent * RECORD_BYTES;
  if (sent == waiting) {
    peer->sent = peer->outgoing.length = 0;
    messenger->peers_waiting--;
  }
  return MFAB_OK;
}

static mfab_status_t deliver(messenger_t *messenger, message_kind_t kind, int from, const void *body,
                             size_t bytes) {
  return messenger->readers[kind] ? messenger->readers[kind](messenger->contexts[kind], from, body, bytes)
                                  : MFAB_OK;
}

mfab_status_t messenger_send(messenger_t *messenger, int rank, message_kind_t kind, const void *body,
                             size_t bytes) {
  int self = mfab_fabric_rank(messenger->fabric);
  if (rank == self)
    return deliver(messenger, kind, self, body, bytes);
  peer_t *peer = &messenger->peers[rank];
  bytes_t *queue = &peer->outgoing;
  queue->length -= peer->sent;
  if (peer->sent > 0)
    memmove(queue->data, queue->data + peer->sent, queue->length);
  peer->sent = 0;
  size_t records = bytes > 0 ? (bytes + TEXT_BYTES - 1) / TEXT_BYTES : 1;
  if (make_room(queue, records * RECORD_BYTES) < 0)
    return MFAB_ERR_MEMORY;
  messenger->peers_waiting += queue->length == 0;
  for (size_t done = 0; records-- > 0; done += TEXT_BYTES, queue->length += RECORD_BYTES) {
    record_t record = {.from = (uint16_t)self,
                       .kind = (uint8_t)kind,
                       .is_first = done == 0,
                       .left = (uint32_t)(bytes - done)};
    if (record.left > 0)
      memcpy(record.text, (const char *)body + done, record.left < TEXT_BYTES ? record.left : TEXT_BYTES);
    memcpy(queue->data + queue->length, &record, sizeof record);
  }
  return push_to(messenger, rank);
}

mfab_status_t messenger_push(messenger_t *messenger) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && messenger->peers_waiting > 0 && rank < messenger->ranks; rank++)
    if (messenger_is_sending(messenger, rank))
      status = push_to(messenger, rank);
  return status;
}

bool messenger_is_sending(const messenger_t *messenger, int rank) {
  return messenger->peers[rank].outgoing.length > 0;
}

static mfab_status_t read_record(messenger_t *messenger, const record_t *record) {
  if (record->from >= messenger->ranks || record->kind >= MESSAGE_KINDS)
    return mfab_fail(MFAB_ERR_PEER, "the inbox holds a record that is no part of this run");
  bytes_t *message = &messenger->peers[record->from].incoming;
  if (record->is_first)
    message->length = 0;
  else if (message->length == 0)
    return MFAB_OK;
  if (make_room(message, record->left) < 0)
    return MFAB_ERR_MEMORY;
  size_t bytes = record->left < TEXT_BYTES ? record->left : TEXT_BYTES;
  memcpy(message->data + message->length, record->text, bytes);
  message->length += bytes;
  if (record->left > TEXT_BYTES)
    return MFAB_OK;
  bytes = message->length;
  message->length = 0;
  return deliver(messenger, (message_kind_t)record->kind, record->from, message->data, bytes);
}

/* A reader's error does not keep the other messages from theirs. */
mfab_status_t messenger_receive(messenger_t *messenger) {
  mfab_fabric_stats_t stats = {.size = sizeof stats};
  mfab_status_t failure = mfab_fabric_get_stats(messenger->fabric, &stats);
  if (failure < 0 || stats.records_received == messenger->received)
    return failure;
  messenger->received = stats.records_received;
  for (uint64_t popped = BUFFER_RECORDS; messenger->subscription && popped == BUFFER_RECORDS;) {
    mfab_status_t status = mfab_pbm_try_pop_bulk(messenger->subscription, messenger->buffer, BUFFER_RECORDS,
                                                 &popped, messenger->stream);
    if (status != MFAB_OK)
      return status < 0 ? status : failure;
    for (uint64_t i = 0; i < popped; i++) {
      status = read_record(messenger, &messenger->buffer[i]);
      failure = status < 0 ? status : failure;
    }
  }
  return failure;
}
