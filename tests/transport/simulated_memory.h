#ifndef MFAB_TESTS_SIMULATED_MEMORY_H
#define MFAB_TESTS_SIMULATED_MEMORY_H

#include "local/device/backend.h"

/* Makes a CPU device treat the simulated allocator's memory as a GPU does the program's own. */
void simulated_memory_attach(mfab_device_t *device);

#endif
