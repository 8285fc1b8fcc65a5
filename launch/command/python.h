/* Python hosts every model that is not a plug-in. */
#ifndef MAILFAB_COMMAND_PYTHON_H
#define MAILFAB_COMMAND_PYTHON_H

#include <mailfab/status.h>

/* Replaces this process by a Python that runs the same command. Returns only an error. */
mfab_status_t python_take_over(char *const *argv);

#endif
