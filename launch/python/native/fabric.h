/* What a fabric shares with its device and its mailboxes. */
#ifndef MFAB_PYTHON_FABRIC_H
#define MFAB_PYTHON_FABRIC_H

#include "node.h"

/* `fabric` is NULL for a device that stands alone. */
PyObject *device_wrap(mfab_device_t *device, node_t *fabric);

/* For a thread that finds a mailbox full or empty: makes progress if `node` is part of a fabric, unless
 * another thread is making it, or alone may. */
bool fabric_try_progress_from(node_t *node);
/* For a thread that has found nothing from a rank: raises if that is lost. It too does not wait for its turn.
 */
bool fabric_check_origin(node_t *node, int rank);

#endif
