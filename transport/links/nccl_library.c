#include "transport/links/nccl_library.h"
#include "local/settings.h"
#include "transport/links/mesh.h"

#include <dlfcn.h>
#include <stdlib.h>

mfab_nccl_library_t mfab_nccl;

mfab_status_t mfab_nccl_load(void) {
  const char *name = mfab_setting_text(MFAB_SETTING_NCCL_LIBRARY);
  void *library = dlopen(name, RTLD_NOW);
  if (!library && !getenv("MAILFAB_NCCL_LIBRARY"))
    library = dlopen(MAILFAB_NCCL_AT_BUILD, RTLD_NOW);
  if (!library)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "%s cannot be loaded; install NCCL, or set MAILFAB_NCCL_LIBRARY",
                     name);
  mfab_nccl_library_t found;
  bool complete = true;
#define FIND(call)                                                                                           \
  found.call = dlsym(library, #call);                                                                        \
  complete &= found.call != NULL;
  MFAB_NCCL_CALLS(FIND)
  if (!complete)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "%s lacks calls that mailfab needs; it takes NCCL 2.14 or later",
                     name);
  mfab_nccl = found;
  return MFAB_OK;
}

mfab_status_t mfab_nccl_check(ncclResult_t result, const char *call) {
  if (result == ncclSuccess || result == ncclInProgress)
    return result == ncclSuccess ? MFAB_OK : MFAB_QUEUED;
  return mfab_fail(MFAB_ERR_NCCL, "%s failed: %s. %s", call, mfab_nccl.ncclGetErrorString(result),
                   mfab_nccl.ncclGetLastError(NULL));
}
