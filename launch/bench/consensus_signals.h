/* An observer for the whole round: it signals a map of scores. */
#ifndef MAILFAB_BENCH_CONSENSUS_SIGNALS_H
#define MAILFAB_BENCH_CONSENSUS_SIGNALS_H

#include <mailfab/detail/atomics.h>
#include <mailfab/pbm.h>
#include <mailfab/signal.h>

MFAB_BEGIN_DECLS

typedef struct bench_observer {
  const float *scores;
  uint32_t tiles;
  uint32_t producer;
  uint32_t round;
} bench_observer_t;

static inline uint32_t bench_signal_count(const bench_observer_t *observer) {
  return (observer->tiles + MFAB_SIGNAL_SCORES - 1) / MFAB_SIGNAL_SCORES;
}

MFAB_INLINE mfab_signal_t bench_signal(const bench_observer_t *observer, uint32_t index) {
  uint32_t first = index * MFAB_SIGNAL_SCORES;
  uint16_t tiles = (uint16_t)mfab_min(observer->tiles - first, MFAB_SIGNAL_SCORES);
  mfab_signal_t signal = {observer->round, observer->producer, first, tiles, 0, 1, {0}};
  for (uint32_t i = 0; i < MFAB_SIGNAL_SCORES; i++)
    signal.scores[i] = observer->scores[first + (i < tiles ? i : 0)];
  return signal;
}

mfab_status_t bench_signal_on_gpu(const bench_observer_t *observer, mfab_pbm_t *signals,
                                  mfab_stream_t stream);

MFAB_END_DECLS
#endif
