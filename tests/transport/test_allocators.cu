/* Memory that legacy CUDA IPC cannot export, and stream order across a link. */
#include "tests/transport/driver.cuh"
#include "tests/transport/job.h"

namespace {

constexpr size_t BYTES = 4096;
int ordinal;

void open_fabric() {
  mfab_device_info_t info = {sizeof info};
  job_open({});
  assert_ok(mfab_device_get_info(job.device, &info));
  assert_cuda(cudaSetDevice(ordinal = info.ordinal));
}

cudaStream_t stream() {
  return static_cast<cudaStream_t>(job.stream);
}

/* job_pass_on checks the bytes, and that they were counted, whichever path they took. */
void expect_delivery(void *memory) {
  job_pass_on(memory, BYTES);
  assert_ok(mfab_fabric_register(job.fabric, memory, BYTES));
  job_pass_on(memory, BYTES);
  assert_ok(mfab_fabric_unregister(job.fabric, memory));
  job_barrier();
}

__global__ void copy_late(uint8_t *to, const uint8_t *from) {
  for (int naps = 0; naps < 100; naps++)
    __nanosleep(500'000);
  for (size_t i = threadIdx.x; i < BYTES; i += blockDim.x)
    to[i] = from[i];
}

} // namespace

START_TEST(memory_from_a_stream_ordered_pool_arrives) {
  void *memory = nullptr;
  assert_cuda(cudaMallocAsync(&memory, BYTES, stream()));
  expect_delivery(memory);
  assert_cuda(cudaFreeAsync(memory, stream()));
}
END_TEST

START_TEST(managed_memory_arrives) {
  void *memory = nullptr;
  assert_cuda(cudaMallocManaged(&memory, BYTES));
  expect_delivery(memory);
  assert_cuda(cudaFree(memory));
}
END_TEST

START_TEST(virtual_memory_arrives) {
  CUmemAllocationProp kind = {};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  size_t bytes = 0;
  kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  assert_cuda(DRIVER(cuMemGetAllocationGranularity)(&bytes, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  assert_cuda(DRIVER(cuMemCreate)(&handle, bytes, &kind, 0));
  assert_cuda(DRIVER(cuMemAddressReserve)(&address, bytes, 0, 0, 0));
  assert_cuda(DRIVER(cuMemMap)(address, bytes, 0, handle, 0));
  assert_cuda(DRIVER(cuMemSetAccess)(address, bytes, &access, 1));
  expect_delivery(reinterpret_cast<void *>(address));
  assert_cuda(DRIVER(cuMemUnmap)(address, bytes));
  assert_cuda(DRIVER(cuMemAddressFree)(address, bytes));
  assert_cuda(DRIVER(cuMemRelease)(handle));
}
END_TEST

START_TEST(pageable_memory_is_refused) {
  static uint8_t memory[BYTES];
  mfab_item_t item = job_bytes_item(memory, BYTES, 0);
  uint32_t sent = 0;
  assert_error(mfab_fabric_register(job.fabric, memory, BYTES), MFAB_ERR_ARGUMENT, "pageable");
  assert_error(mfab_fabric_try_send_tensors(job.fabric, job.next, &item, 1, nullptr, &sent, job.stream),
               MFAB_ERR_ARGUMENT, "pageable");
}
END_TEST

/* Rank 0's kernel writes the tensor long after the send. It is lent the first time, and copied the second. */
START_TEST(a_tensor_arrives_only_once_its_stream_has_written_it) {
  auto *memory = static_cast<uint8_t *>(job_alloc(MFAB_MEMORY_SHAREABLE, 2 * BYTES));
  mfab_item_t item = job_bytes_item(memory, BYTES, 9);
  if (_i == 0)
    assert_ok(mfab_fabric_register(job.fabric, memory, BYTES));
  if (job.rank == 0) {
    job_fill(memory + BYTES, BYTES, item.tag);
    copy_late<<<1, 32, 0, stream()>>>(memory, memory + BYTES);
    assert_cuda(cudaGetLastError());
    job_send(1, &item, 1, nullptr);
  } else {
    mfab_lease_t lease = job_pop();
    job_expect_bytes(&lease.item, BYTES, item.tag);
    job_release(&lease);
  }
  job_flush();
  if (_i == 0)
    assert_ok(mfab_fabric_unregister(job.fabric, memory));
  job_barrier();
  job_free(MFAB_MEMORY_SHAREABLE, memory);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("allocators");
  TCase *tests = tcase_create("allocators");
  tcase_add_unchecked_fixture(tests, open_fabric, job_close);
  tcase_add_test(tests, memory_from_a_stream_ordered_pool_arrives);
  tcase_add_test(tests, managed_memory_arrives);
  tcase_add_test(tests, virtual_memory_arrives);
  tcase_add_test(tests, pageable_memory_is_refused);
  tcase_add_loop_test(tests, a_tensor_arrives_only_once_its_stream_has_written_it, 0, 2);
  suite_add_tcase(suite, tests);
  return suite;
}
