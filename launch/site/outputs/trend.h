/* For the dashboard: the job's rates over the last two minutes, a sample a second. */
#ifndef MAILFAB_OUTPUTS_TREND_H
#define MAILFAB_OUTPUTS_TREND_H

#include "launch/site/outputs/history.h"
#include "launch/site/outputs/totals.h"

enum { TREND_SAMPLES = 121 };
#define TREND_GAP_S 1.0

/* A site has only the first two in use. */
typedef enum trend_mailbox {
  TREND_SIGNALS,
  TREND_FOCUS,
  TREND_RECORDS,
  TREND_INBOX,
  TREND_MAILBOXES
} trend_mailbox_t;

typedef struct mailbox_sample {
  float pushed;
  float depth;
  float latency_s; /* the mean since the sample before */
  /* In a job with rounds, the focus has the causes of shedding. Without, it has tensors that were refused,
   * expired, dropped and demoted. The others have records that were refused, and dropped with their frames.
   */
  float drops[SHED_CAUSES];
} mailbox_sample_t;

/* But for the depth, the latency and the trust, each figure is a rate. */
typedef struct trend_sample {
  double seconds;
  float rounds;
  float analysed;
  float frames;
  float dropped_frames;
  float passes;
  float bytes;
  float load[HISTORY_BANDS];
  float trust[HISTORY_BANDS];
  mailbox_sample_t mailboxes[TREND_MAILBOXES];
} trend_sample_t;

typedef struct rank_trend {
  rank_totals_t last;
  uint64_t analysed;
  float load; /* tiles a second */
  float busy; /* the part of its time in the detector */
} rank_trend_t;

typedef struct trend {
  int rank_count;
  rank_trend_t *ranks;
  sample_t last;
  uint64_t last_rounds;
  uint64_t count; /* of all samples so far */
  trend_sample_t samples[TREND_SAMPLES];
} trend_t;

/* Close it after an error too; that takes NULL. */
mfab_status_t trend_open(int ranks, trend_t **trend);
void trend_close(trend_t *trend);
/* `ranks` has each rank's latest totals, or zeros. The first call only sets the start. */
void trend_add(trend_t *trend, const rank_totals_t *ranks, const mfab_telemetry_t *agreed, double seconds);

const mfab_mailbox_telemetry_t *trend_mailbox_of(const mfab_telemetry_t *telemetry, trend_mailbox_t mailbox);
const char *trend_mailbox_name(trend_mailbox_t mailbox);
uint32_t trend_length(const trend_t *trend);
/* From 0, the oldest that is kept. */
const trend_sample_t *trend_sample(const trend_t *trend, uint32_t place);
/* Zeros before the first. */
const trend_sample_t *trend_latest(const trend_t *trend);

#endif
