/* Prometheus's text format, and the metrics that a site and a fabric's monitor share. Every name gets the
 * prefix mailfab_. */
#ifndef MAILFAB_OUTPUTS_SHEET_H
#define MAILFAB_OUTPUTS_SHEET_H

#include "launch/output.h"

#include <mailfab/telemetry.h>

typedef struct sheet {
  output_t *to;
  const char *family;          /* of the next samples */
  const struct totals *totals; /* of a site */
} sheet_t;

typedef struct sheet_mailbox {
  int rank;
  const char *name;
  const mfab_mailbox_telemetry_t *figures;
} sheet_mailbox_t;

/* A name that ends in _total is a counter, and any other a gauge. */
void sheet_family(sheet_t *sheet, const char *name, const char *help);
void sheet_single(sheet_t *sheet, const char *name, const char *help, double value);
/* The labels hold no text of the user's. */
void sheet_sample(sheet_t *sheet, double value, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void sheet_write_tiles(sheet_t *sheet, const mfab_telemetry_t *agreed);
void sheet_write_bytes(sheet_t *sheet, uint64_t zero_copy, uint64_t device_copy, uint64_t through_host,
                       double gpu_share);
/* `seconds` is the span of the mean rates. */
void sheet_write_mailboxes(sheet_t *sheet, const sheet_mailbox_t *mailboxes, size_t count, double seconds);

#endif
