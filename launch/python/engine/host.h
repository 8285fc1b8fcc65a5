/* A detector whose calls go to a Host, of mailfab/_models/host.py. */
#ifndef MFAB_PYTHON_HOST_H
#define MFAB_PYTHON_HOST_H

#include "engine.h"

/* These two need the GIL. Freeing takes NULL, and leaves a detector alone that is stuck. */
mfab_detector_t *host_new(PyObject *object);
void host_free(mfab_detector_t *detector);

/* Once the site has closed: whether a thread was left behind in the model. Needs no GIL. */
bool host_is_stuck(const mfab_detector_t *detector);

#endif
