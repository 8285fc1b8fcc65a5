/* Whom a fabric joins, as the package describes it. */
#ifndef MFAB_PYTHON_GROUP_H
#define MFAB_PYTHON_GROUP_H

#include "native.h"

/* `whom` is None for the launcher's ranks, mpi4py's Fortran handle, or a _group.Group. On success,
 * `*any_thread` says whether any thread may call the fabric, or only this one. */
bool group_open_fabric(PyObject *whom, const mfab_fabric_options_t *options, mfab_fabric_t **fabric,
                       bool *any_thread);

#endif
