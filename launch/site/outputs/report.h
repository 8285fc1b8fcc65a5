/* --report: one HTML page, with no script and nothing to fetch. An element with `data-figure` shows the value
 * at that path in the summary. */
#ifndef MAILFAB_OUTPUTS_REPORT_H
#define MAILFAB_OUTPUTS_REPORT_H

#include "launch/output.h"
#include "launch/site/outputs/gallery.h"
#include "launch/site/outputs/history.h"
#include "launch/site/outputs/totals.h"

/* `failure` is why the run failed, or NULL. An error shows when `to` is published. */
void report_write(const totals_t *totals, const gallery_t *gallery, const history_t *history,
                  const char *failure, output_t *to);

/* Its sections. */
void report_write_sources(const totals_t *totals, const gallery_t *gallery, output_t *to);
void report_write_ranks(const totals_t *totals, const history_t *history, output_t *to);
void report_write_links(const totals_t *totals, const history_t *history, output_t *to);
void report_write_mailboxes(const totals_t *totals, output_t *to);
void report_write_drops(const totals_t *totals, const history_t *history, output_t *to);

#endif
