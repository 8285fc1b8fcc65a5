/* Opens the job with a count of its device's allocations and mappings, and lets a test deny it memory. */
#ifndef MFAB_TESTS_TRANSPORT_METER_H
#define MFAB_TESTS_TRANSPORT_METER_H

#include "tests/transport/job.h"

typedef struct meter {
  uint64_t bytes; /* allocated now, beside what the open made */
  uint64_t peak_bytes;
  int64_t mappings; /* of allocations and ranges of chunks, beside those that the open made */
  uint64_t maps;    /* so far */
  uint64_t stalled; /* frees and unmappings that wait now */
} meter_t;

/* As job_open. */
void meter_open_job(mfab_fabric_options_t options);
/* As job_close, and checks that all that the fabric allocated or mapped is gone. */
void meter_close_job(void);
meter_t meter_read(void);

void meter_deny_memory(bool denies);
void meter_deny_mappings(bool denies);
/* Frees and unmappings then wait, as on a GPU that runs a kernel, until this is called with false. */
void meter_stall_frees(bool stalls);

#endif
