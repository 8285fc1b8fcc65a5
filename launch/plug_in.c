#include "launch/plug_in.h"

#include <dlfcn.h>
#include <stdlib.h>

mfab_status_t plug_in_find(const char *name, const char *symbol, const void **found) {
  char *path = realpath(name, NULL); /* a bare name is a file here, and no library to search for */
  if (!path)
    return MFAB_EMPTY;
  void *library = dlopen(path, RTLD_NOW);
  free(path);
  if (!library)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s", dlerror());
  *found = dlsym(library, symbol);
  return MFAB_OK;
}
