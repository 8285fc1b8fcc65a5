/* The CUDA backend's calls for virtual memory, against a stand-in for the driver that keeps the rules of
 * NVIDIA's documentation. Whichever call fails, no handle and no mapping is left. */
#include "local/device/cuda_driver.h"
#include "local/device/cuda_virtual.h"
#include "tests/support/harness.h"

enum { CHUNK_BYTES = 1024, CHUNKS = 3, DESCRIPTOR = 77, FABRIC = 8, ORDINAL = 3 };

static const mfab_foreign_ops_t *const ops = &mfab_cuda_foreign_ops;
static mfab_device_t device = {.info.ordinal = ORDINAL};
static unsigned char lent[CHUNK_BYTES];
static unsigned char range[CHUNKS * CHUNK_BYTES];

typedef struct memory {
  unsigned type;
  bool managed;
  bool takes_ipc;
  bool in_pool;
  int ordinal;
  bool is_virtual;
  unsigned handle_types;
} memory_t;

static struct {
  memory_t memory;
  unsigned long long block_id; /* 0 once it is unmapped */
  int calls_to_failure;
  int handles;
  bool reserved;
  bool mapped[CHUNKS];
  bool reachable[CHUNKS];
} driver;

static bool fails(void) {
  return --driver.calls_to_failure == 0;
}

static size_t chunk_at(CUdeviceptr address) {
  return (address - (uintptr_t)range) / CHUNK_BYTES;
}

