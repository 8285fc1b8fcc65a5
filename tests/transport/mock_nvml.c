/* A stand-in for NVML, on a board of three GPUs. GPU 0 has four NVLinks to GPU 1, six to a switch, and one
 * that is down. */
#include <stdio.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
/* A definition with its own prototype. */
#define CALL(signature)                                                                                      \
  EXPORTED int signature;                                                                                    \
  int signature

enum { NOT_FOUND = 6, DIRECT = 4, SWITCHED = 6, BUS_ID_AT = 36 };

static char bus_ids[][16] = {"0000:11:00.0", "0000:12:00.0", "0000:21:00.0"};

CALL(nvmlInit_v2(void)) {
  return 0;
}

CALL(nvmlShutdown(void)) {
  return 0;
}

CALL(nvmlDeviceGetCount_v2(unsigned *gpus)) {
  *gpus = 3;
  return 0;
}

CALL(nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **gpu)) {
  for (int i = 0; i < 3; i++) {
    *gpu = bus_ids[i];
    if (strcmp(bus_id, bus_ids[i]) == 0)
      return 0;
  }
  return NOT_FOUND;
}

CALL(nvmlDeviceGetMaxPcieLinkGeneration(void *gpu, unsigned *generation)) {
  *generation = gpu ? 4 : 0;
  return 0;
}

CALL(nvmlDeviceGetCurrPcieLinkWidth(void *gpu, unsigned *width)) {
  *width = gpu ? 8 : 0;
  return 0;
}

CALL(nvmlDeviceGetP2PStatus(void *gpu, void *peer, int index, int *state)) {
  *state = gpu == peer || index != 2;
  return 0;
}

CALL(nvmlDeviceGetNvLinkState(void *gpu, unsigned link, int *active)) {
  *active = link < DIRECT + SWITCHED;
  return gpu == bus_ids[0] && link <= DIRECT + SWITCHED ? 0 : NOT_FOUND;
}

CALL(nvmlDeviceGetNvLinkRemotePciInfo_v2(void *gpu, unsigned link, char *end)) {
  (void)snprintf(end + BUS_ID_AT, 32, "%s", link < DIRECT ? bus_ids[1] : "0000:c1:00.0");
  return gpu ? 0 : NOT_FOUND;
}
