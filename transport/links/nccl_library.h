/* NCCL, opened when first needed. A process that has loaded it already, as PyTorch does, keeps that copy. */
#ifndef MFAB_TRANSPORT_NCCL_LIBRARY_H
#define MFAB_TRANSPORT_NCCL_LIBRARY_H

#include <mailfab/status.h>

#include <nccl.h>

#define MFAB_NCCL_CALLS(X)                                                                                   \
  X(ncclGetUniqueId)                                                                                         \
  X(ncclCommInitRankConfig)                                                                                  \
  X(ncclCommGetAsyncError)                                                                                   \
  X(ncclCommAbort)                                                                                           \
  X(ncclCommCount)                                                                                           \
  X(ncclGroupStart)                                                                                          \
  X(ncclGroupEnd)                                                                                            \
  X(ncclSend)                                                                                                \
  X(ncclRecv)                                                                                                \
  X(ncclGetErrorString)                                                                                      \
  X(ncclGetLastError)

#define MFAB_NCCL_MEMBER(name) __typeof__(name) *(name);
typedef struct mfab_nccl_library {
  MFAB_NCCL_CALLS(MFAB_NCCL_MEMBER)
} mfab_nccl_library_t;

extern mfab_nccl_library_t mfab_nccl;

/* ncclInProgress gives MFAB_QUEUED. */
mfab_status_t mfab_nccl_check(ncclResult_t result, const char *call);
#define MFAB_NCCL(call, ...) mfab_nccl_check(mfab_nccl.call(__VA_ARGS__), #call)

#endif
