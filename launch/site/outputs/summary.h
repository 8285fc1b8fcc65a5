/* The totals of a run, as text and as JSON. */
#ifndef MAILFAB_OUTPUTS_SUMMARY_H
#define MAILFAB_OUTPUTS_SUMMARY_H

#include "launch/output.h"
#include "launch/site/outputs/totals.h"

/* A few lines, without a last newline. Free them. NULL without memory. */
char *summary_describe(const totals_t *totals);
/* Only a build with Jansson has this. An error shows when `to` is published. */
void summary_write_json(const totals_t *totals, output_t *to);
/* The same for one rank of a fabric that is no site. */
void summary_write_telemetry(const mfab_telemetry_t *telemetry, int rank, int ranks, output_t *to);

#endif
