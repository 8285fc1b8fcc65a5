/* What a rank of mailfab check finds on its host. */
#include "launch/command/check_hosts.h"

#include <mailfab/group.h>

#include <arpa/inet.h>
#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if MAILFAB_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

static mfab_status_t survey_interfaces(host_facts_t *facts) {
  struct ifaddrs *all = NULL;
  if (getifaddrs(&all) != 0)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot list the network interfaces: %s", strerror(errno));
  for (const struct ifaddrs *each = all; each && facts->interface_count < HOST_MOST_INTERFACES;
       each = each->ifa_next) {
    host_interface_t *interface = &facts->interfaces[facts->interface_count];
    if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET ||
        (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP ||
        !inet_ntop(AF_INET, &((const struct sockaddr_in *)each->ifa_addr)->sin_addr, interface->address,
                   sizeof interface->address))
      continue;
    (void)snprintf(interface->name, sizeof interface->name, "%s", each->ifa_name);
    facts->interface_count++;
  }
  freeifaddrs(all);
  return MFAB_OK;
}

static bool is_active_port(const char *path) {
  char state[32] = "";
  FILE *file = fopen(path, "re");
  if (!file)
    return false;
  bool active = fgets(state, sizeof state, file) && strstr(state, "ACTIVE");
  (void)fclose(file); /* nothing was written */
  return active;
}

/* UCX and NCCL both reach InfiniBand through such a file. */
static bool is_verbs_descriptor(const char *path) {
  char target[64] = "";
  return readlink(path, target, sizeof target - 1) > 0 && strstr(target, "/infiniband/uverbs");
}

static bool any_path(const char *pattern, bool (*holds)(const char *path)) {
  glob_t found = {0};
  bool any = false;
  if (glob(pattern, GLOB_NOSORT, NULL, &found) == 0)
    for (size_t i = 0; !any && i < found.gl_pathc; i++)
      any = holds(found.gl_pathv[i]);
  globfree(&found);
  return any;
}

/* Before CUDA 12.3 there is no way to ask, and MPS is taken to be off. */
static bool is_under_mps(const mfab_device_info_t *device) {
  int enabled = 0;
#if MAILFAB_HAS_CUDA && CUDART_VERSION >= 12030
  if (device->backend == MFAB_BACKEND_CUDA &&
      cudaDeviceGetAttribute(&enabled, cudaDevAttrMpsEnabled, device->ordinal) != cudaSuccess)
    (void)cudaGetLastError(); /* an older driver; the next launch must not report it */
#else
  (void)device;
#endif
  return enabled != 0;
}

mfab_status_t host_survey(mfab_fabric_t *fabric, host_facts_t *facts) {
  mfab_device_info_t device = {.size = sizeof device};
  mfab_status_t status = mfab_device_get_info(mfab_fabric_device(fabric), &device);
  if (status < 0)
    return status;
  cpu_set_t cores;
  bool has_mpi = mfab_launcher() == MFAB_LAUNCHER_MPI;
  long machine_cores = sysconf(_SC_NPROCESSORS_ONLN);
  *facts = (host_facts_t){.on_gpu = device.backend == MFAB_BACKEND_CUDA,
                          .under_mps = is_under_mps(&device),
                          .on_one_core = sched_getaffinity(0, sizeof cores, &cores) == 0 &&
                                         CPU_COUNT(&cores) == 1 && machine_cores > 1,
                          .machine_cores = (uint32_t)machine_cores,
                          .mpi_has_its_interface = !has_mpi || getenv("OMPI_MCA_btl_tcp_if_include") ||
                                                   getenv("OMPI_MCA_btl_tcp_if_exclude"),
                          .tolerates_loss = has_mpi && mfab_fabric_tolerates_loss(fabric),
                          .has_infiniband = any_path("/sys/class/infiniband/*/ports/*/state", is_active_port),
                          .uses_infiniband = any_path("/proc/self/fd/*", is_verbs_descriptor)};
  memcpy(facts->gpu_uuid, device.uuid, sizeof facts->gpu_uuid);
  (void)snprintf(facts->lack_of_gpu, sizeof facts->lack_of_gpu, "%s", device.fallback);
  if (gethostname(facts->machine, sizeof facts->machine - 1) != 0 && errno != ENAMETOOLONG)
    return mfab_fail(MFAB_ERR_SYSTEM, "cannot read the host's name: %s", strerror(errno));
  return survey_interfaces(facts);
}
