/* The totals of a run, as text and as JSON. */
#ifndef MAILFAB_WATCH_SUMMARY_H
#define MAILFAB_WATCH_SUMMARY_H

#include "launch/site/outputs/totals.h"

void summary_print(const totals_t *totals);
void summary_write_json(const totals_t *totals, output_t *to);

#endif
