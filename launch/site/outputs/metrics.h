/* The totals in Prometheus's text format. */
#ifndef MAILFAB_OUTPUTS_METRICS_H
#define MAILFAB_OUTPUTS_METRICS_H

#include "launch/output.h"
#include "launch/site/outputs/totals.h"

void metrics_print(const totals_t *totals, output_t *to);
/* Replaces the file in one step, so that a reader gets the old text or the new. */
mfab_status_t metrics_write(const totals_t *totals, const char *path);

#endif
