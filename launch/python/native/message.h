/* Messages. The package's Python code encodes and decodes them; this part moves their bytes and tensors. */
#ifndef MFAB_PYTHON_MESSAGE_H
#define MFAB_PYTHON_MESSAGE_H

#include "native.h"

/* Whether the object is the lease of a message. */
bool is_message(PyObject *object);
/* For a call that needs one tensor: raises for the lease of a message. */
bool refuse_message(PyObject *object);

/* Lease's members. */
PyObject *lease_get_is_message(PyObject *self, void *closure);
PyObject *lease_unpack(PyObject *self, PyObject *unused);

#endif
