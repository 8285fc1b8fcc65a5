/* Turns the chosen tiles of this rank's sources into tensors, and hands them over. */
#ifndef MAILFAB_COMMAND_HANDOVER_H
#define MAILFAB_COMMAND_HANDOVER_H

#include "launch/site/job.h"

/* Once the cameras are prepared. Sets `job->handover`. Close it after an error too. */
mfab_status_t handover_open(job_t *job);
void handover_close(job_t *job);

/* A round's colour tiles are cut into one block, which is taken with its frames. */
bool handover_has_room(const job_t *job);
/* MFAB_EMPTY when no block is free. */
mfab_status_t handover_reserve(job_t *job, uint64_t round);

/* `tiles` has one for each choice. The round's frames are given up too. */
mfab_status_t handover_send(job_t *job, const mfab_decision_t *decision, const mfab_tile_t *tiles);

#endif
