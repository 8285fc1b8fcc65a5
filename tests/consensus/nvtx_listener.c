/* Stands in for a profiler: NVTX loads it by NVTX_INJECTION64_PATH, and it prints each range that ends. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <stdio.h>

enum { MOST_RANGES = 1024 };

static const char *domain_name;
static nvtxEventAttributes_t begun[MOST_RANGES];
static nvtxRangeId_t ranges;

static nvtxDomainHandle_t create_domain(const char *name) {
  domain_name = name;
  return (nvtxDomainHandle_t)&domain_name;
}

static nvtxRangeId_t start_range(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event) {
  (void)domain;
  begun[++ranges % MOST_RANGES] = *event;
  return ranges;
}

static void end_range(nvtxDomainHandle_t domain, nvtxRangeId_t range) {
  const nvtxEventAttributes_t *event = &begun[range % MOST_RANGES];
  (void)printf("range %s %llu %s\n", *(const char **)domain, (unsigned long long)event->payload.ullValue,
               event->message.ascii);
}

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table = NULL;
  unsigned size = 0;
  if (!callbacks || !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size))
    return 0;
  *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
  *table[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start_range;
  *table[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end_range;
  return 1;
}
