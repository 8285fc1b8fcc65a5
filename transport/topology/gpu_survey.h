/* What CUDA and NVML say of the visible GPUs. No call makes a context. */
#ifndef MFAB_TRANSPORT_GPU_SURVEY_H
#define MFAB_TRANSPORT_GPU_SURVEY_H

#include "transport/topology/topology.h"

typedef struct mfab_bus_ids {
  char of[MFAB_MAX_VISIBLE_GPUS][16];
} mfab_bus_ids_t;

/* Fills the count and the UUIDs. No driver or no GPU gives a count of 0. */
mfab_status_t mfab_survey_gpus(mfab_rank_facts_t *facts, mfab_bus_ids_t *bus_ids);
/* Fills peer access and atomics from the rank's own GPU, the rate of its memory, and what NVML knows. */
mfab_status_t mfab_survey_peers(mfab_rank_facts_t *facts, const mfab_bus_ids_t *bus_ids);
/* Fills the driver's count of GPUs, the PCIe link and the NVLinks. NVML comes with the driver, but not on
 * every platform; what it cannot tell stays as it is. */
void mfab_survey_nvml(const char *library, mfab_rank_facts_t *facts, const mfab_bus_ids_t *bus_ids);

#endif
