#include "launch/site/outputs/history.h"

#include <math.h>

#define FIRST_GAP_SECONDS 0.002

void history_start(history_t *history, int ranks) {
  *history = (history_t){.ranks = ranks, .gap = FIRST_GAP_SECONDS};
}

void history_add_decision(history_t *history, const mfab_decision_t *decision) {
  int size = band_size(history->ranks, MATRIX_BANDS);
  for (const mfab_choice_t *choice = decision->choices; choice < decision->choices + decision->count;
       choice++)
    if (choice->rank >= 0)
      history->sent[choice->home / size][choice->rank / size]++;
}

/* Keeps the first sample in each span of a longer gap. */
static void thin_out(history_t *history) {
  uint32_t kept = 1;
  history->gap *= 2;
  for (uint32_t i = 1; i < history->count; i++)
    if (floor(history->samples[i].seconds / history->gap) >
        floor(history->samples[kept - 1].seconds / history->gap))
      history->samples[kept++] = history->samples[i];
  history->count = kept;
}

sample_t history_sample(int ranks, const mfab_telemetry_t *agreed, double seconds) {
  sample_t sample = {
      .seconds = seconds,
      .shed = {agreed->expired, agreed->demoted_no_slot, agreed->demoted_no_room, agreed->lost}};
  int size = band_size(ranks, HISTORY_BANDS);
  for (int rank = 0; rank < ranks; rank++) {
    float *lowest = &sample.trust[rank / size];
    *lowest = rank % size ? fminf(*lowest, agreed->ranks[rank].trust) : agreed->ranks[rank].trust;
    sample.analysed[rank / size] += agreed->ranks[rank].analysed;
  }
  return sample;
}

double history_add_sample(history_t *history, const mfab_telemetry_t *agreed, double seconds) {
  while (seconds >= history->gap * HISTORY_SAMPLES || history->count > HISTORY_SAMPLES)
    thin_out(history);
  history->samples[history->count++] = history_sample(history->ranks, agreed, seconds);
  return (floor(seconds / history->gap) + 1) * history->gap;
}
