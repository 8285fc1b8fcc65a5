/* Each allocation and each chunk is a nameless file in one arena of addresses. As on a GPU, a peer's mapping
 * keeps freed memory and shows its old bytes, and an allocation cannot be mapped while the lender's earlier
 * one at the same addresses still is. */
#include "tests/transport/simulated_memory.h"
#include "local/error.h"
#include "tests/support/harness.h"
#include "tests/transport/allocator.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PAGES = 4096, MOST_MAPPINGS = 8192, NOWHERE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

/* It begins as the CPU backend's handle does, so that backend maps it. */
typedef struct handle {
  int64_t pid;
  int64_t descriptor;
  uint64_t inode;
  uintptr_t address; /* at the lender; 0 in the CPU backend's own handles */
} handle_t;

typedef struct page {
  bool taken;
  mfab_allocation_t allocation; /* of no bytes where nothing is mapped */
  handle_t handle;
  uint64_t id;
  chunk_naming_t naming;
} page_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mfab_backend_ops_t cpu;
static unsigned char *arena;
static page_t pages[PAGES];
static uint64_t last_id;
static struct mapping {
  void *memory;
  handle_t handle;
  size_t bytes;
} mappings[MOST_MAPPINGS];

static size_t pages_for(size_t bytes) {
  return (bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

static void set_pages(const unsigned char *memory, size_t bytes, page_t page) {
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < pages_for(bytes); i++)
    pages[(size_t)(memory - arena) / CHUNK_BYTES + i] = page;
  pthread_mutex_unlock(&lock);
}

static page_t page_at(const void *memory) {
  size_t index = ((uintptr_t)memory - (uintptr_t)arena) / CHUNK_BYTES;
  pthread_mutex_lock(&lock);
  page_t page = index < PAGES ? pages[index] : (page_t){0};
  pthread_mutex_unlock(&lock);
  return (uintptr_t)memory - (uintptr_t)page.allocation.memory < page.allocation.bytes ? page : (page_t){0};
}

static unsigned char *reserve_range(size_t count) {
  size_t end = 0;
  for (size_t run = 0; run < count && end < PAGES; end++)
    run = pages[end].taken ? 0 : run + 1;
  ck_assert_uint_lt(end, PAGES);
  unsigned char *range = arena + (end - count) * CHUNK_BYTES;
  set_pages(range, count * CHUNK_BYTES, (page_t){.taken = true});
  return range;
}

static void unreserve_range(unsigned char *range, size_t count) {
  set_pages(range, count * CHUNK_BYTES, (page_t){0});
}

static void back(mfab_allocation_t allocation, chunk_naming_t naming) {
  struct stat facts = {0};
  int descriptor = memfd_create("simulated", MFD_CLOEXEC);
  ck_assert(descriptor >= 0 && ftruncate(descriptor, (off_t)allocation.bytes) == 0 &&
            fstat(descriptor, &facts) == 0);
  ck_assert(mmap(allocation.memory, allocation.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 descriptor, 0) != MAP_FAILED);
  handle_t handle = {getpid(), descriptor, facts.st_ino, (uintptr_t)allocation.memory};
  set_pages(allocation.memory, allocation.bytes, (page_t){true, allocation, handle, ++last_id, naming});
}

static void unback(unsigned char *memory) {
  page_t page = page_at(memory);
  ck_assert_ptr_eq(page.allocation.memory, memory);
  set_pages(memory, page.allocation.bytes, (page_t){.taken = true});
  ck_assert(mmap(memory, page.allocation.bytes, PROT_NONE, NOWHERE | MAP_FIXED, -1, 0) != MAP_FAILED);
  ck_assert_int_eq(close((int)page.handle.descriptor), 0);
}

static unsigned char *allocate(size_t bytes) {
  unsigned char *memory = reserve_range(pages_for(bytes));
  back((mfab_allocation_t){MFAB_ALLOCATION_WHOLE, memory, bytes}, BY_HANDLE);
  return memory;
}

static void free_memory(unsigned char *memory) {
  size_t count = pages_for(page_at(memory).allocation.bytes);
  unback(memory);
  unreserve_range(memory, count);
}

static void back_chunk(unsigned char *chunk, chunk_naming_t naming) {
  mfab_allocation_kind_t kind = naming == BY_NOTHING ? MFAB_ALLOCATION_PRIVATE : MFAB_ALLOCATION_CHUNK;
  back((mfab_allocation_t){kind, chunk, CHUNK_BYTES}, naming);
}

const allocator_t simulated_allocator = {allocate,        free_memory, reserve_range,
                                         unreserve_range, back_chunk,  unback};

/* The backend's entries. */

static mfab_status_t inspect(mfab_device_t *device, const void *memory, mfab_allocation_t *allocation) {
  mfab_share_t own;
  *allocation = page_at(memory).allocation;
  if (allocation->bytes == 0 && cpu.share(device, memory, 1, &own) >= 0)
    *allocation = (mfab_allocation_t){MFAB_ALLOCATION_WHOLE, (unsigned char *)memory - own.offset,
                                      own.allocation_bytes};
  return MFAB_OK;
}

static uint64_t allocation_id(mfab_device_t *device, const void *memory) {
  page_t page = page_at(memory);
  return page.id != 0 ? page.id : cpu.allocation_id(device, memory);
}

static uint64_t chunk_id(const void *memory) {
  return page_at(memory).id;
}

static mfab_status_t share_memory(mfab_device_t *device, const void *memory, size_t bytes,
                                  mfab_share_t *share) {
  page_t page = page_at(memory);
  size_t offset = (uintptr_t)memory - (uintptr_t)page.allocation.memory;
  if (page.allocation.kind != MFAB_ALLOCATION_WHOLE || bytes > page.allocation.bytes - offset)
    return cpu.share(device, memory, bytes, share);
  *share = (mfab_share_t){.offset = offset, .allocation_bytes = page.allocation.bytes};
  memcpy(share->handle, &page.handle, sizeof page.handle);
  return MFAB_OK;
}

static bool clashes(const struct mapping *old, const struct mapping *fresh) {
  return old->memory && old->handle.pid == fresh->handle.pid && old->handle.inode != fresh->handle.inode &&
         old->handle.address < fresh->handle.address + fresh->bytes &&
         fresh->handle.address < old->handle.address + old->bytes;
}

static mfab_status_t map(const mfab_share_t *share, void **memory) {
  struct mapping wanted = {.bytes = share->allocation_bytes};
  struct mapping *place = NULL;
  bool refused = false;
  memcpy(&wanted.handle, share->handle, sizeof wanted.handle);
  if (wanted.handle.address == 0)
    return cpu.map(share, memory);
  pthread_mutex_lock(&lock);
  for (struct mapping *mapping = mappings; mapping < mappings + MOST_MAPPINGS; mapping++) {
    refused |= clashes(mapping, &wanted);
    place = mapping->memory ? place : mapping;
  }
  mfab_status_t status = refused || !place ? mfab_fail(MFAB_ERR_CUDA, "resource already mapped")
                                           : cpu.map(share, &wanted.memory);
  if (place)
    *place = wanted;
  pthread_mutex_unlock(&lock);
  *memory = wanted.memory;
  return status;
}

static mfab_status_t unmap(const mfab_share_t *share, void *memory) {
  pthread_mutex_lock(&lock);
  for (struct mapping *mapping = mappings; mapping < mappings + MOST_MAPPINGS; mapping++)
    mapping->memory = mapping->memory == memory ? NULL : mapping->memory;
  pthread_mutex_unlock(&lock);
  return cpu.unmap(share, memory);
}

static mfab_status_t share_chunk(const void *memory, mfab_chunk_share_t *share) {
  page_t page = page_at(memory);
  if (page.allocation.kind != MFAB_ALLOCATION_CHUNK)
    return mfab_fail(MFAB_ERR_CUDA, "there is no such chunk");
  if (page.naming == BY_HANDLE) {
    memcpy(share->handle, &page.handle, sizeof page.handle);
    return MFAB_OK;
  }
  share->descriptor = fcntl((int)page.handle.descriptor, F_DUPFD_CLOEXEC, 0);
  return share->descriptor < 0 ? mfab_fail_system("dup") : MFAB_OK;
}

static mfab_status_t reserve(size_t bytes, void **memory) {
  *memory = mmap(NULL, bytes, PROT_NONE, NOWHERE, -1, 0);
  return *memory == MAP_FAILED ? mfab_fail_system("mmap") : MFAB_OK;
}

static mfab_status_t map_chunk(mfab_device_t *device, const mfab_chunk_share_t *share, void *memory) {
  handle_t handle;
  char path[64];
  (void)device;
  memcpy(&handle, share->handle, sizeof handle);
  (void)snprintf(path, sizeof path, "/proc/%lld/fd/%lld", (long long)handle.pid,
                 (long long)handle.descriptor);
  int descriptor = share->descriptor >= 0 ? share->descriptor : open(path, O_RDWR | O_CLOEXEC);
  void *mapped = mmap(memory, share->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor, 0);
  mfab_status_t status = mapped == MAP_FAILED ? mfab_fail_system("mmap") : MFAB_OK;
  if (share->descriptor < 0 && descriptor >= 0)
    (void)close(descriptor);
  return status;
}

static mfab_status_t unreserve(void *memory, size_t bytes, size_t mapped_bytes) {
  (void)mapped_bytes;
  return munmap(memory, bytes) != 0 ? mfab_fail_system("munmap") : MFAB_OK;
}

void simulated_memory_attach(mfab_device_t *device) {
  static const mfab_foreign_ops_t foreign = {inspect, chunk_id, share_chunk, reserve, map_chunk, unreserve};
  if (!arena)
    arena = mmap(NULL, (size_t)PAGES * CHUNK_BYTES, PROT_NONE, NOWHERE, -1, 0);
  ck_assert(arena != MAP_FAILED);
  cpu = device->ops;
  device->ops.share = share_memory;
  device->ops.allocation_id = allocation_id;
  device->ops.map = map;
  device->ops.unmap = unmap;
  device->ops.foreign = &foreign;
}
