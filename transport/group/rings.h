/* Rings in shared host memory, which carry the group's messages between ranks on one host in place of its
 * carrier. A ring has one writer, and lies in its reader's memory, so what was written outlives the writer.
 * It is a stream of frames: a length in 8 bytes, and then the message, padded to 8. A frame may be longer
 * than the ring. Neither end trusts what the other has stored. */
#ifndef MFAB_TRANSPORT_RINGS_H
#define MFAB_TRANSPORT_RINGS_H

#include "local/error.h"

/* Each count has a pair of cache lines to itself, which is what some processors fetch at once. */
typedef struct mfab_message_ring {
  _Alignas(128) uint64_t written; /* bytes, ever */
  uint64_t aborted;               /* the writer has failed, and `cause` says why */
  _Alignas(128) uint64_t read;
  _Alignas(128) char cause[MFAB_ERROR_TEXT_BYTES];
  unsigned char bytes[];
} mfab_message_ring_t;

/* One rank's end of a ring. */
typedef struct mfab_ring_end {
  mfab_message_ring_t *ring;
  uint64_t capacity; /* a power of two */
  uint64_t position; /* its own count */
  uint64_t limit;    /* how far it may go, when it last looked at the other's count */
} mfab_ring_end_t;

enum { MFAB_FRAME_WORD = sizeof(uint64_t) };

static inline uint64_t mfab_frame_bytes(uint64_t message_bytes) {
  return MFAB_FRAME_WORD + (message_bytes + MFAB_FRAME_WORD - 1) / MFAB_FRAME_WORD * MFAB_FRAME_WORD;
}

/* Writes what fits of a message's frame, from `*done` on, and advances that. False if the reader's count is
 * impossible. */
bool mfab_ring_write_frame(mfab_ring_end_t *writer, const void *message, uint64_t bytes, uint64_t *done);
/* Reaches the reader however full the ring is. */
void mfab_ring_write_abort(mfab_ring_end_t *writer, const char *cause);

/* Looks how far the writer has come. False if its count is impossible. */
bool mfab_ring_look(mfab_ring_end_t *reader);
/* Copies out up to `bytes` of what the last look found, and returns how many. */
uint64_t mfab_ring_read(mfab_ring_end_t *reader, void *to, uint64_t bytes);
/* Gives the writer the room of what was read. */
void mfab_ring_free_read(mfab_ring_end_t *reader);
/* Ask before the look, which then finds all that was written before the abort. */
bool mfab_ring_is_aborted(const mfab_ring_end_t *reader);

#endif
