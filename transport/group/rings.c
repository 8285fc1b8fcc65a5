#include "transport/group/rings.h"

#include <mailfab/detail/atomics.h>

#include <stdio.h>
#include <string.h>

static void copy_in(mfab_ring_end_t *writer, const void *from, uint64_t bytes) {
  uint64_t at = writer->position & (writer->capacity - 1);
  uint64_t first = mfab_min(bytes, writer->capacity - at);
  memcpy(writer->ring->bytes + at, from, first);
  if (first < bytes)
    memcpy(writer->ring->bytes, (const unsigned char *)from + first, bytes - first);
}

/* The reader's count is fetched only when the room that is known runs short. */
static bool find_room(mfab_ring_end_t *writer, uint64_t wanted) {
  if (writer->limit - writer->position >= wanted)
    return true;
  uint64_t read = __atomic_load_n(&writer->ring->read, __ATOMIC_ACQUIRE); /* with mfab_ring_free_read */
  writer->limit = read + writer->capacity;
  return read % MFAB_FRAME_WORD == 0 && writer->position - read <= writer->capacity;
}

bool mfab_ring_write_frame(mfab_ring_end_t *writer, const void *message, uint64_t bytes, uint64_t *done) {
  uint64_t frame_bytes = mfab_frame_bytes(bytes);
  if (!find_room(writer, frame_bytes - *done))
    return false;
  if (writer->limit == writer->position)
    return true;
  if (*done == 0) {
    copy_in(writer, &bytes, sizeof bytes);
    writer->position += sizeof bytes;
    *done = sizeof bytes;
  }
  uint64_t offset = *done - sizeof bytes;
  uint64_t part = mfab_min(frame_bytes - *done, writer->limit - writer->position);
  copy_in(writer, (const unsigned char *)message + offset, mfab_min(part, bytes - offset));
  writer->position += part;
  *done += part;
  __atomic_store_n(&writer->ring->written, writer->position, __ATOMIC_RELEASE); /* with mfab_ring_look */
  return true;
}

void mfab_ring_write_abort(mfab_ring_end_t *writer, const char *cause) {
  (void)snprintf(writer->ring->cause, sizeof writer->ring->cause, "%s", cause);
  __atomic_store_n(&writer->ring->aborted, 1, __ATOMIC_RELEASE); /* with mfab_ring_is_aborted */
}

bool mfab_ring_is_aborted(const mfab_ring_end_t *reader) {
  return __atomic_load_n(&reader->ring->aborted, __ATOMIC_ACQUIRE) != 0;
}

bool mfab_ring_look(mfab_ring_end_t *reader) {
  uint64_t written = __atomic_load_n(&reader->ring->written, __ATOMIC_ACQUIRE);
  bool sound = written % MFAB_FRAME_WORD == 0 && written - reader->position <= reader->capacity;
  reader->limit = sound ? written : reader->position;
  return sound;
}

uint64_t mfab_ring_read(mfab_ring_end_t *reader, void *to, uint64_t bytes) {
  uint64_t at = reader->position & (reader->capacity - 1);
  uint64_t taken = mfab_min(bytes, reader->limit - reader->position);
  uint64_t first = mfab_min(taken, reader->capacity - at);
  memcpy(to, reader->ring->bytes + at, first);
  if (first < taken)
    memcpy((unsigned char *)to + first, reader->ring->bytes, taken - first);
  reader->position += taken;
  return taken;
}

void mfab_ring_free_read(mfab_ring_end_t *reader) {
  __atomic_store_n(&reader->ring->read, reader->position, __ATOMIC_RELEASE);
}
