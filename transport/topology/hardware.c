#include "transport/topology/hardware.h"
#include "local/error.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

mfab_status_t mfab_hardware_load(const char *xml_path, bool with_devices, hwloc_topology_t *hardware) {
  if (hwloc_topology_init(hardware) != 0)
    return mfab_fail_system("hwloc_topology_init");
  /* Components that look for displays and accelerators are slow. An absent one is no matter. */
  static const char *const unwanted[] = {"gl", "opencl", "cuda", "levelzero", "rsmi"};
  for (size_t i = 0; i < sizeof unwanted / sizeof *unwanted; i++)
    (void)hwloc_topology_set_components(*hardware, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
  if ((xml_path && hwloc_topology_set_xml(*hardware, xml_path) != 0) ||
      (with_devices && hwloc_topology_set_io_types_filter(*hardware, HWLOC_TYPE_FILTER_KEEP_ALL) != 0) ||
      hwloc_topology_load(*hardware) != 0) {
    mfab_status_t status = mfab_fail_system("loading the hwloc topology");
    hwloc_topology_destroy(*hardware);
    return status;
  }
  return MFAB_OK;
}

hwloc_const_cpuset_t mfab_hardware_cores_near(hwloc_topology_t hardware, const char *pci_bus_id) {
  hwloc_obj_t gpu = hwloc_get_pcidev_by_busidstring(hardware, pci_bus_id);
  return gpu ? hwloc_get_non_io_ancestor_obj(hardware, gpu)->cpuset : NULL;
}

/* A thread inherits its maker's cores, unless the process's default attributes name others. */
static mfab_status_t give_new_threads(const cpu_set_t *cores) {
  pthread_attr_t defaults;
  int cause = pthread_getattr_default_np(&defaults);
  if (cause == 0) {
    cause = pthread_attr_setaffinity_np(&defaults, sizeof *cores, cores);
    cause = cause != 0 ? cause : pthread_setattr_default_np(&defaults);
    (void)pthread_attr_destroy(&defaults); /* only frees memory */
  }
  errno = cause;
  return cause == 0 ? MFAB_OK : mfab_fail_system("setting the cores of new threads");
}

mfab_status_t mfab_hardware_bind_thread(hwloc_topology_t hardware, hwloc_const_cpuset_t cores) {
  cpu_set_t before;
  /* A system that does not allow binding only costs speed. */
  if (sched_getaffinity(0, sizeof before, &before) != 0 ||
      hwloc_set_cpubind(hardware, cores, HWLOC_CPUBIND_THREAD) != 0)
    return MFAB_EMPTY;
  return give_new_threads(&before);
}

static bool is_switch(hwloc_obj_t object) {
  return object && object->subtype && strcmp(object->subtype, "NVSwitch") == 0;
}

/* Whether the matrix gives `gpu` bandwidth to `peer`, or with no peer, to an NVSwitch. */
static bool has_bandwidth(const struct hwloc_distances_s *matrix, hwloc_obj_t gpu, hwloc_obj_t peer) {
  for (unsigned row = 0; row < matrix->nbobjs; row++)
    for (unsigned column = 0;
         matrix->objs[row] && matrix->objs[row]->parent == gpu && column < matrix->nbobjs; column++) {
      hwloc_obj_t other = matrix->objs[column];
      if (matrix->values[row * matrix->nbobjs + column] > 0 &&
          (peer ? other && other->parent == peer : is_switch(other)))
        return true;
    }
  return false;
}

static bool joined_by_nvlink(hwloc_topology_t hardware, hwloc_obj_t a, hwloc_obj_t b) {
  struct hwloc_distances_s *matrix = NULL;
  unsigned count = 1;
  if (hwloc_distances_get_by_name(hardware, "NVLinkBandwidth", &count, &matrix, 0) != 0 || count == 0)
    return false;
  bool joined =
      has_bandwidth(matrix, a, b) || (has_bandwidth(matrix, a, NULL) && has_bandwidth(matrix, b, NULL));
  hwloc_distances_release(hardware, matrix);
  return joined;
}

static bool lies_under(hwloc_obj_t object, hwloc_obj_t ancestor) {
  while (object && object != ancestor)
    object = object->parent;
  return object != NULL;
}

static hwloc_obj_t package_of(hwloc_obj_t object) {
  while (object && object->type != HWLOC_OBJ_PACKAGE)
    object = object->parent;
  return object;
}

mfab_path_t mfab_hardware_path(hwloc_topology_t hardware, const char *from_bus_id, const char *to_bus_id) {
  hwloc_obj_t from = hwloc_get_pcidev_by_busidstring(hardware, from_bus_id);
  hwloc_obj_t to = hwloc_get_pcidev_by_busidstring(hardware, to_bus_id);
  if (!from || !to)
    return MFAB_PATH_UNKNOWN;
  if (joined_by_nvlink(hardware, from, to))
    return MFAB_PATH_NVLINK;
  hwloc_obj_t common = from;
  while (common->parent && !lies_under(to, common))
    common = common->parent;
  if (common->type == HWLOC_OBJ_BRIDGE && common->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI)
    return MFAB_PATH_PCIE_SWITCH;
  return package_of(from) == package_of(to) ? MFAB_PATH_PCIE_HOST : MFAB_PATH_SOCKETS;
}
