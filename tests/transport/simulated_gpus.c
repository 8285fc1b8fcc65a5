#include "tests/transport/simulated_gpus.h"

#include "local/device/memory.h"
#include "local/error.h"
#include "tests/support/harness.h"
#include "tests/transport/simulated_memory.h"
#include "transport/group/launcher.h"
#include "transport/topology/gpu_survey.h"
#include "transport/topology/placement.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__typeof__(mfab_place_ranks) __wrap_mfab_place_ranks, __real_mfab_place_ranks;
__typeof__(mfab_survey_gpus) __wrap_mfab_survey_gpus, __real_mfab_survey_gpus;
__typeof__(mfab_survey_peers) __wrap_mfab_survey_peers, __real_mfab_survey_peers;
__typeof__(mfab_cuda_open) __wrap_mfab_cuda_open, __real_mfab_cuda_open;

typedef struct event {
  const simulated_stream_t *stream;
  uint64_t mark;
} event_t;

simulated_machine_t simulated_machine;

static mfab_backend_ops_t cpu;
static const void *elsewhere;
static bool reaches_elsewhere;

static bool sees_all(void) {
  return simulated_machine == MACHINE_PEERS || simulated_machine == MACHINE_NO_PEER_ACCESS;
}

/* Rank r numbers the machine's GPUs from GPU 2r on, so that its ordinal r is GPU 3r, which no other rank
 * takes. */
static void name_gpu(int ordinal, uint8_t *uuid, char *bus_id) {
  int gpu = (sees_all() ? 2 * mfab_launched_rank() + ordinal : mfab_launched_rank()) % SIMULATED_GPUS;
  memset(uuid, 0xa0 + gpu, 16);
  (void)snprintf(bus_id, 16, "ffff:%02x:00.0", simulated_machine == MACHINE_MIG ? 0 : gpu);
}

void simulated_place_elsewhere(const void *memory, bool peer_access) {
  elsewhere = memory;
  reaches_elsewhere = peer_access;
}

static mfab_status_t locate(mfab_device_t *device, const void *memory, mfab_location_t *location) {
  if (elsewhere && memory == elsewhere)
    *location = reaches_elsewhere ? MFAB_AT_PEER_GPU : MFAB_AT_OTHER_GPU;
  else
    *location = mfab_memory_is_mapped(device, memory) ? MFAB_AT_PEER_GPU : MFAB_AT_DEVICE;
  return MFAB_OK;
}

static mfab_status_t map(const mfab_share_t *share, void **memory) {
  return simulated_machine == MACHINE_PEERS ? cpu.map(share, memory)
                                            : mfab_fail(MFAB_ERR_CUDA, "peer access is not supported");
}

/* Streams are never freed, because an event may outlive its stream. */
static mfab_status_t stream_create(mfab_stream_kind_t kind, mfab_stream_t *stream) {
  static simulated_stream_t streams[4096];
  static size_t used;
  (void)kind;
  size_t index = __atomic_fetch_add(&used, 1, __ATOMIC_RELAXED);
  if (index >= sizeof streams / sizeof *streams)
    return mfab_fail_memory("a simulated stream");
  *stream = &streams[index];
  return MFAB_OK;
}

static mfab_status_t event_create(mfab_event_t *event) {
  *event = calloc(1, sizeof(event_t));
  return *event ? MFAB_OK : mfab_fail_memory("a simulated event");
}

static mfab_status_t event_destroy(mfab_event_t event) {
  free(event);
  return MFAB_OK;
}

static mfab_status_t event_record(mfab_event_t event, mfab_stream_t handle) {
  const simulated_stream_t *stream = handle;
  *(event_t *)event = (event_t){stream, stream ? __atomic_load_n(&stream->queued, __ATOMIC_ACQUIRE) : 0};
  return MFAB_OK;
}

static mfab_status_t event_query(mfab_event_t handle) {
  const event_t *event = handle;
  return event->stream && __atomic_load_n(&event->stream->done, __ATOMIC_ACQUIRE) < event->mark ? MFAB_QUEUED
                                                                                                : MFAB_OK;
}

static mfab_status_t stream_query(mfab_stream_t stream) {
  event_t now;
  event_record(&now, stream);
  return event_query(&now);
}

mfab_status_t __wrap_mfab_cuda_open(mfab_device_t *device, int gpu) {
  if (simulated_machine == MACHINE_NONE)
    return __real_mfab_cuda_open(device, gpu);
  mfab_status_t status = mfab_cpu_open(device);
  simulated_memory_attach(device);
  cpu = device->ops;
  device->ops.locate = locate;
  device->ops.map = map;
  device->ops.stream_create = stream_create;
  device->ops.stream_query = stream_query;
  device->ops.event_create = event_create;
  device->ops.event_destroy = event_destroy;
  device->ops.event_record = event_record;
  device->ops.event_query = event_query;
  device->info.ordinal = gpu > 0 ? gpu - 1 : 0;
  name_gpu(device->info.ordinal, device->info.uuid, device->info.pci_bus_id);
  /* What the real NCCL would find out for itself. */
  if (setenv("MOCK_NCCL_BUS_ID", device->info.pci_bus_id, 1) != 0 ||
      setenv("MOCK_NCCL_CONFINED", simulated_machine == MACHINE_CGROUPS ? "1" : "", 1) != 0)
    return mfab_fail_system("setenv");
  return status;
}

mfab_status_t __wrap_mfab_survey_gpus(mfab_rank_facts_t *facts, mfab_bus_ids_t *bus_ids) {
  if (simulated_machine == MACHINE_NONE)
    return __real_mfab_survey_gpus(facts, bus_ids);
  facts->gpu_count = sees_all() ? SIMULATED_GPUS : 1;
  for (int ordinal = 0; ordinal < facts->gpu_count; ordinal++)
    name_gpu(ordinal, facts->gpus[ordinal].uuid, bus_ids->of[ordinal]);
  return MFAB_OK;
}

mfab_status_t __wrap_mfab_survey_peers(mfab_rank_facts_t *facts, const mfab_bus_ids_t *bus_ids) {
  if (simulated_machine == MACHINE_NONE)
    return __real_mfab_survey_peers(facts, bus_ids);
  facts->backend = MFAB_BACKEND_CUDA;
  facts->driver_gpu_count = facts->gpu_count;
  for (int ordinal = 0; ordinal < facts->gpu_count; ordinal++)
    facts->gpus[ordinal].peer_access = simulated_machine == MACHINE_PEERS;
  return MFAB_OK;
}

/* Where there is a choice, rank r takes ordinal r, so that no two ranks have the same ordinal. */
mfab_status_t __wrap_mfab_place_ranks(mfab_group_t *group, mfab_device_options_t options, bool bind_cores,
                                      mfab_device_t **device, mfab_topology_t **topology) {
  if (simulated_machine != MACHINE_NONE) {
    options.backend = MFAB_BACKEND_CUDA;
    options.gpu = MFAB_GPU(sees_all() ? mfab_group_rank(group) % SIMULATED_GPUS : 0);
    if (setenv("MAILFAB_NCCL_LIBRARY", MOCK_NCCL, 0) != 0)
      return mfab_fail_system("setenv");
  }
  return __real_mfab_place_ranks(group, options, bind_cores, device, topology);
}

void simulated_require_nccl(void) {
  if (access(MOCK_NCCL, R_OK) != 0)
    test_skip("this build has no NCCL");
}
