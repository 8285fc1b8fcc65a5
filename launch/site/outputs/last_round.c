/* After the last round, each rank tells the writer that it has sent everything, and the writer waits for
 * that.
 *
 * Where a detector's run outlives a death, the others then wait for the writer's word that it is done. Until
 * then they take the rounds that it passes on, and can send theirs to the next writer. Each rank repeats that
 * word to all, since the writer may die between two of its messages. */
#include "launch/now.h"
#include "launch/site/outputs/outputs_state.h"

#include <stdlib.h>

enum { NOBODY = -1 };

static mfab_status_t read_last(void *context, int from, const void *body, size_t bytes) {
  (void)body, (void)bytes;
  outputs_t *outputs = context;
  outputs->drained[from] = true;
  if (outputs->overlay)
    overlay_expect_no_more(outputs->overlay, from);
  return MFAB_OK;
}

static mfab_status_t read_done(void *context, int from, const void *body, size_t bytes) {
  outputs_t *outputs = context;
  const int *writer = body;
  if (bytes != sizeof *writer || *writer < 0 || *writer >= outputs->site->ranks)
    return mfab_fail(MFAB_ERR_PEER, "rank %d announced the end of no writer", from);
  outputs->done_writer = *writer;
  outputs->heard_done |= from == *writer;
  return MFAB_OK;
}

mfab_status_t outputs_prepare_last_round(outputs_t *outputs) {
  messenger_listen(outputs->options.messenger, MESSAGE_LAST, read_last, outputs);
  messenger_listen(outputs->options.messenger, MESSAGE_DONE, read_done, outputs);
  outputs->done_writer = NOBODY;
  outputs->drained = calloc((size_t)outputs->site->ranks, sizeof *outputs->drained);
  return outputs->drained ? MFAB_OK : out_of_host_memory();
}

static bool waits_for_writer(const outputs_t *outputs) {
  return outputs->collector && outputs->site->survives;
}

/* A writer that lives has more on the way, until its own word comes. */
static bool is_done(const outputs_t *outputs) {
  return outputs->heard_done || (outputs->done_writer != NOBODY &&
                                 messenger_has_lost(outputs->options.messenger, outputs->done_writer));
}

/* A peer that has gone on to settle its tiles still follows the writer, and tells a new one too. */
static int awaited_for_parts(const outputs_t *outputs) {
  const snapshot_t *site = outputs->site;
  int writer = outputs->writer;
  if (is_done(outputs))
    return NOBODY;
  if (site->rank != writer)
    return waits_for_writer(outputs) || messenger_is_sending(outputs->options.messenger, writer) ? writer
                                                                                                 : NOBODY;
  for (int rank = 0; rank < site->ranks; rank++)
    if (rank != writer && !outputs->drained[rank] && !messenger_has_lost(outputs->options.messenger, rank))
      return rank;
  return NOBODY;
}

static int awaited_for_room(const outputs_t *outputs) {
  for (int rank = 0; rank < outputs->site->ranks; rank++)
    if (messenger_is_sending(outputs->options.messenger, rank))
      return rank;
  return NOBODY;
}

mfab_status_t outputs_send_last(outputs_t *outputs) {
  outputs->has_sent_all = true;
  return messenger_send(outputs->options.messenger, outputs->writer, MESSAGE_LAST, NULL, 0);
}

static mfab_status_t wait_for(outputs_t *outputs, int (*awaited)(const outputs_t *), first_error_t *error) {
  double timeout_s = outputs->site->device_info.timeout_s;
  for (double deadline_s = now_s() + timeout_s;;) {
    int rank = awaited(outputs);
    if (rank == NOBODY)
      return MFAB_OK;
    if (now_s() >= deadline_s)
      return mfab_fail(MFAB_ERR_TIMEOUT, "timed out after %g s waiting for rank %d to pass the last %s",
                       timeout_s, rank, outputs->collector ? "detections" : "pictures");
    mfab_status_t status = outputs_take_turn(outputs, error);
    if (status < 0)
      return status;
  }
}

static mfab_status_t announce_done(const outputs_t *outputs, int writer) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < outputs->site->ranks; rank++)
    if (rank != outputs->site->rank && rank != writer)
      status = messenger_send(outputs->options.messenger, rank, MESSAGE_DONE, &writer, sizeof writer);
  return status;
}

mfab_status_t outputs_on_last_round(outputs_t *outputs) {
  if (!outputs->shrinker && !outputs->collector) /* a guest's options may lack the writer's report */
    return outputs->site->is_guest ? outputs_send_last(outputs) : MFAB_OK;
  first_error_t error = {0};
  mfab_status_t status = outputs_send_last(outputs);
  if (status >= 0)
    status = wait_for(outputs, awaited_for_parts, &error);
  first_error_keep(&error, status);
  if (outputs->collector)
    first_error_keep(&error, collector_step(outputs->collector));
  if (waits_for_writer(outputs) && is_done(outputs)) {
    first_error_keep(&error, announce_done(outputs, outputs->done_writer));
  } else if (waits_for_writer(outputs) && outputs->writer == outputs->site->rank) {
    first_error_keep(&error, announce_done(outputs, outputs->writer));
    if (status >= 0)
      first_error_keep(&error, wait_for(outputs, awaited_for_room, &error));
  }
  if (status >= 0)
    first_error_keep(&error, outputs_limit_backlog(outputs, 0, &error));
  return first_error_raise(&error);
}
