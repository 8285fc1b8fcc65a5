/* What CUDA and NVML say of the visible GPUs. Neither call makes a context. */
#ifndef MFAB_TRANSPORT_GPU_SURVEY_H
#define MFAB_TRANSPORT_GPU_SURVEY_H

#include "transport/topology/topology.h"

typedef struct mfab_bus_ids {
  char of[MFAB_MAX_VISIBLE_GPUS][16];
} mfab_bus_ids_t;

/* Fills the count and the UUIDs. No driver or no GPU gives a count of 0. */
mfab_status_t mfab_survey_gpus(mfab_rank_facts_t *facts, mfab_bus_ids_t *bus_ids);
/* Fills peer access and atomics from the rank's own GPU, and marks the paths that NVML knows as NVLink. */
mfab_status_t mfab_survey_peers(mfab_rank_facts_t *facts, const mfab_bus_ids_t *bus_ids);

#endif
