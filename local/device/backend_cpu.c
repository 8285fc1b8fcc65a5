/* The CPU backend. Work is done within the call, so streams and events are always idle.
 * Shareable memory is a nameless file, which a peer of the same user opens through /proc. */
#include "local/device/backend.h"
#include "local/error.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct file_name {
  int64_t pid;
  int64_t descriptor;
  uint64_t inode;
} file_name_t;

typedef struct mfab_cpu_file {
  struct mfab_cpu_file *next;
  unsigned char *memory;
  size_t bytes;
  file_name_t name;
} file_t;

static mfab_status_t enter(mfab_device_t *device, mfab_scope_t *scope) {
  (void)device;
  (void)scope;
  return MFAB_OK;
}

static mfab_status_t leave(mfab_device_t *device, const mfab_scope_t *scope) {
  (void)device;
  (void)scope;
  return MFAB_OK;
}

static mfab_status_t map_file(int descriptor, size_t bytes, unsigned char **memory) {
  void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (mapped == MAP_FAILED)
    return mfab_fail_system("mmap of shared memory");
  *memory = mapped;
  return MFAB_OK;
}

static mfab_status_t alloc_file(mfab_device_t *device, size_t bytes, void **memory) {
  /* The file takes its pages as they are touched, so an impossible size would only fail much later. */
  if (bytes > device->info.memory_bytes)
    return mfab_fail(MFAB_ERR_MEMORY, "%zu bytes of shared memory is more than this host has", bytes);
  file_t *file = calloc(1, sizeof *file);
  if (!file)
    return mfab_fail_memory("shared memory");
  struct stat facts = {0};
  int descriptor = memfd_create("mailfab", MFD_CLOEXEC);
  mfab_status_t status = descriptor < 0 || fchmod(descriptor, S_IRUSR | S_IWUSR) != 0 ||
                                 ftruncate(descriptor, (off_t)bytes) != 0 || fstat(descriptor, &facts) != 0
                             ? mfab_fail_system("making a shared memory file")
                             : map_file(descriptor, bytes, &file->memory);
  if (status < 0) {
    if (descriptor >= 0)
      (void)close(descriptor);
    free(file);
    return status;
  }
  file->bytes = bytes;
  file->name = (file_name_t){getpid(), descriptor, facts.st_ino};
  pthread_mutex_lock(&device->lock);
  file->next = device->files;
  device->files = file;
  pthread_mutex_unlock(&device->lock);
  *memory = file->memory;
  return MFAB_OK;
}

static mfab_status_t alloc(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes, void **memory) {
  if (kind == MFAB_MEMORY_SHAREABLE)
    return alloc_file(device, bytes, memory);
  if (bytes > device->info.memory_bytes || posix_memalign(memory, 256, bytes) != 0)
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for %zu bytes", bytes);
  memset(*memory, 0, bytes);
  return MFAB_OK;
}

/* The link to the file that holds `memory`, or to the list's end. Call with the lock held. */
static file_t **find_file(mfab_device_t *device, const void *memory) {
  file_t **link = &device->files;
  while (*link && (uintptr_t)memory - (uintptr_t)(*link)->memory >= (*link)->bytes)
    link = &(*link)->next;
  return link;
}

static mfab_status_t free_memory(mfab_device_t *device, mfab_memory_kind_t kind, void *memory) {
  if (kind != MFAB_MEMORY_SHAREABLE) {
    free(memory);
    return MFAB_OK;
  }
  pthread_mutex_lock(&device->lock);
  file_t **link = find_file(device, memory);
  file_t *file = *link;
  if (file)
    *link = file->next;
  pthread_mutex_unlock(&device->lock);
  if (!file)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%p is not shareable memory of this device", memory);
  bool failed = munmap(file->memory, file->bytes) != 0;
  failed |= close((int)file->name.descriptor) != 0;
  free(file);
  return failed ? mfab_fail_system("freeing shared memory") : MFAB_OK;
}

static mfab_status_t copy(void *to, const void *from, size_t bytes, mfab_stream_t stream) {
  (void)stream;
  memcpy(to, from, bytes);
  return MFAB_OK;
}

static mfab_status_t fill(void *to, int byte, size_t bytes, mfab_stream_t stream) {
  (void)stream;
  memset(to, byte, bytes);
  return MFAB_OK;
}

static mfab_status_t locate(mfab_device_t *device, const void *memory, mfab_location_t *location) {
  (void)device;
  (void)memory;
  *location = MFAB_AT_DEVICE;
  return MFAB_OK;
}

