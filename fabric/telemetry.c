/* Gathers the figures that the layers keep as they go. */
#include "fabric/fabric_state.h"
#include "local/error.h"
#include "local/focus/ftm_link.h"
#include "transport/links/mesh.h"

#include <string.h>

void mfab_telemetry_rate(mfab_mailbox_telemetry_t *mailbox, uint64_t since_ns) {
  double seconds = (double)(mfab_clock_ns() - since_ns + 1) / 1e9;
  mailbox->pushed_per_s = (double)mailbox->pushed / seconds;
  mailbox->popped_per_s = (double)mailbox->popped / seconds;
}

void mfab_telemetry_time(mfab_mailbox_telemetry_t *mailbox, const mfab_histogram_t *latency_ns) {
  for (unsigned bucket = 0; bucket < MFAB_HISTOGRAM_BUCKETS; bucket++)
    mailbox->timed += latency_ns->counts[bucket];
  mailbox->latency_p50_us = mfab_histogram_quantile(latency_ns, 0.50) / 1e3;
  mailbox->latency_p95_us = mfab_histogram_quantile(latency_ns, 0.95) / 1e3;
  mailbox->latency_p99_us = mfab_histogram_quantile(latency_ns, 0.99) / 1e3;
  mailbox->latency_sum_us = mfab_histogram_sum(latency_ns) / 1e3;
}

/* The set-up stream is idle, so the counters come without a wait for anybody's work. */
mfab_status_t mfab_telemetry_count(const mfab_fabric_t *fabric, mfab_pbm_t *pbm,
                                   mfab_mailbox_telemetry_t *mailbox) {
  mfab_pbm_stats_t stats = {.size = sizeof stats};
  mfab_status_t status = mfab_pbm_get_stats(pbm, &stats, fabric->device->setup_stream);
  *mailbox = (mfab_mailbox_telemetry_t){.pushed = stats.pushed,
                                        .popped = stats.pushed - stats.depth,
                                        .refused = stats.refused,
                                        .depth = stats.depth,
                                        .capacity = stats.capacity};
  return status;
}

static mfab_status_t describe_records(mfab_fabric_t *fabric, mfab_telemetry_t *telemetry) {
  mfab_status_t status = mfab_telemetry_count(fabric, fabric->outbox, &telemetry->records);
  if (status >= 0)
    status = mfab_telemetry_count(fabric, fabric->inbox, &telemetry->inbox);
  if (status < 0)
    return status;
  const mfab_channel_stats_t *channel = mfab_channel_stats(fabric->records);
  telemetry->records.pushed += channel->sent_directly;
  telemetry->records.popped += channel->sent_directly;
  mfab_telemetry_time(&telemetry->records, &channel->transit_ns);
  mfab_telemetry_rate(&telemetry->records, fabric->opened_ns);
  mfab_telemetry_rate(&telemetry->inbox, fabric->opened_ns);
  return MFAB_OK;
}

static mfab_status_t describe_focus(mfab_fabric_t *fabric, mfab_telemetry_t *telemetry) {
  mfab_ftm_stats_t stats = {.size = sizeof stats};
  mfab_status_t status = mfab_ftm_peek_stats(fabric->focus, &stats);
  telemetry->focus = (mfab_mailbox_telemetry_t){.pushed = stats.offered - stats.refused,
                                                .popped = stats.leased + stats.released,
                                                .refused = stats.refused,
                                                .depth = stats.depth,
                                                .capacity = stats.capacity,
                                                .timed = stats.leased + stats.released,
                                                .latency_p50_us = stats.latency_p50_us,
                                                .latency_p95_us = stats.latency_p95_us,
                                                .latency_p99_us = stats.latency_p99_us,
                                                .latency_sum_us = stats.latency_sum_us};
  mfab_telemetry_rate(&telemetry->focus, fabric->opened_ns);
  telemetry->focus_leased = stats.leased;
  telemetry->focus_expired = stats.expired;
  telemetry->focus_dropped = stats.dropped;
  telemetry->focus_demoted = stats.demoted;
  return status;
}

