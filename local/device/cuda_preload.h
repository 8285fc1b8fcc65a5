/* Kernels whose calls have no set-up, and which each GPU therefore loads when it is opened. A load at the
 * first launch can wait for the GPU, and so deadlock with a user's polling kernel. */
#ifndef MFAB_LOCAL_CUDA_PRELOAD_H
#define MFAB_LOCAL_CUDA_PRELOAD_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

typedef struct mfab_preload {
  const void *kernel;
  const struct mfab_preload *next;
} mfab_preload_t;

/* Only before main, or while the library is loaded. The entry is kept. */
void mfab_preload_add(mfab_preload_t *entry);

/* Loads them into the current context. */
mfab_status_t mfab_preload_all(void);

/* Stands beside the kernel, so that a layer above the device can name its own. */
#define MFAB_PRELOAD(name)                                                                                   \
  __attribute__((constructor)) static void preload_##name() {                                                \
    static mfab_preload_t entry = {reinterpret_cast<const void *>(name), nullptr};                           \
    mfab_preload_add(&entry);                                                                                \
  }

MFAB_END_DECLS
#endif
