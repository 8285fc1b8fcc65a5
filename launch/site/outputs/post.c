#include "launch/site/outputs/post.h"

#include <stdlib.h>
#include <string.h>

enum { RECORD_BYTES = 128, TEXT_BYTES = 120, TRAY_RECORDS = 4096 };

typedef struct __attribute__((aligned(16))) record {
  uint16_t from;
  uint16_t kind;
  uint32_t left; /* the letter's bytes, from this record's on */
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
  bytes_t incoming; /* a letter so far */
} peer_t;

struct post {
  mfab_fabric_t *fabric;
  mfab_device_t *device;
  mfab_stream_t stream;
  mfab_subscription_t *subscription;
  record_t *tray; /* pinned */
  peer_t *peers;
  int ranks;
  int peers_waiting;
  uint64_t received; /* by the fabric, at the last collection */
  post_reader_t readers[LETTERS];
  void *contexts[LETTERS];
};

mfab_status_t post_open(mfab_fabric_t *fabric, post_t **post) {
  post_t *made = *post = calloc(1, sizeof *made);
  if (!made || !(made->peers = calloc((size_t)mfab_fabric_ranks(fabric), sizeof *made->peers)))
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory");
  made->fabric = fabric;
  made->device = mfab_fabric_device(fabric);
  made->ranks = mfab_fabric_ranks(fabric);
  if (made->ranks == 1)
    return MFAB_OK;
  mfab_status_t status = mfab_stream_create(made->device, MFAB_STREAM_PERIPHERAL, &made->stream);
  if (status < 0 || (status = mfab_memory_alloc(made->device, MFAB_MEMORY_PINNED,
                                                TRAY_RECORDS * sizeof *made->tray, (void **)&made->tray)) < 0)
    return status;
  return mfab_pbm_subscribe(mfab_fabric_inbox(fabric), MFAB_DELIVERY_RELIABLE, &made->subscription,
                            made->stream);
}

/* A device that fails here fails the fabric's close too, which reports it. */
void post_close(post_t *post) {
  if (!post)
    return;
  for (int rank = 0; rank < post->ranks; rank++) {
    free(post->peers[rank].outgoing.data);
    free(post->peers[rank].incoming.data);
  }
  if (post->ranks > 1) {
    (void)mfab_memory_free(post->device, MFAB_MEMORY_PINNED, post->tray);
    (void)mfab_stream_destroy(post->device, post->stream);
  }
  free(post->peers);
  free(post);
}

void post_listen(post_t *post, letter_t kind, post_reader_t reader, void *context) {
  post->readers[kind] = reader;
  post->contexts[kind] = context;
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

static mfab_status_t push_to(post_t *post, int rank) {
  peer_t *peer = &post->peers[rank];
  uint64_t waiting = (peer->outgoing.length - peer->sent) / RECORD_BYTES;
  uint64_t sent = waiting;
  mfab_status_t status = MFAB_OK;
  if (!mfab_fabric_is_lost(post->fabric, rank) &&
      (status = mfab_fabric_try_send_records(post->fabric, rank, peer->outgoing.data + peer->sent, waiting,
                                             &sent, post->stream)) >= 0 &&
      sent > 0)
    status = mfab_stream_finish(post->device, post->stream);
  if (status < 0)
    return status;
  peer->sent += sent * RECORD_BYTES;
  if (sent == waiting) {
    peer->sent = peer->outgoing.length = 0;
    post->peers_waiting--;
  }
  return MFAB_OK;
}

static mfab_status_t deliver(post_t *post, letter_t kind, int from, const void *body, size_t bytes) {
  return post->readers[kind] ? post->readers[kind](post->contexts[kind], from, body, bytes) : MFAB_OK;
}

mfab_status_t post_send(post_t *post, int rank, letter_t kind, const void *body, size_t bytes) {
  int self = mfab_fabric_rank(post->fabric);
  if (rank == self)
    return deliver(post, kind, self, body, bytes);
  peer_t *peer = &post->peers[rank];
  bytes_t *queue = &peer->outgoing;
  if (peer->sent > 0)
    memmove(queue->data, queue->data + peer->sent, queue->length -= peer->sent);
  peer->sent = 0;
  size_t records = bytes > 0 ? (bytes + TEXT_BYTES - 1) / TEXT_BYTES : 1;
  if (make_room(queue, records * RECORD_BYTES) < 0)
    return MFAB_ERR_MEMORY;
  post->peers_waiting += queue->length == 0;
  for (size_t done = 0; records-- > 0; done += TEXT_BYTES, queue->length += RECORD_BYTES) {
    record_t record = {.from = (uint16_t)self, .kind = (uint16_t)kind, .left = (uint32_t)(bytes - done)};
    if (record.left > 0)
      memcpy(record.text, (const char *)body + done, record.left < TEXT_BYTES ? record.left : TEXT_BYTES);
    memcpy(queue->data + queue->length, &record, sizeof record);
  }
  return push_to(post, rank);
}

mfab_status_t post_push(post_t *post) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && post->peers_waiting > 0 && rank < post->ranks; rank++)
    if (post_is_waiting(post, rank))
      status = push_to(post, rank);
  return status;
}

bool post_is_waiting(const post_t *post, int rank) {
  return post->peers[rank].outgoing.length > 0;
}

static mfab_status_t read_record(post_t *post, const record_t *record) {
  if (record->from >= post->ranks || record->kind >= LETTERS)
    return mfab_fail(MFAB_ERR_PEER, "the inbox holds a record that is no part of this run");
  bytes_t *letter = &post->peers[record->from].incoming;
  if (make_room(letter, record->left) < 0)
    return MFAB_ERR_MEMORY;
  size_t bytes = record->left < TEXT_BYTES ? record->left : TEXT_BYTES;
  memcpy(letter->data + letter->length, record->text, bytes);
  letter->length += bytes;
  if (record->left > TEXT_BYTES)
    return MFAB_OK;
  bytes = letter->length;
  letter->length = 0;
  return deliver(post, (letter_t)record->kind, record->from, letter->data, bytes);
}

/* A reader's error does not keep the other letters from theirs. */
mfab_status_t post_collect(post_t *post) {
  mfab_fabric_stats_t stats = {.size = sizeof stats};
  mfab_status_t failure = mfab_fabric_get_stats(post->fabric, &stats);
  if (failure < 0 || stats.records_received == post->received)
    return failure;
  post->received = stats.records_received;
  for (uint64_t popped = TRAY_RECORDS; post->subscription && popped == TRAY_RECORDS;) {
    mfab_status_t status =
        mfab_pbm_try_pop_bulk(post->subscription, post->tray, TRAY_RECORDS, &popped, post->stream);
    if (status != MFAB_OK)
      return status < 0 ? status : failure;
    for (uint64_t i = 0; i < popped; i++)
      if ((status = read_record(post, &post->tray[i])) < 0)
        failure = status;
  }
  return failure;
}
