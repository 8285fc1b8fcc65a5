#include "launch/site/outputs/decisions.h"

#include <inttypes.h>

enum { FLUSH_BYTES = 1 << 16, FLUSH_US = 200000 };

mfab_status_t decisions_open(decisions_t *decisions, const snapshot_t *site, const char *path) {
  *decisions = (decisions_t){.flushes_each_round = site->survives};
  mfab_status_t status = MFAB_OK;
  if (site->rank == 0)
    status = output_open_stream(&decisions->file, path, snapshot_output_timeout_s(site));
  else
    output_stand_by(&decisions->file, site->survives ? path : NULL);
  decisions->file.timeout_s = snapshot_output_timeout_s(site);
  decisions->file.interrupt = site->stop_requested; /* the summary does not wait for a slow reader of these */
  return status;
}

/* A line holds only numbers and a fixed word, so it needs no JSON library. */
mfab_status_t decisions_add(decisions_t *decisions, const mfab_decision_t *decision,
                            const mfab_tile_t *tiles) {
  output_t *file = &decisions->file;
  if (!file->path)
    return MFAB_OK;
  size_t before = file->length;
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    const mfab_tile_t *tile = &tiles[i];
    output_print(file,
                 "{\"round\":%" PRIu64 ",\"source\":%u,\"frame\":%" PRIu64
                 ",\"x\":%u,\"y\":%u,\"w\":%u,\"h\":%u,\"score\":%.4f,\"rank\":%d,\"reason\":\"%s\"}\n",
                 decision->round, tile->source, tile->frame, tile->rect.x, tile->rect.y, tile->rect.width,
                 tile->rect.height, choice->score, choice->rank, mfab_reason_name(choice->reason));
  }
  size_t added = file->length - before;
  size_t *oldest = &decisions->round_bytes[decision->round % DECISIONS_UNSURE_ROUNDS];
  output_pass(file, *oldest);
  *oldest = added;
  return decisions->flushes_each_round ? output_publish(file) : MFAB_OK;
}

mfab_status_t decisions_flush_if_due(decisions_t *decisions, double now_us) {
  if (decisions->file.length < FLUSH_BYTES && now_us - decisions->flushed_us < FLUSH_US)
    return MFAB_OK;
  decisions->flushed_us = now_us;
  return output_publish(&decisions->file);
}
