/* A site's live page. Its charts, its matrix of links, its words and its style are the report's. */
#ifndef MAILFAB_OUTPUTS_DASHBOARD_H
#define MAILFAB_OUTPUTS_DASHBOARD_H

#include "launch/site/outputs/event_log.h"
#include "launch/site/outputs/trend.h"

typedef struct dashboard {
  const totals_t *totals;
  const history_t *history; /* NULL on a rank that never writes */
  event_log_t events;

  trend_t *trend;
  struct frame_rate *rates; /* for each slot */
  double sampled_at;
  uint64_t sent[MATRIX_BANDS][MATRIX_BANDS];   /* by then */
  double traffic[MATRIX_BANDS * MATRIX_BANDS]; /* tiles a second */
} dashboard_t;

/* Set the first three fields, and leave the rest zero. Close it after an error too. */
mfab_status_t dashboard_open(dashboard_t *dashboard);
void dashboard_close(dashboard_t *dashboard);

/* For these, the totals are added up. */
void dashboard_add_sample(dashboard_t *dashboard);
void dashboard_write_page(const dashboard_t *dashboard, output_t *to);
void dashboard_write_panels(const dashboard_t *dashboard, output_t *to);

#endif
