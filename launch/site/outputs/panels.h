/* The parts of a live page that a site and a fabric's monitor share. The page's script replaces each element
 * with the class `panel` by the one with its id in the next panels. */
#ifndef MAILFAB_OUTPUTS_PANELS_H
#define MAILFAB_OUTPUTS_PANELS_H

#include "launch/output.h"
#include "launch/site/outputs/trend.h"
#include "launch/site/outputs/words.h"

/* The panels go between these two. */
void panels_begin_page(output_t *to);
void panels_end_page(output_t *to);

/* Leaves a paragraph open, for words on the job. */
void panels_begin_status(const char *state, const char *words, double seconds, output_t *to);
void panels_end_status(output_t *to);

typedef struct headline {
  const char *title;
  words_t value;
  const char *remark;
  size_t offset; /* of a float in trend_sample_t, whose course is drawn; 0 for none */
} headline_t;

void panels_write_headline(const trend_t *trend, const headline_t *headline, output_t *to);
/* The load and the trust of the ranks over time. */
void panels_write_rank_charts(const trend_t *trend, const char *unit, output_t *to);
/* A heading, and its pushes, depth, drops and latency over time. */
void panels_write_mailbox(const trend_t *trend, trend_mailbox_t kind, const mfab_mailbox_telemetry_t *totals,
                          bool has_rounds, output_t *to);

#endif
