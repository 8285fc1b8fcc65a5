/* A writer is a circular buffer in pinned memory. The host fills it, and each flush takes what fits. */
#include "local/clock.h"
#include "local/error.h"
#include "local/ring/pbm_state.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_CAPACITY = 4096 };

struct mfab_pbm_writer {
  mfab_pbm_t *pbm;
  mfab_backlog_t backlog;
  uint64_t slot;       /* written % capacity */
  uint64_t known_room; /* spares a look at memory that the GPU writes */
  mfab_event_t flushed;
};

mfab_status_t mfab_pbm_writer_create(mfab_pbm_t *pbm, uint64_t capacity, mfab_pbm_writer_t **writer) {
  if (!pbm || !writer)
    return mfab_fail_null(__func__, pbm ? "the place for the writer" : "the mailbox");
  if (capacity > MFAB_PBM_MAX_CAPACITY)
    return mfab_fail(MFAB_ERR_LIMIT, "the capacity is %llu; a writer holds at most %u records",
                     (unsigned long long)capacity, MFAB_PBM_MAX_CAPACITY);
  mfab_pbm_writer_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a writer");
  made->pbm = pbm;
  made->backlog = (mfab_backlog_t){.ring = pbm->ring, .capacity = capacity ? capacity : DEFAULT_CAPACITY};
  size_t bytes = made->backlog.capacity * pbm->ring.record_bytes;
  void *records = NULL;
  mfab_status_t status =
      mfab_memory_alloc(pbm->device, MFAB_MEMORY_PINNED, bytes + sizeof(uint64_t), &records);
  if (status >= 0)
    status = mfab_event_create(pbm->device, &made->flushed);
  if (status < 0) {
    free(made);
    return mfab_first_error(status, mfab_memory_free(pbm->device, MFAB_MEMORY_PINNED, records));
  }
  made->backlog.records = records;
  made->backlog.taken = (uint64_t *)(made->backlog.records + bytes);
  *writer = made;
  return MFAB_OK;
}

mfab_status_t mfab_pbm_writer_destroy(mfab_pbm_writer_t *writer) {
  if (!writer)
    return mfab_fail_null(__func__, "the writer");
  mfab_device_t *device = writer->pbm->device;
  mfab_status_t status = mfab_event_finish(device, writer->flushed);
  if (mfab_gave_up(status))
    return status;
  status = mfab_first_error(status, mfab_event_destroy(device, writer->flushed));
  status = mfab_first_error(status, mfab_memory_free(device, MFAB_MEMORY_PINNED, writer->backlog.records));
  free(writer);
  return status;
}

uint64_t mfab_pbm_writer_pending(const mfab_pbm_writer_t *writer) {
  return writer ? writer->backlog.written - mfab_load_acquire(writer->backlog.taken) : 0;
}

mfab_status_t mfab_pbm_writer_try_push(mfab_pbm_writer_t *writer, const void *payload, size_t bytes) {
  if (!writer || !payload)
    return mfab_fail_null(__func__, writer ? "the payload" : "the writer");
  mfab_backlog_t *backlog = &writer->backlog;
  size_t record_bytes = backlog->ring.record_bytes;
  if (bytes == 0 || bytes > record_bytes)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the payload size is %zu; it must be 1 to %zu bytes", __func__,
                     bytes, record_bytes);
  if (writer->known_room == 0)
    writer->known_room = backlog->capacity - mfab_pbm_writer_pending(writer);
  if (writer->known_room == 0)
    return MFAB_FULL;
  unsigned char *record = backlog->records + writer->slot * record_bytes;
  memcpy(record, payload, bytes);
  memset(record + bytes, 0, record_bytes - bytes);
  writer->slot = writer->slot + 1 < backlog->capacity ? writer->slot + 1 : 0;
  writer->known_room--;
  backlog->written++;
  return MFAB_OK;
}

static mfab_status_t flush(mfab_pbm_writer_t *writer, mfab_stream_t stream) {
  mfab_device_t *device = writer->pbm->device;
  mfab_status_t status = mfab_refuse_capture(device, stream, "a writer's flush");
  if (status < 0 || mfab_pbm_writer_pending(writer) == 0)
    return status;
  writer->backlog.ring = mfab_pbm_front(writer->pbm)->ring;
  /* Flushes on different streams must take turns. */
  status = device->ops.stream_wait(stream, writer->flushed);
  if (status >= 0)
    status = writer->pbm->ops->flush(&writer->backlog, stream);
  return status < 0 ? status : device->ops.event_record(writer->flushed, stream);
}

mfab_status_t mfab_pbm_writer_flush(mfab_pbm_writer_t *writer, mfab_stream_t stream) {
  mfab_scope_t scope;
  if (!writer)
    return mfab_fail_null(__func__, "the writer");
  mfab_device_t *device = writer->pbm->device;
  mfab_status_t status = mfab_device_enter(device, &scope);
  return status < 0 ? status : mfab_device_leave(device, &scope, flush(writer, stream));
}
