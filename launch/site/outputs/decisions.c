#include "launch/site/outputs/decisions.h"

#include "launch/now.h"
#include "launch/site/outputs/text.h"
#include "launch/site/sources/source.h"

#include <inttypes.h>

mfab_status_t decisions_open(decisions_t *decisions, const snapshot_t *site, const source_names_t *names,
                             const char *path) {
  *decisions = (decisions_t){.site = site, .names = names};
  return stream_open(&decisions->stream, site, path);
}

/* Every rank's clock gives as many digits, so a rank that stands by still knows the file's length. */
static void add_name_and_time(decisions_t *decisions, const mfab_tile_t *tile, double decided_s) {
  const source_facts_t *facts = &decisions->site->sources[tile->source];
  output_t *file = &decisions->stream.file;
  double played_s = (double)tile->frame * source_interval_s(facts->rate_numerator, facts->rate_denominator);
  output_print(file, ",\"name\":\"");
  text_print_json(file, source_name(decisions->names, tile->source));
  output_print(file, "\",\"time\":%.3f", decisions->site->live ? decided_s : played_s);
}

mfab_status_t decisions_add(decisions_t *decisions, const mfab_decision_t *decision,
                            const mfab_tile_t *tiles) {
  output_t *file = &decisions->stream.file;
  if (!file->path)
    return MFAB_OK;
  size_t before = file->length;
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
  size_t added = file->length - before;
  size_t *oldest = &decisions->round_bytes[decision->round % DECISIONS_UNSURE_ROUNDS];
  if (!decisions->stream.writes)
    output_pass(file, *oldest);
  *oldest = added;
  return decisions->site->survives ? stream_flush(&decisions->stream) : MFAB_OK;
}