static void describe_bytes(const mfab_fabric_t *fabric, mfab_telemetry_t *telemetry) {
  const mfab_fabric_stats_t *traffic = &fabric->mesh->traffic;
  uint64_t on_device = traffic->bytes_zero_copy + traffic->bytes_device_copy;
  telemetry->bytes_zero_copy = traffic->bytes_zero_copy;
  telemetry->bytes_device_copy = traffic->bytes_device_copy;
  telemetry->bytes_through_host = traffic->bytes_through_host;
  memcpy(telemetry->copies, traffic->copies, sizeof telemetry->copies);
  if (on_device > 0 && mfab_device_is_gpu(fabric->device))
    telemetry->gpu_share = (double)on_device / (double)(on_device + traffic->bytes_through_host);
}

static void describe_attention(mfab_attention_t *attention, mfab_telemetry_t *telemetry) {
  pthread_mutex_lock(&attention->lock);
  memcpy(telemetry->attention_mode, attention->mode, sizeof attention->mode);
  telemetry->attention_tile_width = attention->tile_width;
  telemetry->attention_tile_height = attention->tile_height;
  pthread_mutex_unlock(&attention->lock);
}

static mfab_status_t describe(mfab_fabric_t *fabric, mfab_telemetry_t *telemetry) {
  if (fabric->closed)
    return mfab_fail(MFAB_ERR_STATE, "mfab_fabric_get_telemetry: the fabric is closing");
  mfab_telemetry_t found = {.seconds = (double)(mfab_clock_ns() - fabric->opened_ns) / 1e9};
  mfab_status_t status = describe_records(fabric, &found);
  if (status >= 0)
    status = describe_focus(fabric, &found);
  if (status >= 0 && fabric->rounds)
    status = mfab_rounds_describe(fabric->rounds, &found);
  if (status < 0)
    return status;
  describe_bytes(fabric, &found);
  describe_attention(&fabric->attention, &found);
  return mfab_sized_write(telemetry, &found, sizeof found);
}

mfab_status_t mfab_fabric_get_telemetry(mfab_fabric_t *fabric, mfab_telemetry_t *telemetry) {
  if (!fabric)
    return mfab_fail_null(__func__, "the fabric");
  mfab_fabric_lock(fabric);
  return mfab_fabric_unlock(fabric, describe(fabric, telemetry));
}

mfab_status_t mfab_fabric_read_telemetry(mfab_fabric_t *fabric,
                                         void (*reader)(void *context, const mfab_telemetry_t *telemetry),
                                         void *context) {
  if (!fabric || !reader)
    return mfab_fail_null(__func__, fabric ? "the reader" : "the fabric");
  mfab_telemetry_t telemetry = {.size = sizeof telemetry};
  mfab_fabric_lock(fabric);
  mfab_status_t status = describe(fabric, &telemetry);
  if (status >= 0)
    reader(context, &telemetry);
  return mfab_fabric_unlock(fabric, status);
}

mfab_status_t mfab_fabric_report_attention(mfab_fabric_t *fabric, const char *mode, uint32_t tile_width,
                                           uint32_t tile_height) {
  if (!fabric || !mode)
    return mfab_fail_null(__func__, fabric ? "the mode" : "the fabric");
  size_t bytes = strlen(mode);
  if (bytes >= MFAB_ATTENTION_MODE_BYTES)
    return mfab_fail(MFAB_ERR_LIMIT, "%s: the mode has %zu bytes, and the limit is %d", __func__, bytes,
                     MFAB_ATTENTION_MODE_BYTES - 1);
  mfab_attention_t *attention = &fabric->attention;
  pthread_mutex_lock(&attention->lock);
  memset(attention->mode, 0, sizeof attention->mode);
  memcpy(attention->mode, mode, bytes + 1);
  attention->tile_width = tile_width;
  attention->tile_height = tile_height;
  pthread_mutex_unlock(&attention->lock);
  return MFAB_OK;
}
