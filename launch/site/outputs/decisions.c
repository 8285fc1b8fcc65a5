#include "launch/site/outputs/decisions.h"

#include "launch/now.h"
#include "launch/site/outputs/text.h"
#include "launch/site/sources/source.h"

#include <inttypes.h>
#include <stdlib.h>

mfab_status_t decisions_open(decisions_t *decisions, const snapshot_t *site, const source_names_t *names,
                             const char *path) {
  *decisions = (decisions_t){.site = site, .names = names};
  output_stand_by(&decisions->held, path);
  return stream_open(&decisions->stream, site, path);
}

/* Only a run that has failed leaves the stream open, and its own error is the one to tell. */
void decisions_close(decisions_t *decisions) {
  (void)stream_close(&decisions->stream);
  free(decisions->held.text);
}

static bool holds_back(const decisions_t *decisions) {
  return decisions->site->service && decisions->site->survives && decisions->site->ranks > 1;
}

static void release_round(decisions_t *decisions) {
  output_t *file = &decisions->stream.file;
  output_t *held = &decisions->held;
  size_t *oldest = &decisions->round_bytes[decisions->rounds++ % DECISIONS_UNSURE_ROUNDS];
  if (held->length > 0)
    output_append(file, held->text, held->length);
  file->out_of_memory |= held->out_of_memory;
  if (!decisions->stream.writes && *oldest <= file->length)
    output_pass(file, *oldest);
  *oldest = held->length;
  held->length = 0;
  held->out_of_memory = false;
}

/* Every rank's clock gives as many digits, so a rank that stands by still knows the file's length. */
static void add_name_and_time(decisions_t *decisions, const mfab_tile_t *tile, double decided_s) {
  const source_facts_t *facts = &decisions->site->sources[tile->source];
  output_t *file = &decisions->held;
  double played_s = (double)tile->frame * source_interval_s(facts->rate_numerator, facts->rate_denominator);
  output_print(file, ",\"name\":\"");
  text_print_json(file, source_name(decisions->names, tile->source));
  output_print(file, "\",\"time\":%.3f", decisions->site->live ? decided_s : played_s);
}

mfab_status_t decisions_add(decisions_t *decisions, const mfab_decision_t *decision,
                            const mfab_tile_t *tiles) {
  output_t *file = &decisions->held;
  if (!decisions->stream.file.path)
    return MFAB_OK;
  mfab_status_t status = MFAB_OK;
  if (holds_back(decisions)) {
    release_round(decisions);
    status = stream_flush(&decisions->stream);
  }
  double decided_s = now_since_1970_s();
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    const mfab_tile_t *tile = &tiles[i];
    output_print(file,
                 "{\"round\":%" PRIu64 ",\"source\":%u,\"frame\":%" PRIu64
                 ",\"x\":%u,\"y\":%u,\"w\":%u,\"h\":%u,\"score\":%.4f,\"rank\":%d,\"reason\":\"%s\"",
                 decision->round, tile->source, tile->frame, tile->rect.x, tile->rect.y, tile->rect.width,
                 tile->rect.height, choice->score, choice->rank, mfab_reason_name(choice->reason));
    if (snapshot_has_names(decisions->site))
      add_name_and_time(decisions, tile, decided_s);
    output_append(file, "}\n", 2);
  }
  if (holds_back(decisions))
    return status;
  release_round(decisions);
  return decisions->site->survives ? stream_flush(&decisions->stream) : MFAB_OK;
}

void decisions_export(const decisions_t *decisions, output_t *to) {
  const output_t *file = &decisions->stream.file;
  if (!decisions->stream.writes && file->length > 0)
    output_append(to, file->text, file->length);
  if (decisions->held.length > 0)
    output_append(to, decisions->held.text, decisions->held.length);
}

void decisions_import(decisions_t *decisions, const char *lines, size_t bytes) {
  if (decisions->stream.file.path && bytes > 0)
    output_append(&decisions->held, lines, bytes);
}

/* The last writer may have written the round that is held here. */
mfab_status_t decisions_take_over(decisions_t *decisions) {
  if (holds_back(decisions))
    release_round(decisions);
  return stream_take_over(&decisions->stream);
}

mfab_status_t decisions_finish(decisions_t *decisions) {
  if (holds_back(decisions))
    release_round(decisions);
  return stream_flush(&decisions->stream);
}
