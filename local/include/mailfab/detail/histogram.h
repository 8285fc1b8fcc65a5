/* A histogram with eight buckets for each power of two. Not a stable interface. */
#ifndef MAILFAB_DETAIL_HISTOGRAM_H
#define MAILFAB_DETAIL_HISTOGRAM_H

#include <mailfab/detail/atomics.h>

enum { MFAB_HISTOGRAM_BUCKETS = 8 * 62 };

typedef struct mfab_histogram {
  uint64_t counts[MFAB_HISTOGRAM_BUCKETS];
} mfab_histogram_t;

MFAB_INLINE unsigned mfab_histogram_bucket(uint64_t value) {
  unsigned shift = mfab_highest_bit(value | 8) - 3;
  return shift * 8 + (unsigned)(value >> shift);
}

#ifndef __CUDACC__
static inline double mfab_histogram_middle(unsigned bucket) {
  return bucket < 16 ? bucket : (bucket % 8 + 8.5) * (double)(1ULL << (bucket / 8 - 1));
}

/* Each value counts as the middle of its bucket. */
static inline double mfab_histogram_sum(const mfab_histogram_t *histogram) {
  double sum = 0;
  for (unsigned bucket = 0; bucket < MFAB_HISTOGRAM_BUCKETS; bucket++)
    sum += (double)histogram->counts[bucket] * mfab_histogram_middle(bucket);
  return sum;
}

/* The middle of the bucket in which `share` of the values is reached; 0 with no values. */
static inline double mfab_histogram_quantile(const mfab_histogram_t *histogram, double share) {
  uint64_t total = 0;
  for (unsigned bucket = 0; bucket < MFAB_HISTOGRAM_BUCKETS; bucket++)
    total += histogram->counts[bucket];
  uint64_t below = 0;
  for (unsigned bucket = 0; total > 0 && bucket < MFAB_HISTOGRAM_BUCKETS; bucket++) {
    below += histogram->counts[bucket];
    if ((double)below >= share * (double)total)
      return mfab_histogram_middle(bucket);
  }
  return 0;
}
#endif

#endif
