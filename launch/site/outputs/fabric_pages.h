/* The pages of a fabric that is no site: one rank's mailboxes, and the job's rounds if it has any. */
#ifndef MAILFAB_OUTPUTS_FABRIC_PAGES_H
#define MAILFAB_OUTPUTS_FABRIC_PAGES_H

#include "launch/site/outputs/routes.h"
#include "launch/site/outputs/trend.h"

typedef struct fabric_pages {
  int rank;
  int ranks;
  mfab_rank_info_t info;
  rank_totals_t *totals;                /* for each rank; only this one's are filled */
  mfab_telemetry_t telemetry;           /* whose lists are the next two */
  mfab_producer_telemetry_t *producers; /* room for any number */
  mfab_rank_telemetry_t *rank_figures;
  trend_t *trend;
} fabric_pages_t;

/* Close them after an error too. */
mfab_status_t fabric_pages_open(fabric_pages_t *pages, mfab_fabric_t *fabric);
void fabric_pages_close(fabric_pages_t *pages);
/* Any thread may call, while the program uses the fabric. */
mfab_status_t fabric_pages_renew(fabric_pages_t *pages, mfab_fabric_t *fabric, bool adds_sample);
/* A route_writer_t. */
void fabric_pages_write(void *pages, route_t route, output_t *to);

#endif
