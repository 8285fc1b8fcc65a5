#include "launch/site/outputs/trend.h"

#include "launch/first_error.h"

#include <stdlib.h>

/* The latencies of one mailbox since the last sample, over all ranks. */
typedef struct waits {
  double count;
  double sum_us;
} waits_t;

mfab_status_t trend_open(int ranks, trend_t **trend) {
  trend_t *made = *trend = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  made->rank_count = ranks;
  made->last.seconds = -1;
  made->ranks = calloc((size_t)ranks, sizeof *made->ranks);
  return made->ranks ? MFAB_OK : out_of_host_memory();
}

void trend_close(trend_t *trend) {
  if (trend)
    free(trend->ranks);
  free(trend);
}

const mfab_mailbox_telemetry_t *trend_mailbox_of(const mfab_telemetry_t *telemetry, trend_mailbox_t mailbox) {
  return (const mfab_mailbox_telemetry_t *[TREND_MAILBOXES]){&telemetry->signals, &telemetry->focus,
                                                             &telemetry->records, &telemetry->inbox}[mailbox];
}

const char *trend_mailbox_name(trend_mailbox_t mailbox) {
  return (const char *[TREND_MAILBOXES]){"peripheral", "focus", "outbox", "inbox"}[mailbox];
}

/* A count falls when a program makes new rounds. */
static float rate(uint64_t now, uint64_t before, double span) {
  return now > before && span > 0 ? (float)((double)(now - before) / span) : 0;
}

static uint64_t bytes_sent(const mfab_telemetry_t *told) {
  return told->bytes_zero_copy + told->bytes_device_copy + told->bytes_through_host;
}

/* A rank's totals come at their own pace, so its rates go by its own clock. */
static void add_rank(trend_sample_t *sample, waits_t *waits, rank_trend_t *rank,
                     const rank_totals_t *totals) {
  const mfab_telemetry_t *now = &totals->telemetry;
  const mfab_telemetry_t *before = &rank->last.telemetry;
  double span = before->size > 0 ? now->seconds - before->seconds : 0;
  for (trend_mailbox_t kind = 0; span > 0 && kind < TREND_MAILBOXES; kind++) {
    const mfab_mailbox_telemetry_t *box = trend_mailbox_of(now, kind);
    const mfab_mailbox_telemetry_t *old = trend_mailbox_of(before, kind);
    sample->mailboxes[kind].pushed += rate(box->pushed, old->pushed, span);
    sample->mailboxes[kind].depth += (float)box->depth;
    sample->mailboxes[kind].drops[0] += rate(box->refused, old->refused, span);
    if (box->timed > old->timed && box->latency_sum_us >= old->latency_sum_us) {
      waits[kind].count += (double)(box->timed - old->timed);
      waits[kind].sum_us += box->latency_sum_us - old->latency_sum_us;
    }
  }
  float *drops = sample->mailboxes[TREND_FOCUS].drops;
  drops[1] += rate(now->focus_expired, before->focus_expired, span);
  drops[2] += rate(now->focus_dropped, before->focus_dropped, span);
  drops[3] += rate(now->focus_demoted, before->focus_demoted, span);
  sample->mailboxes[TREND_SIGNALS].drops[1] +=
      rate(totals->frames.dropped_records, rank->last.frames.dropped_records, span);
  sample->frames += rate(totals->frames.given, rank->last.frames.given, span);
  sample->dropped_frames += rate(totals->frames.dropped, rank->last.frames.dropped, span);
  sample->passes += rate(totals->work.passes, rank->last.work.passes, span);
  sample->bytes += rate(bytes_sent(now), bytes_sent(before), span);
  rank->busy = rate(totals->work.detector_us, rank->last.work.detector_us, span) / 1e6F;
  rank->last = *totals;
}

static void add_rounds(trend_t *trend, trend_sample_t *sample, const mfab_telemetry_t *agreed) {
  sample_t now = history_sample(trend->rank_count, agreed, sample->seconds);
  double span = trend->last.seconds < 0 ? 0 : now.seconds - trend->last.seconds;
  sample->rounds = rate(agreed->rounds, trend->last_rounds, span);
  for (int band = 0; band < HISTORY_BANDS; band++) {
    sample->load[band] = rate(now.analysed[band], trend->last.analysed[band], span);
    sample->trust[band] = now.trust[band];
    sample->analysed += sample->load[band];
  }
  for (int cause = 0; cause < SHED_CAUSES; cause++)
    sample->mailboxes[TREND_FOCUS].drops[cause] = rate(now.shed[cause], trend->last.shed[cause], span);
  for (int rank = 0; rank < trend->rank_count; rank++) {
    trend->ranks[rank].load = rate(agreed->ranks[rank].analysed, trend->ranks[rank].analysed, span);
    trend->ranks[rank].analysed = agreed->ranks[rank].analysed;
  }
  trend->last = now;
  trend->last_rounds = agreed->rounds;
}

void trend_add(trend_t *trend, const rank_totals_t *ranks, const mfab_telemetry_t *agreed, double seconds) {
  trend_sample_t sample = {.seconds = seconds};
  waits_t waits[TREND_MAILBOXES] = {0};
  bool is_first = trend->last.seconds < 0;
  for (int rank = 0; rank < trend->rank_count; rank++)
    add_rank(&sample, waits, &trend->ranks[rank], &ranks[rank]);
  for (int kind = 0; kind < TREND_MAILBOXES; kind++)
    sample.mailboxes[kind].latency_s =
        waits[kind].count > 0 ? (float)(waits[kind].sum_us / waits[kind].count / 1e6) : 0;
  if (agreed->rank_count > 0)
    add_rounds(trend, &sample, agreed);
  trend->last.seconds = seconds;
  if (!is_first)
    trend->samples[trend->count++ % TREND_SAMPLES] = sample;
}

uint32_t trend_length(const trend_t *trend) {
  return trend->count < TREND_SAMPLES ? (uint32_t)trend->count : TREND_SAMPLES;
}

const trend_sample_t *trend_sample(const trend_t *trend, uint32_t place) {
  return &trend->samples[(trend->count - trend_length(trend) + place) % TREND_SAMPLES];
}

const trend_sample_t *trend_latest(const trend_t *trend) {
  return &trend->samples[(trend->count + TREND_SAMPLES - 1) % TREND_SAMPLES];
}
