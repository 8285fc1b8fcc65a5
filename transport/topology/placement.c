#include "transport/topology/placement.h"
#include "local/device/backend.h"
#include "local/error.h"
#include "local/settings.h"
#include "transport/topology/gpu_survey.h"
#include "transport/topology/hardware.h"
#include "transport/topology/network.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct survey {
  mfab_rank_facts_t *facts;
  mfab_bus_ids_t bus_ids;
  hwloc_topology_t hardware;
  hwloc_cpuset_t cores;
} survey_t;

/* Room is kept for a rank that may yet come. It is taken to be like a member on its host, or else far away.
 */
static void presume(mfab_topology_t *topology, const mfab_group_t *group, int rank) {
  int neighbour = mfab_group_presumed_neighbour(group, rank);
  int first = 0;
  while (!mfab_group_is_member(group, first))
    first++;
  mfab_rank_facts_t *facts = &topology->ranks[rank];
  if (neighbour >= 0) {
    *facts = topology->ranks[neighbour];
    return;
  }
  bool on_gpu = topology->ranks[first].backend == MFAB_BACKEND_CUDA;
  *facts = (mfab_rank_facts_t){
      .backend = topology->ranks[first].backend, .ordinal = on_gpu - 1, .gpu_count = on_gpu};
  (void)snprintf(facts->host, sizeof facts->host, "(the host of rank %d)", rank);
  (void)snprintf(facts->machine, sizeof facts->machine, "%s", facts->host);
}

mfab_status_t mfab_topology_exchange(mfab_topology_t *topology, mfab_group_t *group) {
  mfab_rank_facts_t mine = topology->ranks[mfab_group_rank(group)];
  mfab_status_t status =
      mfab_group_allgather(group, &mine, sizeof mine, topology->ranks, "to describe itself");
  if (status < 0)
    return status;
  for (int rank = 0; rank < topology->size; rank++)
    if (!mfab_group_is_member(group, rank))
      presume(topology, group, rank);
  status = mfab_topology_check(topology);
  return status < 0 ? mfab_group_abort(group, status) : MFAB_OK;
}

void mfab_topology_free(mfab_topology_t *topology) {
  if (!topology)
    return;
  free(topology->ranks);
  free(topology->unproven);
  free(topology);
}

static mfab_status_t make_topology(int size, mfab_topology_t **topology) {
  mfab_topology_t *made = *topology = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the topology");
  made->size = size;
  made->ranks = calloc((size_t)size, sizeof *made->ranks);
  made->unproven = calloc((size_t)size, mfab_topology_row_bytes(made));
  return made->ranks && made->unproven ? MFAB_OK : mfab_fail_memory("the topology");
}

static mfab_status_t look_around(survey_t *survey, const mfab_device_options_t *options) {
  mfab_rank_facts_t *facts = survey->facts;
  const char *host_id = mfab_setting_text(MFAB_SETTING_HOST_ID);
  char name[256] = "";
  if (gethostname(name, sizeof name - 1) != 0)
    return mfab_fail_system("gethostname");
  (void)snprintf(facts->machine, sizeof facts->machine, "%.63s", name);
  (void)snprintf(facts->host, sizeof facts->host, "%.63s", *host_id ? host_id : name);

  facts->network_bytes_per_s = mfab_fastest_network("/sys/class");

  hwloc_topology_t hardware = NULL;
  mfab_status_t status =
      options->backend == MFAB_BACKEND_CPU ? MFAB_OK : mfab_survey_gpus(facts, &survey->bus_ids);
  if (status >= 0)
    status = mfab_hardware_load(NULL, facts->gpu_count > 0, &hardware);
  if (status < 0)
    return status;
  survey->hardware = hardware;
  survey->cores = hwloc_bitmap_alloc();
  if (!survey->cores || (hwloc_get_cpubind(hardware, survey->cores, HWLOC_CPUBIND_THREAD) != 0 &&
                         hwloc_bitmap_copy(survey->cores, hwloc_topology_get_allowed_cpuset(hardware)) != 0))
    return mfab_fail_memory("a set of cores");
  for (int gpu = 0; gpu < facts->gpu_count; gpu++) {
    hwloc_const_cpuset_t near = mfab_hardware_cores_near(hardware, survey->bus_ids.of[gpu]);
    facts->gpus[gpu].near_cores = near && hwloc_bitmap_intersects(near, survey->cores);
  }
  facts->ordinal = options->gpu > 0 && options->gpu <= facts->gpu_count ? options->gpu - 1 : -1;
  return MFAB_OK;
}

