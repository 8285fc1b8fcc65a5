#include "transport/topology/gpu_survey.h"

#if MAILFAB_HAS_CUDA
#include "local/device/cuda_check.h"
#include "local/device/cuda_driver.h"

#include <string.h>

mfab_status_t mfab_survey_gpus(mfab_rank_facts_t *facts, mfab_bus_ids_t *bus_ids) {
  int gpus = 0;
  if (mfab_cuda_count_gpus(&gpus) < 0)
    return MFAB_OK;
  if (gpus > MFAB_MAX_VISIBLE_GPUS)
    return mfab_fail(MFAB_ERR_LIMIT, "%d GPUs are visible; narrow them to %d with CUDA_VISIBLE_DEVICES", gpus,
                     MFAB_MAX_VISIBLE_GPUS);
  for (int gpu = 0; gpu < gpus; gpu++) {
    struct cudaDeviceProp properties;
    mfab_status_t status = MFAB_CUDA(cudaGetDeviceProperties, &properties, gpu);
    if (status >= 0)
      status = MFAB_CUDA(cudaDeviceGetPCIBusId, bus_ids->of[gpu], sizeof *bus_ids->of, gpu);
    if (status < 0)
      return status;
    memcpy(facts->gpus[gpu].uuid, &properties.uuid, sizeof facts->gpus->uuid);
  }
  facts->gpu_count = gpus;
  return MFAB_OK;
}

/* Data moves on both edges of the memory's clock. */
static mfab_status_t survey_memory(mfab_rank_facts_t *facts) {
  int kilohertz = 0;
  int bits = 0;
  mfab_status_t status =
      MFAB_CUDA(cudaDeviceGetAttribute, &kilohertz, cudaDevAttrMemoryClockRate, facts->ordinal);
  if (status >= 0)
    status = MFAB_CUDA(cudaDeviceGetAttribute, &bits, cudaDevAttrGlobalMemoryBusWidth, facts->ordinal);
  facts->memory_bytes_per_s = 2000 * (uint64_t)kilohertz * (uint64_t)bits / 8;
  return status;
}

mfab_status_t mfab_survey_peers(mfab_rank_facts_t *facts, const mfab_bus_ids_t *bus_ids) {
  for (int gpu = 0; gpu < facts->gpu_count; gpu++) {
    int access = 0;
    int atomics = 0;
    if (gpu == facts->ordinal)
      continue;
    mfab_status_t status = MFAB_CUDA(cudaDeviceCanAccessPeer, &access, facts->ordinal, gpu);
    if (status >= 0 && access)
      status = MFAB_CUDA(cudaDeviceGetP2PAttribute, &atomics, cudaDevP2PAttrNativeAtomicSupported,
                         facts->ordinal, gpu);
    if (status < 0)
      return status;
    facts->gpus[gpu].peer_access = access != 0;
    facts->gpus[gpu].native_atomics = atomics != 0;
  }
  mfab_survey_nvml("libnvidia-ml.so.1", facts, bus_ids);
  return survey_memory(facts);
}

#else

mfab_status_t mfab_survey_gpus(mfab_rank_facts_t *facts, mfab_bus_ids_t *bus_ids) {
  (void)bus_ids;
  facts->gpu_count = 0;
  return MFAB_OK;
}

mfab_status_t mfab_survey_peers(mfab_rank_facts_t *facts, const mfab_bus_ids_t *bus_ids) {
  (void)facts;
  (void)bus_ids;
  return MFAB_OK;
}

#endif
