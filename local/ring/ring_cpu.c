#include "local/ring/ring_cpu.h"
#include "local/ring/ring_sides.h"

enum { MOST_WORDS = 256 / sizeof(uint64_t) };

void mfab_ring_store_watched(const mfab_pbm_view_t *ring, mfab_ring_span_t span,
                             const unsigned char *payloads, size_t bytes) {
  uint64_t words[MOST_WORDS] = {0};
  for (uint32_t i = 0; i < span.count; i++) {
    uint64_t *slot = (uint64_t *)mfab_ring_record(ring, span, i);
    memcpy(words, payloads + i * bytes, bytes);
    for (size_t word = 0; word < ring->record_bytes / sizeof *slot; word++)
      mfab_store_release(slot + word, words[word]);
  }
}

uint64_t mfab_ring_pop_lossy(const mfab_pbm_view_t *ring, mfab_ring_span_t span, unsigned char *records) {
  size_t bytes = ring->record_bytes;
  uint64_t words[MOST_WORDS];
  for (uint32_t i = 0; i < span.count; i++) {
    const uint64_t *slot = (const uint64_t *)mfab_ring_record(ring, span, i);
    for (size_t word = 0; word < bytes / sizeof *slot; word++)
      words[word] = mfab_load_acquire(slot + word);
    memcpy(records + i * bytes, words, bytes);
  }
  uint32_t overrun = mfab_ring_count_overrun(ring, mfab_team_alone(), span);
  if (overrun > 0)
    memmove(records, records + overrun * bytes, (span.count - overrun) * bytes);
  return span.count - overrun;
}

static mfab_status_t prepare(mfab_pbm_t *pbm) {
  (void)pbm;
  return MFAB_OK;
}

static mfab_status_t change_sides(const mfab_ring_change_t *change, mfab_stream_t stream) {
  (void)stream;
  *change->accepted = mfab_ring_apply(change, mfab_team_alone());
  return MFAB_OK;
}

static mfab_status_t transfer(mfab_pbm_t *pbm, const mfab_transfer_t *job, mfab_stream_t stream) {
  (void)pbm;
  (void)stream;
  *job->moved = job->ring.side == MFAB_PUSH_SIDE
                    ? mfab_ring_push_cpu(&job->ring, job->buffer, job->payload_bytes, job->count)
                    : mfab_ring_pop_cpu(&job->ring, job->buffer, job->count);
  for (uint32_t i = 0; i < job->mirror_count; i++)
    memcpy(job->mirrors[i], job->buffer, *job->moved * job->ring.record_bytes);
  return MFAB_OK;
}

static mfab_status_t flush(const mfab_backlog_t *backlog, mfab_stream_t stream) {
  (void)stream;
  size_t bytes = backlog->ring.record_bytes;
  for (bool room = true; room && *backlog->taken < backlog->written;) {
    uint64_t slot = *backlog->taken % backlog->capacity;
    uint64_t run = mfab_min(backlog->written - *backlog->taken, backlog->capacity - slot);
    uint64_t pushed = mfab_ring_push_cpu(&backlog->ring, backlog->records + slot * bytes, bytes, run);
    mfab_store_release(backlog->taken, *backlog->taken + pushed);
    room = pushed == run;
  }
  return MFAB_OK;
}

const mfab_ring_ops_t mfab_ring_ops_cpu = {prepare, change_sides, transfer, flush};