static bool launcher_has_bound(const survey_t *survey) {
  return !hwloc_bitmap_isincluded(hwloc_topology_get_allowed_cpuset(survey->hardware), survey->cores);
}

static mfab_status_t bind_near_gpu(survey_t *survey, const char *bus_id) {
  hwloc_const_cpuset_t near = mfab_hardware_cores_near(survey->hardware, bus_id);
  if (!near || launcher_has_bound(survey))
    return MFAB_OK;
  mfab_status_t status = mfab_hardware_bind_thread(survey->hardware, near);
  if (status == MFAB_OK && hwloc_bitmap_copy(survey->cores, near) != 0)
    return mfab_fail_memory("a set of cores");
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t settle_in(survey_t *survey, const mfab_device_info_t *device, bool bind_cores,
                               bool has_peers) {
  mfab_rank_facts_t *facts = survey->facts;
  facts->backend = device->backend;
  facts->ordinal = device->ordinal;
  facts->compute_capability = (uint8_t)device->compute_capability;
  facts->bound_to_one_core =
      launcher_has_bound(survey) &&
      hwloc_get_nbobjs_inside_cpuset_by_type(survey->hardware, survey->cores, HWLOC_OBJ_CORE) <= 1;
  (void)snprintf(facts->device, sizeof facts->device, "%s", device->name);
  (void)snprintf(facts->bus_id, sizeof facts->bus_id, "%s", device->pci_bus_id);

  mfab_status_t status =
      bind_cores && device->ordinal >= 0 ? bind_near_gpu(survey, device->pci_bus_id) : MFAB_OK;
  (void)hwloc_bitmap_list_snprintf(facts->cores, sizeof facts->cores, survey->cores);
  if (status < 0 || device->ordinal < 0 || !has_peers)
    return status;
  for (int gpu = 0; gpu < facts->gpu_count; gpu++)
    facts->gpus[gpu].path = mfab_hardware_path(survey->hardware, device->pci_bus_id, survey->bus_ids.of[gpu]);
  return mfab_survey_peers(facts, &survey->bus_ids);
}

static mfab_status_t place(mfab_group_t *group, survey_t *survey, mfab_device_options_t options,
                           bool bind_cores, mfab_device_t **device, mfab_topology_t *topology) {
  mfab_status_t status = mfab_group_agree(group, look_around(survey, &options), "to look at its machine");
  if (status >= 0)
    status = mfab_topology_exchange(topology, group);
  if (status < 0)
    return status;
  /* A process that is alone keeps its current GPU. */
  if (options.gpu == 0 && topology->size > 1)
    options.gpu = MFAB_GPU(mfab_choose_gpu(topology, mfab_group_rank(group)));
  status = mfab_device_open(&options, device);
  if (status >= 0)
    status = settle_in(survey, &(*device)->info, bind_cores, topology->size > 1);
  status = mfab_group_agree(group, status, "to open its device");
  return status < 0 ? status : mfab_topology_exchange(topology, group);
}

mfab_status_t mfab_place_ranks(mfab_group_t *group, mfab_device_options_t options, bool bind_cores,
                               mfab_device_t **device, mfab_topology_t **topology) {
  mfab_status_t status = make_topology(mfab_group_size(group), topology);
  if (status < 0)
    return mfab_group_abort(group, status);
  survey_t survey = {.facts = &(*topology)->ranks[mfab_group_rank(group)]};
  status = place(group, &survey, options, bind_cores, device, *topology);
  hwloc_bitmap_free(survey.cores);
  if (survey.hardware)
    hwloc_topology_destroy(survey.hardware);
  return status;
}
