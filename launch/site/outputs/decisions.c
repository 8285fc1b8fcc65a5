#include "launch/site/outputs/decisions.h"

#include "launch/site/outputs/stream.h"

#include <inttypes.h>

mfab_status_t decisions_open(decisions_t *decisions, const snapshot_t *site, const char *path) {
  *decisions = (decisions_t){.flushes_each_round = site->survives};
  return stream_open(&decisions->file, site, path);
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
  return stream_flush_if_due(&decisions->file, &decisions->flushed_us, now_us);
}
