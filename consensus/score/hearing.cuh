/* The kernel that pops signals from the mailboxes, and writes their scores on the rounds' sheets. */
#ifndef MFAB_CONSENSUS_HEARING_CUH
#define MFAB_CONSENSUS_HEARING_CUH

#include "consensus/score/pass.cuh"

namespace {

constexpr unsigned CLAIM_RECORDS = 32;
constexpr unsigned RECORD_WORDS = sizeof(mfab_signal_t) / sizeof(uint4);

static_assert(CLAIM_RECORDS * RECORD_WORDS == NARROW_BLOCK, "a thread loads one word of a claim");

/* Returns this thread's count of what was ignored. A score given twice counts at its highest. */
__device__ uint32_t hear_claim(const mfab_pass_t &pass, const mfab_signal_t *signals, uint32_t count) {
  for (uint32_t sheet = 0; threadIdx.x < WARP && sheet < MFAB_SHEETS; sheet++) {
    const mfab_signal_t *signal = &signals[threadIdx.x];
    bool on_sheet =
        threadIdx.x < count && mfab_signal_is_timely(&pass, signal) && signal->round % MFAB_SHEETS == sheet;
    unsigned records = __popc(__ballot_sync(ALL_LANES, on_sheet));
    add_to(&pass.workspace->counts.on_sheet[sheet], threadIdx.x == 0 ? records : 0);
  }
  uint32_t ignored = 0;
  for (uint32_t i = threadIdx.x; i < count * MFAB_SIGNAL_SCORES; i += NARROW_BLOCK) {
    const mfab_signal_t *signal = &signals[i / MFAB_SIGNAL_SCORES];
    bool bad = false;
    if (uint32_t *cell = mfab_signal_cell(&pass, signal, i % MFAB_SIGNAL_SCORES, &bad))
      atomicMax(cell, mfab_reading(signal->scores[i % MFAB_SIGNAL_SCORES]));
    ignored += bad;
  }
  return ignored;
}

__global__ void __launch_bounds__(NARROW_BLOCK)
    hear_signals(PASS, const __grid_constant__ mfab_hearing_t hearing) {
  __shared__ mfab_signal_t signals[CLAIM_RECORDS];
  uint32_t *stale = mfab_sheet(&pass, pass.rules.round + MFAB_HEARD_ROUNDS);
  size_t stale_words = hearing.wipes ? mfab_sheet_words(&pass) : 0;
  for (size_t i = blockIdx.x * NARROW_BLOCK + threadIdx.x; i < stale_words; i += gridDim.x * NARROW_BLOCK)
    stale[i] = 0;

  uint32_t ignored = 0;
  for (uint32_t source = 0; source < MFAB_SOURCES; source++) {
    if (!hearing.subscriptions[source])
      continue;
    mfab::consumer mailbox(hearing.views[source]);
    uint32_t heard = 0;
    for (uint32_t count = CLAIM_RECORDS;
         count == CLAIM_RECORDS && heard < mfab_most_heard(&hearing, source);) {
      count = mailbox.try_pop_bulk(mfab::block(), signals, CLAIM_RECORDS);
      ignored += hear_claim(pass, signals, count);
      heard += count;
      __syncthreads();
    }
    add_to(&pass.workspace->counts.heard[source], threadIdx.x == 0 ? heard : 0);
  }
  add_to(&pass.workspace->counts.ignored, ignored);
}

} // namespace

#endif
