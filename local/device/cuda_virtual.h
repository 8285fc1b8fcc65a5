/* The CUDA backend's entries for memory that the program allocated itself. */
#ifndef MFAB_LOCAL_CUDA_VIRTUAL_H
#define MFAB_LOCAL_CUDA_VIRTUAL_H

#include "local/device/backend.h"

extern const mfab_foreign_ops_t mfab_cuda_foreign_ops;

#endif
