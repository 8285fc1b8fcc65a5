/* A pass on the CPU backend. */
#include "consensus/score/pass.h"
#include "consensus/score/shortlist.h"

#include <string.h>

enum { BATCH_RECORDS = 64 };

static mfab_status_t prepare(mfab_pass_t *pass) {
  (void)pass;
  return MFAB_OK;
}

static mfab_status_t pin(mfab_pin_t *pins, const mfab_pin_change_t *changes, uint32_t count,
                         mfab_stream_t stream) {
  (void)stream;
  for (uint32_t i = 0; i < count; i++)
    mfab_change_pin(pins, changes[i]);
  return MFAB_OK;
}

static mfab_status_t hold(uint32_t *holds, const mfab_hold_change_t *changes, uint32_t count,
                          mfab_stream_t stream) {
  (void)stream;
  for (uint32_t i = 0; i < count; i++)
    holds[changes[i].index] = changes[i].hold;
  return MFAB_OK;
}

static void hear_signal(const mfab_pass_t *pass, const mfab_signal_t *signal) {
  mfab_counts_t *counts = &pass->workspace->counts;
  counts->on_sheet[signal->round % MFAB_SHEETS] += mfab_signal_is_timely(pass, signal);
  for (uint32_t at = 0; at < MFAB_SIGNAL_SCORES; at++) {
    bool ignored = false;
    uint32_t *cell = mfab_signal_cell(pass, signal, at, &ignored);
    counts->ignored += ignored;
    if (cell && mfab_reading(signal->scores[at]) > *cell)
      *cell = mfab_reading(signal->scores[at]);
    if (!cell && !ignored)
      break;
  }
}

static mfab_status_t hear(const mfab_pass_t *pass, const mfab_hearing_t *hearing, mfab_stream_t stream) {
  if (hearing->wipes)
    memset(mfab_sheet(pass, pass->rules.round + MFAB_HEARD_ROUNDS), 0,
           mfab_sheet_words(pass) * sizeof(uint32_t));
  for (uint32_t source = 0; source < MFAB_SOURCES; source++) {
    uint64_t popped = hearing->subscriptions[source] ? BATCH_RECORDS : 0;
    for (uint64_t total = 0; popped == BATCH_RECORDS && total < mfab_most_heard(hearing, source);
         total += popped) {
      mfab_signal_t batch[BATCH_RECORDS];
      mfab_status_t status =
          mfab_pbm_try_pop_bulk(hearing->subscriptions[source], batch, BATCH_RECORDS, &popped, stream);
      if (status < 0)
        return status;
      pass->workspace->counts.heard[source] += popped;
      for (uint64_t i = 0; i < popped; i++)
        hear_signal(pass, &batch[i]);
    }
  }
  return MFAB_OK;
}

static mfab_status_t report(const mfab_pass_t *pass, mfab_stream_t stream) {
  (void)stream;
  *pass->receipt = (mfab_receipt_t){.counts = pass->workspace->counts, .pass = pass->number};
  return MFAB_OK;
}

static mfab_status_t shortlist(const mfab_pass_t *pass, mfab_stream_t stream) {
  uint32_t count = mfab_shortlist(&pass->rules, &pass->field, pass->keys, pass->survivors, pass->shortlist,
                                  &pass->workspace->counts.ignored)
                       .count;
  mfab_status_t status = report(pass, stream);
  pass->receipt->shortlisted = count;
  return status;
}

const mfab_pass_ops_t mfab_pass_ops_cpu = {prepare, pin, hold, hear, shortlist, report};
