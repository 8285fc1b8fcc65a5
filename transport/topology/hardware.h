/* What hwloc knows of GPUs. A GPU that it cannot see has no known place, which is no error. */
#ifndef MFAB_TRANSPORT_HARDWARE_H
#define MFAB_TRANSPORT_HARDWARE_H

#include "transport/topology/topology.h"

#include <hwloc.h>

/* Loads this machine, or the one in an XML file. */
mfab_status_t mfab_hardware_load(const char *xml_path, bool with_devices, hwloc_topology_t *hardware);

/* The cores near a GPU, or NULL. */
hwloc_const_cpuset_t mfab_hardware_cores_near(hwloc_topology_t hardware, const char *pci_bus_id);

/* Binds this thread alone: the readers and decoders that it starts later keep all the cores that it had.
 * MFAB_EMPTY where binding is not allowed. */
mfab_status_t mfab_hardware_bind_thread(hwloc_topology_t hardware, hwloc_const_cpuset_t cores);

mfab_path_t mfab_hardware_path(hwloc_topology_t hardware, const char *from_bus_id, const char *to_bus_id);

#endif
