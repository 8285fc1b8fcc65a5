/* NVML's header does not come with every toolkit, so the few calls that are used are declared here. */
#include "transport/topology/gpu_survey.h"

#include <dlfcn.h>

enum { NVML_OK = 0, P2P_INDEX_NVLINK = 2, P2P_STATUS_OK = 0, MOST_NVLINKS = 36 };

typedef struct pci_info {
  char short_bus_id[16];
  unsigned numbers[5];
  char bus_id[32];
} pci_info_t;

typedef struct nvml {
  int (*start)(void);
  int (*stop)(void);
  int (*count)(unsigned *gpus);
  int (*find)(const char *bus_id, void **gpu);
  int (*pcie_generation)(void *gpu, unsigned *generation);
  int (*pcie_width)(void *gpu, unsigned *width);
  int (*p2p_status)(void *gpu, void *peer, int index, int *state);
  int (*nvlink_state)(void *gpu, unsigned link, int *active);
  int (*nvlink_end)(void *gpu, unsigned link, pci_info_t *end);
} nvml_t;

static bool find_calls(void *library, nvml_t *nvml) {
  *nvml = (nvml_t){dlsym(library, "nvmlInit_v2"),
                   dlsym(library, "nvmlShutdown"),
                   dlsym(library, "nvmlDeviceGetCount_v2"),
                   dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2"),
                   dlsym(library, "nvmlDeviceGetMaxPcieLinkGeneration"), /* the current one drops when idle */
                   dlsym(library, "nvmlDeviceGetCurrPcieLinkWidth"),
                   dlsym(library, "nvmlDeviceGetP2PStatus"),
                   dlsym(library, "nvmlDeviceGetNvLinkState"),
                   dlsym(library, "nvmlDeviceGetNvLinkRemotePciInfo_v2")};
  return nvml->start && nvml->stop && nvml->count && nvml->find && nvml->pcie_generation &&
         nvml->pcie_width && nvml->p2p_status && nvml->nvlink_state && nvml->nvlink_end;
}

/* The links that end at `peer`, or else those that end at no GPU, and so at a switch. */
static uint8_t count_nvlinks(const nvml_t *nvml, void *own, void *peer) {
  uint8_t direct = 0;
  uint8_t switched = 0;
  for (unsigned link = 0; link < MOST_NVLINKS; link++) {
    int active = 0;
    pci_info_t end = {0};
    void *gpu = NULL;
    if (nvml->nvlink_state(own, link, &active) != NVML_OK || !active)
      continue;
    if (nvml->nvlink_end(own, link, &end) == NVML_OK && nvml->find(end.bus_id, &gpu) == NVML_OK)
      direct += gpu == peer;
    else
      switched++;
  }
  return direct > 0 ? direct : switched;
}

static void ask(const nvml_t *nvml, mfab_rank_facts_t *facts, const mfab_bus_ids_t *bus_ids) {
  unsigned answer = 0;
  void *own = NULL;
  if (nvml->count(&answer) == NVML_OK)
    facts->driver_gpu_count = (int32_t)answer;
  if (nvml->find(bus_ids->of[facts->ordinal], &own) != NVML_OK)
    return;
  if (nvml->pcie_generation(own, &answer) == NVML_OK)
    facts->pcie_generation = (uint8_t)answer;
  if (nvml->pcie_width(own, &answer) == NVML_OK)
    facts->pcie_width = (uint8_t)answer;
  for (int gpu = 0; gpu < facts->gpu_count; gpu++) {
    void *peer = NULL;
    int state = -1;
    if (gpu == facts->ordinal || nvml->find(bus_ids->of[gpu], &peer) != NVML_OK ||
        nvml->p2p_status(own, peer, P2P_INDEX_NVLINK, &state) != NVML_OK || state != P2P_STATUS_OK)
      continue;
    facts->gpus[gpu].path = MFAB_PATH_NVLINK;
    facts->gpus[gpu].nvlinks = count_nvlinks(nvml, own, peer);
  }
}

void mfab_survey_nvml(const char *library, mfab_rank_facts_t *facts, const mfab_bus_ids_t *bus_ids) {
  nvml_t nvml;
  void *loaded = dlopen(library, RTLD_NOW | RTLD_NODELETE);
  if (!loaded)
    return;
  if (find_calls(loaded, &nvml) && nvml.start() == NVML_OK) {
    ask(&nvml, facts, bus_ids);
    (void)nvml.stop(); /* the answers stand either way */
  }
  (void)dlclose(loaded);
}
