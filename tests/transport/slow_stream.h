/* Gives a fabric on the CPU backend one stream whose work ends only when the test says so. */
#ifndef MFAB_TESTS_TRANSPORT_SLOW_STREAM_H
#define MFAB_TESTS_TRANSPORT_SLOW_STREAM_H

#include "tests/transport/job.h"

/* As job_open. */
void slow_stream_open_job(mfab_fabric_options_t options);
/* Queues the work, and returns the stream. Every event waits for that work too. */
mfab_stream_t slow_stream_begin(void);
void slow_stream_end(void);

#endif
