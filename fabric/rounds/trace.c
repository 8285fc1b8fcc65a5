#include "fabric/rounds/trace.h"

#if MAILFAB_HAS_CUDA && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static nvtxDomainHandle_t domain;

static void create_domain(void) {
  domain = nvtxDomainCreateA("mailfab");
}

/* Rounds overlap, and a step spans calls, so these are ranges with ids rather than nested ones. */
void mfab_trace_step(uint64_t *range, const char *step, uint64_t round) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (pthread_once(&once, create_domain) != 0)
    return;
  if (*range)
    nvtxDomainRangeEnd(domain, *range);
  nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                 .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                 .payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64,
                                 .payload.ullValue = round,
                                 .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                 .message.ascii = step};
  *range = step ? nvtxDomainRangeStartEx(domain, &event) : 0;
}

#else

void mfab_trace_step(uint64_t *range, const char *step, uint64_t round) {
  (void)step;
  (void)round;
  *range = 0;
}

#endif
