/* What a service asks of its outputs: cameras that come and go, files that are rotated, and files that fail.
 */
#include "launch/site/outputs/metrics.h"
#include "launch/site/outputs/outputs_state.h"

#include <limits.h>
#include <string.h>

/* In seconds, between the warnings of a file that fails again and again. */
#define WARNING_GAP 60.0

mfab_status_t outputs_on_change(outputs_t *outputs) {
  if (outputs->web)
    web_follow_change(outputs->web);
  mfab_status_t status = source_names_renew(&outputs->names, outputs->site);
  if (status < 0)
    return status;
  totals_follow_change(&outputs->totals);
  if (outputs->tally)
    tally_follow_change(outputs->tally, &outputs->names);
  if (!outputs->requested.report)
    return MFAB_OK;
  status = totals_renew(&outputs->totals);
  return status < 0 ? status : gallery_follow_change(&outputs->gallery, &outputs->totals);
}

mfab_status_t outputs_before_moves(outputs_t *outputs) {
  return outputs->site->service ? totals_send(&outputs->totals, outputs->writer) : MFAB_OK;
}

void outputs_on_return(outputs_t *outputs, int rank) {
  totals_retire(&outputs->totals, rank);
}

/* It is followed by the totals, and then by lines of decisions. */
typedef struct counts_head {
  int64_t port; /* of the dashboard, which the system may have chosen */
  uint64_t totals_bytes;
  double age_s;
} counts_head_t;

void outputs_export_counts(const outputs_t *outputs, output_t *to) {
  counts_head_t head = {outputs->web ? web_port(outputs->web) : 0, totals_bytes(&outputs->totals),
                        totals_age_s(&outputs->totals)};
  output_append(to, &head, sizeof head);
  totals_export(&outputs->totals, to);
  decisions_export(&outputs->decisions, to);
}

mfab_status_t outputs_import_counts(outputs_t *outputs, const char *counts, size_t bytes) {
  counts_head_t head = {0};
  size_t fixed_bytes = sizeof head + totals_bytes(&outputs->totals);
  if (bytes >= fixed_bytes)
    memcpy(&head, counts, sizeof head);
  if (sizeof head + head.totals_bytes != fixed_bytes || (bytes > fixed_bytes && counts[bytes - 1] != '\n'))
    return mfab_fail(MFAB_ERR_PEER,
                     "the running service has its counts in another form; use one build on every rank");
  if (outputs->web)
    web_set_port(outputs->web, (int)head.port);
  outputs->totals.earlier_s = head.age_s - outputs->totals.seconds;
  totals_import(&outputs->totals, counts + sizeof head);
  decisions_import(&outputs->decisions, counts + fixed_bytes, bytes - fixed_bytes);
  return MFAB_OK;
}

void outputs_abandon(outputs_t *outputs) {
  stream_abandon(&outputs->decisions.stream);
  stream_abandon(&outputs->detections.stream);
}

/* A claim holds its file open, and would keep the room of one that was deleted. */
static mfab_status_t read_reopen(void *context, int from, const void *body, size_t bytes) {
  (void)from, (void)body, (void)bytes;
  outputs_t *outputs = context;
  if (outputs->writer != outputs->site->rank)
    return MFAB_OK;
  stream_reopen(&outputs->decisions.stream);
  stream_reopen(&outputs->detections.stream);
  paths_release(&outputs->claims);
  /* The files were good at the start, so they are written even if they cannot be claimed. */
  (void)paths_claim(&outputs->options.paths, (inputs_t){0}, &outputs->claims);
  return MFAB_OK;
}

void outputs_prepare_service(outputs_t *outputs) {
  messenger_listen(outputs->options.messenger, MESSAGE_REOPEN, read_reopen, outputs);
}

void outputs_reopen(outputs_t *outputs) {
  if (outputs->site->service &&
      messenger_send(outputs->options.messenger, outputs->writer, MESSAGE_REOPEN, NULL, 0) < 0)
    outputs_show(outputs, TEXT_WARNING, mfab_last_error());
}

/* `failure` is NULL for a file that is being written. */
static void note_trouble(outputs_t *outputs, trouble_t *trouble, const char *path, const char *failure) {
  char text[2 * PATH_MAX];
  double seconds = outputs->totals.seconds;
  if (trouble->is_told == (failure != NULL) || (failure && seconds < trouble->quiet_until))
    return;
  if (failure)
    *trouble = (trouble_t){true, seconds + WARNING_GAP};
  else
    trouble->is_told = false;
  if (failure)
    (void)snprintf(text, sizeof text, "%s; the service goes on without it", failure);
  else
    (void)snprintf(text, sizeof text, "%s is being written again", path);
  outputs_show(outputs, TEXT_WARNING, text);
}

static uint64_t note_stream(outputs_t *outputs, trouble_t *trouble, const stream_t *stream) {
  char failure[PATH_MAX + 256];
  const char *cause = stream->journal.cause;
  if (!stream->file.path)
    return stream->journal.lost_lines;
  if (cause)
    (void)snprintf(failure, sizeof failure, "cannot write %s: %s", stream->file.path, cause);
  note_trouble(outputs, trouble, stream->file.path, cause ? failure : NULL);
  return stream->journal.lost_lines;
}

void outputs_note_lost_lines(outputs_t *outputs) {
  lost_lines_t *lost = &outputs->totals.own_lost_lines;
  lost->decisions = note_stream(outputs, &outputs->troubles[TROUBLE_DECISIONS], &outputs->decisions.stream);
  lost->detections =
      note_stream(outputs, &outputs->troubles[TROUBLE_DETECTIONS], &outputs->detections.stream);
}

mfab_status_t outputs_write_metrics(outputs_t *outputs) {
  const char *path = outputs->options.paths.metrics;
  mfab_status_t status = outputs_refuse_evicted(outputs);
  if (status >= 0 && !outputs->totals.final)
    status = totals_renew(&outputs->totals);
  if (status < 0)
    return status;
  status = metrics_write(&outputs->totals, path);
  if (!outputs->site->service)
    return status;
  note_trouble(outputs, &outputs->troubles[TROUBLE_METRICS], path, status < 0 ? mfab_last_error() : NULL);
  return MFAB_OK;
}
