/* Gives each rank its GPU and cores, and describes the ranks to each other. */
#ifndef MFAB_TRANSPORT_PLACEMENT_H
#define MFAB_TRANSPORT_PLACEMENT_H

#include "transport/group/group.h"
#include "transport/topology/topology.h"

/* Collective. Opens this rank's device. What the call has made is the caller's, also after an error. */
mfab_status_t mfab_place_ranks(mfab_group_t *group, mfab_device_options_t options, bool bind_cores,
                               mfab_device_t **device, mfab_topology_t **topology);
void mfab_topology_free(mfab_topology_t *topology);

/* Collective. Publishes this rank's facts, and takes in everyone's. */
mfab_status_t mfab_topology_exchange(mfab_topology_t *topology, mfab_group_t *group);

#endif
