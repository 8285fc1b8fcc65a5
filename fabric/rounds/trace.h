/* NVTX ranges for the steps of a round, in the domain "mailfab". They cost a test of a pointer unless a
 * profiler is attached, and nothing is marked in a build without NVTX's headers. */
#ifndef MFAB_ROUNDS_TRACE_H
#define MFAB_ROUNDS_TRACE_H

#include <stdint.h>

/* Ends the range in `*range`, unless that is 0, and begins one for `step`, unless that is NULL. */
void mfab_trace_step(uint64_t *range, const char *step, uint64_t round);

#endif
