#include "tests/transport/allocator.h"
#include "tests/transport/driver.cuh"
#include "tests/transport/job.h"

namespace {

int use_jobs_gpu() {
  mfab_device_info_t info = {sizeof info};
  assert_ok(mfab_device_get_info(job.device, &info));
  assert_cuda(cudaSetDevice(info.ordinal));
  return info.ordinal;
}

unsigned char *allocate(size_t bytes) {
  unsigned char *memory = nullptr;
  use_jobs_gpu();
  assert_cuda(cudaMalloc(&memory, bytes));
  return memory;
}

void free_memory(unsigned char *memory) {
  assert_cuda(cudaFree(memory));
}

unsigned char *reserve(size_t chunks) {
  CUdeviceptr range = 0;
  use_jobs_gpu();
  assert_cuda(DRIVER(cuMemAddressReserve)(&range, chunks * CHUNK_BYTES, 0, 0, 0));
  return reinterpret_cast<unsigned char *>(range);
}

void unreserve(unsigned char *range, size_t chunks) {
  assert_cuda(DRIVER(cuMemAddressFree)(reinterpret_cast<CUdeviceptr>(range), chunks * CHUNK_BYTES));
}

/* PyTorch keeps each chunk's handle until the unmap, and so does this. */
void map(unsigned char *chunk, chunk_naming_t naming) {
  CUmemAllocationProp kind = {};
  CUmemGenericAllocationHandle handle = 0;
  auto address = reinterpret_cast<CUdeviceptr>(chunk);
  ck_assert_int_ne(naming, BY_HANDLE);
  kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.location = {CU_MEM_LOCATION_TYPE_DEVICE, use_jobs_gpu()};
  kind.requestedHandleTypes =
      naming == BY_DESCRIPTOR ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
  CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  assert_cuda(DRIVER(cuMemCreate)(&handle, CHUNK_BYTES, &kind, 0));
  assert_cuda(DRIVER(cuMemMap)(address, CHUNK_BYTES, 0, handle, 0));
  assert_cuda(DRIVER(cuMemSetAccess)(address, CHUNK_BYTES, &access, 1));
}

void unmap(unsigned char *chunk) {
  CUmemGenericAllocationHandle handle = 0;
  assert_cuda(DRIVER(cuMemRetainAllocationHandle)(&handle, chunk));
  assert_cuda(DRIVER(cuMemRelease)(handle));
  assert_cuda(DRIVER(cuMemUnmap)(reinterpret_cast<CUdeviceptr>(chunk), CHUNK_BYTES));
  assert_cuda(DRIVER(cuMemRelease)(handle));
}

} // namespace

const allocator_t cuda_allocator = {allocate, free_memory, reserve, unreserve, map, unmap};
