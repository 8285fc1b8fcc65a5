#ifndef MFAB_PYTHON_DEVICE_H
#define MFAB_PYTHON_DEVICE_H

#include "node.h"

/* `fabric` is NULL for a device that stands alone. */
PyObject *device_wrap(mfab_device_t *device, node_t *fabric);

#endif
