/* CUDA IPC exports only what cudaMalloc made. Virtual memory, which PyTorch's expandable segments are, is
 * exported chunk by chunk, and only if cuMemCreate was asked for a shareable type of handle. */
#include "local/device/cuda_virtual.h"
#include "local/device/cuda_driver.h"
#include "local/error.h"

/* CU_MEM_HANDLE_TYPE_FABRIC, which headers before CUDA 12.3 lack. Its handle has 64 bytes. */
#define FABRIC_HANDLE ((CUmemAllocationHandleType)8)
#define DESCRIPTOR_HANDLE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

/* The buffer's id is the mapping's, and the block's the physical memory's. The result differs if either does.
 */
static uint64_t chunk_id(const void *memory) {
  unsigned mapped = 0;
  unsigned long long buffer = 0;
  unsigned long long block = 0;
  CUpointer_attribute questions[] = {CU_POINTER_ATTRIBUTE_MAPPED, CU_POINTER_ATTRIBUTE_BUFFER_ID};
  void *answers[] = {&mapped, &buffer};
  if (mfab_cuda_driver.cuPointerGetAttributes(2, questions, answers, (uintptr_t)memory) != CUDA_SUCCESS ||
      !mapped)
    return 0;
  CUresult result =
      mfab_cuda_driver.cuPointerGetAttribute(&block, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, (uintptr_t)memory);
  return result == CUDA_SUCCESS ? buffer * 0x9e3779b97f4a7c15U + block : 0;
}

/* A descriptor needs no IMEX channel, so it comes first. */
static mfab_status_t choose_handle_type(CUmemGenericAllocationHandle chunk, CUmemAllocationHandleType *type) {
  CUmemAllocationProp facts = {0};
  mfab_status_t status = MFAB_DRIVER(cuMemGetAllocationPropertiesFromHandle, &facts, chunk);
  unsigned types = facts.location.type == CU_MEM_LOCATION_TYPE_DEVICE ? facts.requestedHandleTypes : 0;
  *type = types & DESCRIPTOR_HANDLE ? DESCRIPTOR_HANDLE : (CUmemAllocationHandleType)(types & FABRIC_HANDLE);
  return status;
}

/* Only virtual memory has a handle to retain. */
static mfab_status_t find_kind(const void *memory, mfab_allocation_kind_t *kind) {
  CUmemGenericAllocationHandle chunk = 0;
  CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_NONE;
  *kind = MFAB_ALLOCATION_WHOLE;
  if (mfab_cuda_driver.cuMemRetainAllocationHandle(&chunk, (void *)memory) != CUDA_SUCCESS)
    return MFAB_OK;
  mfab_status_t status = choose_handle_type(chunk, &type);
  *kind = type == CU_MEM_HANDLE_TYPE_NONE ? MFAB_ALLOCATION_PRIVATE : MFAB_ALLOCATION_CHUNK;
  return mfab_first_error(status, MFAB_DRIVER(cuMemRelease, chunk));
}

