/* One line on a terminal that says how the run is going. */
#ifndef MAILFAB_WATCH_PROGRESS_H
#define MAILFAB_WATCH_PROGRESS_H

#include "launch/site/job.h"

#include <sys/types.h>

typedef struct progress_mark {
  double seconds;
  uint64_t rounds;
  uint64_t analysed;
} progress_mark_t;

typedef struct progress {
  int terminal; /* negative for none */
  pid_t group;  /* the processes that have the terminal while this job is in the foreground */
  bool shown;
  progress_mark_t marks[2]; /* rates are since the older */
  uint64_t rounds;
  double round_at; /* the second at which `rounds` last moved */
} progress_t;

/* Looks for a terminal on standard error, or on that of the mpirun that started this rank. */
void progress_open(progress_t *progress);
void progress_close(progress_t *progress);

/* `ailing` has bit h set if some source has the health h. Never waits for the terminal. */
void progress_show(progress_t *progress, const job_t *job, const mfab_telemetry_t *agreed, double seconds,
                   uint32_t ailing);
void progress_clear(progress_t *progress);

#endif