static file_t file_holding(mfab_device_t *device, const void *memory) {
  pthread_mutex_lock(&device->lock);
  const file_t *found = *find_file(device, memory);
  file_t file = found ? *found : (file_t){0};
  pthread_mutex_unlock(&device->lock);
  return file;
}

static mfab_status_t share_memory(mfab_device_t *device, const void *memory, size_t bytes,
                                  mfab_share_t *share) {
  file_t file = file_holding(device, memory);
  size_t offset = (uintptr_t)memory - (uintptr_t)file.memory;
  if (!file.memory || bytes > file.bytes - offset)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "the memory was not allocated as MFAB_MEMORY_SHAREABLE");
  *share = (mfab_share_t){.offset = offset, .allocation_bytes = file.bytes};
  memcpy(share->handle, &file.name, sizeof file.name);
  return MFAB_OK;
}

static uint64_t allocation_id(mfab_device_t *device, const void *memory) {
  return file_holding(device, memory).name.inode;
}

static mfab_status_t map(const mfab_share_t *share, void **memory) {
  file_name_t name;
  char path[64];
  struct stat facts;
  memcpy(&name, share->handle, sizeof name);
  (void)snprintf(path, sizeof path, "/proc/%lld/fd/%lld", (long long)name.pid, (long long)name.descriptor);
  /* In another PID namespace the path may name a stranger's file, so look before opening it. */
  if (stat(path, &facts) != 0)
    return mfab_fail_system("finding a peer's shared memory");
  if (facts.st_ino != name.inode || (uint64_t)facts.st_size != share->allocation_bytes)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "%s is not the peer's shared memory", path);
  int descriptor = open(path, O_RDWR | O_CLOEXEC);
  if (descriptor < 0)
    return mfab_fail_system("opening a peer's shared memory");
  unsigned char *base = NULL;
  mfab_status_t status = map_file(descriptor, share->allocation_bytes, &base);
  (void)close(descriptor); /* nothing was written through it */
  if (status >= 0)
    *memory = base + share->offset;
  return status;
}

static mfab_status_t unmap(const mfab_share_t *share, void *memory) {
  if (munmap((unsigned char *)memory - share->offset, share->allocation_bytes) != 0)
    return mfab_fail_system("munmap");
  return MFAB_OK;
}

static mfab_status_t stream_create(mfab_stream_kind_t kind, mfab_stream_t *stream) {
  (void)kind;
  *stream = NULL;
  return MFAB_OK;
}

static mfab_status_t stream_capturing(mfab_stream_t stream, bool *capturing) {
  (void)stream;
  *capturing = false;
  return MFAB_OK;
}

static mfab_status_t stream_id(mfab_stream_t stream, uint64_t *id) {
  (void)stream;
  *id = 0;
  return MFAB_OK;
}

static mfab_status_t event_create(mfab_event_t *event) {
  *event = NULL;
  return MFAB_OK;
}

static mfab_status_t already_done(void *stream_or_event) {
  (void)stream_or_event;
  return MFAB_OK;
}

static mfab_status_t already_ordered(void *first, void *second) {
  (void)first;
  (void)second;
  return MFAB_OK;
}

mfab_status_t mfab_cpu_open(mfab_device_t *device) {
  device->ops = (mfab_backend_ops_t){
      .enter = enter,
      .leave = leave,
      .alloc = alloc,
      .free = free_memory,
      .copy = copy,
      .fill = fill,
      .locate = locate,
      .share = share_memory,
      .allocation_id = allocation_id,
      .map = map,
      .unmap = unmap,
      .stream_create = stream_create,
      .stream_destroy = already_done,
      .stream_query = already_done,
      .stream_capturing = stream_capturing,
      .stream_wait = already_ordered,
      .stream_id = stream_id,
      .event_create = event_create,
      .event_destroy = already_done,
      .event_record = already_ordered,
      .event_query = already_done,
  };
  long cores = sysconf(_SC_NPROCESSORS_ONLN);
  long pages = sysconf(_SC_PHYS_PAGES);
  long page_bytes = sysconf(_SC_PAGESIZE);
  if (cores < 0 || pages < 0 || page_bytes < 0)
    return mfab_fail_system("sysconf");
  device->info.backend = MFAB_BACKEND_CPU;
  device->info.ordinal = -1;
  device->info.multiprocessors = (int)cores;
  device->info.memory_bytes = (uint64_t)pages * (uint64_t)page_bytes;
  (void)snprintf(device->info.name, sizeof device->info.name, "CPU");
  return MFAB_OK;
}