static CUresult get_attribute(void *answer, CUpointer_attribute question, CUdeviceptr address) {
  (void)address;
  const memory_t *memory = &driver.memory;
  if (question == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID || question == CU_POINTER_ATTRIBUTE_BUFFER_ID)
    *(unsigned long long *)answer = question == CU_POINTER_ATTRIBUTE_BUFFER_ID ? 5 : driver.block_id;
  else if (question == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
    *(void **)answer = memory->in_pool ? &driver : NULL;
  else if (question == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
    *(unsigned *)answer = memory->type;
  else if (question == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
    *(int *)answer = memory->ordinal;
  else if (question == CU_POINTER_ATTRIBUTE_MAPPED)
    *(bool *)answer = driver.block_id != 0;
  else
    *(bool *)answer = question == CU_POINTER_ATTRIBUTE_IS_MANAGED ? memory->managed : memory->takes_ipc;
  return CUDA_SUCCESS;
}

static CUresult get_attributes(unsigned count, CUpointer_attribute *questions, void **answers,
                               CUdeviceptr address) {
  for (unsigned i = 0; i < count; i++) {
    if (questions[i] == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID) /* the documentation does not list it here */
      return CUDA_ERROR_INVALID_VALUE;
    get_attribute(answers[i], questions[i], address);
  }
  return CUDA_SUCCESS;
}

static CUresult get_range(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
  bool is_lent = address - (uintptr_t)lent < CHUNK_BYTES;
  *base = is_lent ? (uintptr_t)lent : (uintptr_t)(range + chunk_at(address) * CHUNK_BYTES);
  *bytes = CHUNK_BYTES;
  return is_lent || driver.mapped[chunk_at(address)] ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static CUresult give_handle(CUmemGenericAllocationHandle *handle, bool valid) {
  if (fails() || !valid)
    return CUDA_ERROR_INVALID_VALUE;
  *handle = 1;
  driver.handles++;
  return CUDA_SUCCESS;
}

static CUresult retain(CUmemGenericAllocationHandle *handle, void *address) {
  return give_handle(handle, driver.memory.is_virtual && address);
}

static CUresult import(CUmemGenericAllocationHandle *handle, void *name, CUmemAllocationHandleType type) {
  return give_handle(handle, (unsigned)type == FABRIC ? *(char *)name == 'f' : (uintptr_t)name == DESCRIPTOR);
}

static CUresult release(CUmemGenericAllocationHandle handle) {
  return handle == 1 && driver.handles-- > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult get_properties(CUmemAllocationProp *facts, CUmemGenericAllocationHandle handle) {
  facts->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  facts->requestedHandleTypes = (CUmemAllocationHandleType)driver.memory.handle_types;
  return fails() || handle != 1 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static CUresult export(void *name, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                       unsigned long long flags) {
  if (fails() || handle != 1 || flags != 0 || !(type & driver.memory.handle_types))
    return CUDA_ERROR_INVALID_VALUE;
  if ((unsigned)type == FABRIC)
    memset(name, 'f', 64);
  else
    *(int *)name = DESCRIPTOR;
  return CUDA_SUCCESS;
}

static CUresult reserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr wanted,
                        unsigned long long flags) {
  *address = (uintptr_t)range;
  driver.reserved = bytes == sizeof range && (alignment | wanted | flags) == 0;
  return driver.reserved ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult map(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                    unsigned long long flags) {
  if (fails() || bytes != CHUNK_BYTES || (offset | flags) != 0 || handle != 1 || driver.handles == 0)
    return CUDA_ERROR_INVALID_VALUE;
  driver.mapped[chunk_at(address)] = true;
  return CUDA_SUCCESS;
}

static CUresult set_access(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count) {
  if (fails() || bytes != CHUNK_BYTES || count != 1 || !driver.mapped[chunk_at(address)])
    return CUDA_ERROR_INVALID_VALUE;
  driver.reachable[chunk_at(address)] = access->location.id == ORDINAL;
  return CUDA_SUCCESS;
}

static CUresult unmap(CUdeviceptr address, size_t bytes) {
  bool valid = bytes == CHUNK_BYTES && driver.mapped[chunk_at(address)];
  driver.mapped[chunk_at(address)] &= !valid;
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult free_range(CUdeviceptr address, size_t bytes) {
  if (address != (uintptr_t)range || bytes != sizeof range || memchr(driver.mapped, true, CHUNKS))
    return CUDA_ERROR_INVALID_VALUE;
  driver.reserved = false;
  return CUDA_SUCCESS;
}

static CUresult name_error(CUresult result, const char **text) {
  *text = result == CUDA_ERROR_INVALID_VALUE ? "invalid argument" : "not found";
  return CUDA_SUCCESS;
}

static void stand_in(memory_t memory, int calls_to_failure) {
  memset(&driver, 0, sizeof driver);
  driver.memory = memory;
  driver.block_id = 1;
  driver.calls_to_failure = calls_to_failure;
  mfab_cuda_driver = (mfab_cuda_driver_t){.cuGetErrorString = name_error,
                                          .cuMemGetAddressRange_v2 = get_range,
                                          .cuMemAddressFree = free_range,
                                          .cuMemAddressReserve = reserve,
                                          .cuMemExportToShareableHandle = export,
                                          .cuMemGetAllocationPropertiesFromHandle = get_properties,
                                          .cuMemImportFromShareableHandle = import,
                                          .cuMemMap = map,
                                          .cuMemRelease = release,
                                          .cuMemRetainAllocationHandle = retain,
                                          .cuMemSetAccess = set_access,
                                          .cuMemUnmap = unmap,
                                          .cuPointerGetAttribute = get_attribute,
                                          .cuPointerGetAttributes = get_attributes};
}

#define ON_OUR_GPU .type = CU_MEMORYTYPE_DEVICE, .ordinal = ORDINAL

static const struct {
  memory_t memory;
  mfab_allocation_kind_t kind;
} kinds[] = {{{ON_OUR_GPU, .is_virtual = true, .handle_types = 1}, MFAB_ALLOCATION_CHUNK},
             {{ON_OUR_GPU, .is_virtual = true, .handle_types = FABRIC}, MFAB_ALLOCATION_CHUNK},
             {{ON_OUR_GPU, .is_virtual = true, .handle_types = 1 | FABRIC}, MFAB_ALLOCATION_CHUNK},
             {{ON_OUR_GPU, .is_virtual = true}, MFAB_ALLOCATION_PRIVATE},
             {{ON_OUR_GPU, .takes_ipc = true}, MFAB_ALLOCATION_WHOLE},
             {{ON_OUR_GPU, .in_pool = true}, MFAB_ALLOCATION_PRIVATE},
             {{ON_OUR_GPU, .managed = true}, MFAB_ALLOCATION_PRIVATE},
             {{.type = CU_MEMORYTYPE_DEVICE, .takes_ipc = true}, MFAB_ALLOCATION_PRIVATE},
             {{.type = CU_MEMORYTYPE_HOST, .ordinal = ORDINAL}, MFAB_ALLOCATION_PRIVATE}};
enum { KINDS_OF_CHUNK = 3 };

START_TEST(each_kind_of_memory_is_told_apart) {
  mfab_allocation_t allocation;
  stand_in(kinds[_i].memory, 0);
  assert_ok(ops->inspect(&device, lent + 100, &allocation));
  ck_assert_int_eq(allocation.kind, kinds[_i].kind);
  ck_assert(allocation.kind == MFAB_ALLOCATION_PRIVATE ||
            (allocation.memory == lent && allocation.bytes == CHUNK_BYTES));
  ck_assert_int_eq(driver.handles, 0);
}
END_TEST

START_TEST(a_chunks_id_follows_its_physical_memory) {
  stand_in(kinds[0].memory, 0);
  uint64_t first = ops->chunk_id(lent);
  ck_assert(first != 0 && ops->chunk_id(lent) == first);
  driver.block_id++;
  ck_assert(ops->chunk_id(lent) != 0 && ops->chunk_id(lent) != first);
  driver.block_id = 0;
  ck_assert_uint_eq(ops->chunk_id(lent), 0);
}
END_TEST

static size_t share_and_map_all(void *memory) {
  for (size_t chunk = 0; chunk < CHUNKS; chunk++) {
    mfab_chunk_share_t share = {.bytes = CHUNK_BYTES, .descriptor = -1};
    if (ops->share_chunk(lent, &share) < 0 ||
        ops->map_chunk(&device, &share, (unsigned char *)memory + chunk * CHUNK_BYTES) < 0)
      return chunk;
    ck_assert(driver.reachable[chunk] &&
              (share.descriptor == DESCRIPTOR) == (driver.memory.handle_types & 1));
  }
  return CHUNKS;
}

START_TEST(nothing_is_left_whichever_call_fails) {
  size_t mapped = 0;
  for (int failing = 1; mapped < CHUNKS; failing++) {
    void *memory = NULL;
    stand_in(kinds[_i].memory, failing);
    assert_ok(ops->reserve(sizeof range, &memory));
    mapped = share_and_map_all(memory);
    ck_assert_int_eq(mapped == CHUNKS, driver.calls_to_failure > 0);
    assert_ok(ops->unreserve(memory, sizeof range, mapped * CHUNK_BYTES));
    ck_assert(driver.handles == 0 && !driver.reserved);
    ck_assert_int_lt(failing, 100);
  }
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("virtual calls");
  TCase *tests = tcase_create("virtual calls");
  tcase_add_loop_test(tests, each_kind_of_memory_is_told_apart, 0, sizeof kinds / sizeof *kinds);
  tcase_add_test(tests, a_chunks_id_follows_its_physical_memory);
  tcase_add_loop_test(tests, nothing_is_left_whichever_call_fails, 0, KINDS_OF_CHUNK);
  suite_add_tcase(suite, tests);
  return suite;
}
