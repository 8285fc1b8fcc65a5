#include "tests/transport/meter.h"
#include "fabric/fabric_state.h"

#include <mailfab/detail/atomics.h>

enum { MOST_ALLOCATIONS = 4096 };

static mfab_backend_ops_t real;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation {
  void *memory;
  size_t bytes;
} allocations[MOST_ALLOCATIONS];
static meter_t now;
static meter_t at_open;
static bool denies_memory;
static bool denies_mappings;
static bool stalls_frees;
static pthread_cond_t resumed = PTHREAD_COND_INITIALIZER;

static struct allocation *allocation_at(const void *memory) {
  struct allocation *found = allocations;
  while (found->memory != memory && found + 1 < allocations + MOST_ALLOCATIONS)
    found++;
  return found;
}

static mfab_status_t alloc(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes, void **memory) {
  if (__atomic_load_n(&denies_memory, __ATOMIC_RELAXED))
    return mfab_fail(MFAB_ERR_MEMORY, "injected");
  mfab_status_t status = real.alloc(device, kind, bytes, memory);
  if (status < 0)
    return status;
  pthread_mutex_lock(&lock);
  *allocation_at(NULL) = (struct allocation){*memory, bytes};
  now.bytes += bytes;
  now.peak_bytes = mfab_max(now.peak_bytes, now.bytes);
  pthread_mutex_unlock(&lock);
  return MFAB_OK;
}

static void stall(void) {
  pthread_mutex_lock(&lock);
  now.stalled++;
  while (stalls_frees)
    pthread_cond_wait(&resumed, &lock);
  now.stalled--;
  pthread_mutex_unlock(&lock);
}

static mfab_status_t free_memory(mfab_device_t *device, mfab_memory_kind_t kind, void *memory) {
  stall();
  pthread_mutex_lock(&lock);
  struct allocation *allocation = allocation_at(memory);
  now.bytes -= allocation->bytes;
  *allocation = (struct allocation){0};
  pthread_mutex_unlock(&lock);
  return real.free(device, kind, memory);
}

static mfab_status_t count_mapping(mfab_status_t status, int change) {
  pthread_mutex_lock(&lock);
  now.mappings += status >= 0 ? change : 0;
  now.maps += status >= 0 && change > 0;
  pthread_mutex_unlock(&lock);
  return status;
}

static mfab_status_t permit_mapping(void) {
  bool denied = __atomic_load_n(&denies_mappings, __ATOMIC_RELAXED);
  return denied ? mfab_fail(MFAB_ERR_UNAVAILABLE, "injected") : MFAB_OK;
}

static mfab_status_t map(const mfab_share_t *share, void **memory) {
  mfab_status_t status = permit_mapping();
  return status < 0 ? status : count_mapping(real.map(share, memory), 1);
}

static mfab_status_t unmap(const mfab_share_t *share, void *memory) {
  stall();
  return count_mapping(real.unmap(share, memory), -1);
}

static mfab_status_t reserve(size_t bytes, void **memory) {
  return count_mapping(real.foreign->reserve(bytes, memory), 1);
}

static mfab_status_t map_chunk(mfab_device_t *device, const mfab_chunk_share_t *share, void *memory) {
  mfab_status_t status = permit_mapping();
  return status < 0 ? status : real.foreign->map_chunk(device, share, memory);
}

static mfab_status_t unreserve(void *memory, size_t bytes, size_t mapped_bytes) {
  stall();
  return count_mapping(real.foreign->unreserve(memory, bytes, mapped_bytes), -1);
}

static void watch(mfab_device_t *device) {
  static mfab_foreign_ops_t foreign;
  real = device->ops;
  device->ops.alloc = alloc;
  device->ops.free = free_memory;
  device->ops.map = map;
  device->ops.unmap = unmap;
  if (!real.foreign)
    return;
  foreign = *real.foreign;
  foreign.reserve = reserve;
  foreign.map_chunk = map_chunk;
  foreign.unreserve = unreserve;
  device->ops.foreign = &foreign;
}

void meter_open_job(mfab_fabric_options_t options) {
  mfab_fabric_t *fabric = NULL;
  options = job_options(options);
  now = (meter_t){0};
  denies_memory = denies_mappings = false;
  assert_ok(mfab_fabric_open_on(NULL, &options, watch, &fabric));
  job_adopt(fabric);
  pthread_mutex_lock(&lock);
  now.peak_bytes = now.bytes;
  at_open = now;
  pthread_mutex_unlock(&lock);
  job_barrier();
}

void meter_close_job(void) {
  job_close();
  ck_assert_uint_eq(now.bytes, 0);
  ck_assert_int_eq(now.mappings, 0);
}

meter_t meter_read(void) {
  pthread_mutex_lock(&lock);
  meter_t since = {now.bytes - at_open.bytes, now.peak_bytes - at_open.bytes, now.mappings - at_open.mappings,
                   now.maps - at_open.maps, now.stalled};
  pthread_mutex_unlock(&lock);
  return since;
}

void meter_stall_frees(bool stalls) {
  mfab_fabric_lock(job.fabric);
  job.fabric->device->ops.frees_wait = true;
  mfab_fabric_unlock(job.fabric, MFAB_OK);
  pthread_mutex_lock(&lock);
  stalls_frees = stalls;
  pthread_cond_broadcast(&resumed);
  pthread_mutex_unlock(&lock);
}

void meter_deny_memory(bool denies) {
  __atomic_store_n(&denies_memory, denies, __ATOMIC_RELAXED);
}

void meter_deny_mappings(bool denies) {
  __atomic_store_n(&denies_mappings, denies, __ATOMIC_RELAXED);
}
