#include "local/ring/ring_cpu.h"
#include "local/ring/ring_queries.h"
#include "local/ring/ring_relink.h"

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

static void send_span(const mfab_pbm_view_t *ring, mfab_ring_span_t span, const unsigned char *payloads,
                      size_t bytes) {
  const mfab_ring_links_t *links = &ring->control->links;
  mfab_ring_span_t copy = span;
  for (uint32_t target = 0; target < links->fan.count; target++) {
    copy.records = links->targets[target].records;
    mfab_ring_store_cpu(ring, copy, span.position + span.count, payloads, bytes);
  }
  if (span.kept)
    mfab_ring_store_cpu(ring, span, span.position + span.count, payloads, bytes);
  mfab_sender_finish(ring, mfab_team_alone(), span);
}

uint64_t mfab_sender_push_cpu(const mfab_pbm_view_t *ring, const unsigned char *payloads, size_t bytes,
                              uint64_t count) {
  mfab_ring_cursor_t cursor = {0};
  mfab_ring_span_t span = mfab_sender_claim(ring, mfab_team_alone(), &cursor, count);
  if (span.count > 0)
    send_span(ring, span, payloads, bytes);
  return span.count;
}

uint64_t mfab_inbox_pop_cpu(const mfab_pbm_view_t *inbox, unsigned char *records, uint64_t most) {
  mfab_team_t team = mfab_team_alone();
  mfab_ring_cursor_t cursor = {0};
  mfab_inbox_turn_t turn = mfab_inbox_resume(inbox);
  uint64_t popped = 0;
  for (uint64_t left = most; left > 0;) {
    mfab_ring_span_t span = mfab_inbox_claim(inbox, team, &cursor, &turn, left, false);
    if (span.count == 0)
      break;
    unsigned char *to = records + popped * inbox->record_bytes;
    left -= span.count;
    mfab_inbox_suspend(inbox, team, turn);
    if (inbox->lossy) {
      mfab_pbm_view_t ring = mfab_inbox_ring(inbox, span.ring);
      popped += mfab_ring_pop_lossy(&ring, span, to);
      continue;
    }
    mfab_ring_copy_cpu(inbox, span, cursor.limit, to, false);
    mfab_inbox_finish(inbox, team, span);
    popped += span.count;
  }
  return popped;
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

static mfab_status_t query(const mfab_ring_query_t *job, mfab_stream_t stream) {
  (void)stream;
  mfab_ring_answer(job, mfab_team_alone());
  return MFAB_OK;
}

static mfab_status_t fill(const mfab_ring_fill_t *job, mfab_stream_t stream) {
  (void)stream;
  send_span(&job->ring, job->span, job->records, job->ring.record_bytes);
  *job->done = 1;
  return MFAB_OK;
}

const mfab_ring_ops_t mfab_ring_ops_cpu = {prepare, change_sides, transfer, flush, query, fill};
