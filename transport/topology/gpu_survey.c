#include "transport/topology/gpu_survey.h"

#if MAILFAB_HAS_CUDA
#include "local/device/cuda_check.h"
#include "local/device/cuda_driver.h"

#include <dlfcn.h>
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
    if (status < 0 ||
        (status = MFAB_CUDA(cudaDeviceGetPCIBusId, bus_ids->of[gpu], sizeof *bus_ids->of, gpu)) < 0)
      return status;
    memcpy(facts->gpus[gpu].uuid, &properties.uuid, sizeof facts->gpus->uuid);
  }
  facts->gpu_count = gpus;
  return MFAB_OK;
}

/* NVML comes with the driver, but not on every platform. Without it the paths stay as hwloc has them. */
static void ask_nvml(mfab_rank_facts_t *facts, const mfab_bus_ids_t *bus_ids) {
  enum { NVML_OK = 0, P2P_INDEX_NVLINK = 2, P2P_STATUS_OK = 0 };
  void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
  if (!nvml)
    return;
  int (*start)(void) = dlsym(nvml, "nvmlInit_v2");
  int (*stop)(void) = dlsym(nvml, "nvmlShutdown");
  int (*find)(const char *, void **) = dlsym(nvml, "nvmlDeviceGetHandleByPciBusId_v2");
  int (*p2p_status)(void *, void *, int, int *) = dlsym(nvml, "nvmlDeviceGetP2PStatus");
  if (start && stop && find && p2p_status && start() == NVML_OK) {
    void *own = NULL;
    bool found = find(bus_ids->of[facts->ordinal], &own) == NVML_OK;
    for (int gpu = 0; found && gpu < facts->gpu_count; gpu++) {
      void *peer = NULL;
      int state = -1;
      if (gpu != facts->ordinal && find(bus_ids->of[gpu], &peer) == NVML_OK &&
          p2p_status(own, peer, P2P_INDEX_NVLINK, &state) == NVML_OK && state == P2P_STATUS_OK)
        facts->gpus[gpu].path = MFAB_PATH_NVLINK;
    }
    (void)stop(); /* the answers stand either way */
  }
  (void)dlclose(nvml);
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
  if (facts->gpu_count > 1)
    ask_nvml(facts, bus_ids);
  return MFAB_OK;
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
