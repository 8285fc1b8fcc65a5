/* The extension that links the camera engine. It shares the errors and the field tables of the other one. */
#ifndef MFAB_PYTHON_ENGINE_H
#define MFAB_PYTHON_ENGINE_H

#include "launch/python/native/fields.h"

#include <mailfab/site.h>

extern PyMethodDef command_functions[], site_functions[];

#endif