/* In virtual memory, cuMemGetAddressRange gives the one chunk around the address. */
static mfab_status_t inspect(mfab_device_t *device, const void *memory, mfab_allocation_t *allocation) {
  unsigned type = 0;
  unsigned managed = 0;
  unsigned takes_ipc = 0;
  int ordinal = -1;
  CUmemoryPool pool = NULL;
  CUpointer_attribute questions[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                     CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                     CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  void *answers[] = {&type, &managed, &takes_ipc, &ordinal, (void *)&pool};
  *allocation = (mfab_allocation_t){.kind = MFAB_ALLOCATION_PRIVATE};
  mfab_status_t status = MFAB_DRIVER(cuPointerGetAttributes, 5, questions, answers, (uintptr_t)memory);
  if (status < 0 || type != CU_MEMORYTYPE_DEVICE || managed || pool || ordinal != device->info.ordinal)
    return status;
  CUdeviceptr base = 0;
  size_t bytes = 0;
  mfab_allocation_kind_t kind = MFAB_ALLOCATION_WHOLE;
  status = MFAB_DRIVER(cuMemGetAddressRange_v2, &base, &bytes, (uintptr_t)memory);
  if (status >= 0 && !takes_ipc)
    status = find_kind(memory, &kind);
  if (status >= 0)
    *allocation = (mfab_allocation_t){kind, (unsigned char *)memory - ((uintptr_t)memory - base), bytes};
  return status;
}

static mfab_status_t share_chunk(const void *memory, mfab_chunk_share_t *share) {
  CUmemGenericAllocationHandle chunk = 0;
  CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_NONE;
  mfab_status_t status = MFAB_DRIVER(cuMemRetainAllocationHandle, &chunk, (void *)memory);
  if (status < 0)
    return status;
  status = choose_handle_type(chunk, &type);
  void *handle = type == DESCRIPTOR_HANDLE ? (void *)&share->descriptor : (void *)share->handle;
  if (status >= 0)
    status = MFAB_DRIVER(cuMemExportToShareableHandle, handle, chunk, type, 0);
  return mfab_first_error(status, MFAB_DRIVER(cuMemRelease, chunk));
}

/* NOLINTBEGIN(performance-no-int-to-ptr): the driver has addresses as integers, and descriptors as pointers
 */
static mfab_status_t reserve(size_t bytes, void **memory) {
  CUdeviceptr address = 0;
  mfab_status_t status = MFAB_DRIVER(cuMemAddressReserve, &address, bytes, 0, 0, 0);
  *memory = (void *)(uintptr_t)address;
  return status;
}

static mfab_status_t import_chunk(const mfab_chunk_share_t *share, CUmemGenericAllocationHandle *chunk) {
  if (share->descriptor < 0)
    return MFAB_DRIVER(cuMemImportFromShareableHandle, chunk, (void *)share->handle, FABRIC_HANDLE);
  return MFAB_DRIVER(cuMemImportFromShareableHandle, chunk, (void *)(uintptr_t)share->descriptor,
                     DESCRIPTOR_HANDLE);
}
/* NOLINTEND(performance-no-int-to-ptr) */

/* The mapping keeps the chunk, so its handle goes at once. */
static mfab_status_t map_chunk(mfab_device_t *device, const mfab_chunk_share_t *share, void *memory) {
  CUmemGenericAllocationHandle chunk = 0;
  CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->info.ordinal},
                            .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  mfab_status_t status = import_chunk(share, &chunk);
  if (status < 0)
    return status;
  mfab_status_t mapped = MFAB_DRIVER(cuMemMap, (uintptr_t)memory, share->bytes, 0, chunk, 0);
  status = mfab_first_error(mapped, MFAB_DRIVER(cuMemRelease, chunk));
  if (status >= 0)
    status = MFAB_DRIVER(cuMemSetAccess, (uintptr_t)memory, share->bytes, &access, 1);
  if (status < 0 && mapped >= 0)
    status = mfab_first_error(status, MFAB_DRIVER(cuMemUnmap, (uintptr_t)memory, share->bytes));
  return status;
}

/* cuMemUnmap takes exactly what one cuMemMap mapped. */
static mfab_status_t unreserve(void *memory, size_t bytes, size_t mapped_bytes) {
  CUdeviceptr start = (uintptr_t)memory;
  size_t chunk_bytes = 0;
  mfab_status_t status = MFAB_OK;
  for (CUdeviceptr at = start; status >= 0 && at < start + mapped_bytes; at += chunk_bytes) {
    CUdeviceptr base = 0;
    status = MFAB_DRIVER(cuMemGetAddressRange_v2, &base, &chunk_bytes, at);
    if (status >= 0)
      status = MFAB_DRIVER(cuMemUnmap, base, chunk_bytes);
  }
  return status < 0 ? status : MFAB_DRIVER(cuMemAddressFree, start, bytes);
}

const mfab_foreign_ops_t mfab_cuda_foreign_ops = {inspect, chunk_id,  share_chunk,
                                                  reserve, map_chunk, unreserve};
