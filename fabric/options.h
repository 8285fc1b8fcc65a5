/* A fabric's options: their defaults, their limits, and those on which the ranks must agree. */
#ifndef MFAB_FABRIC_OPTIONS_H
#define MFAB_FABRIC_OPTIONS_H

#include "transport/group/group.h"

#include <mailfab/fabric.h>

#define MFAB_LEAST_EVICT_S 0.1

/* Copies `given`, fills its gaps from the environment and the defaults, and checks the result. */
mfab_status_t mfab_fabric_read_options(mfab_fabric_options_t *options, const mfab_fabric_options_t *given,
                                       const void *comm);

/* The options that all ranks must share. */
enum { MFAB_SHARED_SETTINGS = 7 };
void mfab_fabric_list_settings(const mfab_fabric_t *fabric,
                               mfab_shared_value_t settings[MFAB_SHARED_SETTINGS]);
/* Collective. */
mfab_status_t mfab_fabric_require_same_options(const mfab_fabric_t *fabric);

#endif
