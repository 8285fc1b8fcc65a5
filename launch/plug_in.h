/* Loads the shared library of an analyser or a detector. */
#ifndef MAILFAB_LAUNCH_PLUG_IN_H
#define MAILFAB_LAUNCH_PLUG_IN_H

#include <mailfab/status.h>

/* Gives the library's `symbol`, or NULL if it has none. MFAB_EMPTY if there is no such file. An error's text
 * is the loader's. The library stays loaded, since it may have registered exit handlers. */
mfab_status_t plug_in_find(const char *name, const char *symbol, const void **found);

#endif
