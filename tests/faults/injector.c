#include "tests/faults/injector.h"

#include "local/device/backend.h"
#include "tests/support/harness.h"
#include "transport/group/background.h"
#include "transport/group/group_state.h"

#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <mpi.h>
#include <stdlib.h>

__typeof__(malloc) __wrap_malloc;
__typeof__(calloc) __wrap_calloc;
__typeof__(realloc) __wrap_realloc;
__typeof__(posix_memalign) __wrap_posix_memalign;
__typeof__(free) __wrap_free;
__typeof__(mfab_cpu_open) __wrap_mfab_cpu_open;
__typeof__(mfab_cuda_open) __wrap_mfab_cuda_open;
__typeof__(mfab_group_open) __wrap_mfab_group_open;
__typeof__(mfab_group_meet_neighbours) __wrap_mfab_group_meet_neighbours;
__typeof__(pthread_create) __wrap_pthread_create;
__typeof__(MPI_Isend) __wrap_MPI_Isend;
__typeof__(MPI_Imrecv) __wrap_MPI_Imrecv;
__typeof__(MPI_Irecv) __wrap_MPI_Irecv;
__typeof__(MPI_Comm_idup) __wrap_MPI_Comm_idup;
__typeof__(MPI_Test) __wrap_MPI_Test;

enum { MOST_CALLS = 1 << 14, RUN_END_CALLS = 2 };

const char *const resource_names[RESOURCES] = {"host blocks", "host bytes",    "device blocks",
                                               "mappings",    "streams",       "events",
                                               "descriptors", "MPI transfers", "MPI parcels"};

static holdings_t held;
static mfab_backend_ops_t real;
static bool creates_event[MOST_CALLS];
static struct plan {
  bool armed;
  bool awaits_group;
  fault_t fault;
  int spared;
  int calls;
  const char *failed;
} plan;

static void tally(resource_t resource, int64_t change) {
  __atomic_add_fetch(&held.of[resource], change, __ATOMIC_RELAXED);
}

holdings_t injector_holdings(void) {
  holdings_t now;
  for (resource_t resource = 0; resource < RESOURCES; resource++)
    now.of[resource] = __atomic_load_n(&held.of[resource], __ATOMIC_RELAXED);
  DIR *descriptors = opendir("/proc/self/fd");
  ck_assert_ptr_nonnull(descriptors);
  while (readdir(descriptors))
    now.of[DESCRIPTORS]++;
  ck_assert_int_eq(closedir(descriptors), 0);
  return now;
}

void injector_arm(fault_t fault, int spared) {
  if (spared == INJECTOR_SPARE_ALL)
    memset(creates_event, 0, sizeof creates_event);
  plan = (struct plan){.armed = true, .fault = fault, .spared = spared};
}

void injector_arm_in_group(fault_t fault, int spared) {
  injector_arm(fault, spared);
  plan.armed = false;
  plan.awaits_group = true;
}

const char *injector_disarm(void) {
  const char *failed = plan.failed;
  plan = (struct plan){0};
  return failed;
}

/* The progress thread is spared, since its calls come at no fixed place among the others. */
static bool strikes(fault_t fault, const char *call) {
  if (mfab_in_background() || !plan.armed || plan.fault != fault)
    return false;
  if (plan.spared == INJECTOR_SPARE_ALL && plan.calls < MOST_CALLS)
    creates_event[plan.calls] = strcmp(call, "event_create") == 0;
  if (plan.calls++ < plan.spared)
    return false;
  plan = (struct plan){.failed = call};
  return true;
}

bool injector_is_repeat(int call) {
  for (int near = call - RUN_END_CALLS; near <= call + RUN_END_CALLS; near++)
    if (near < 0 || near >= MOST_CALLS || !creates_event[near])
      return false;
  return true;
}

mfab_status_t __wrap_mfab_group_open(const void *comm, const mfab_group_options_t *options, double timeout_s,
                                     mfab_group_t **group) {
  mfab_status_t status = mfab_group_open(comm, options, timeout_s, group);
  plan.armed |= plan.awaits_group;
  return status;
}

/* Host memory. */

static void *count_block(void *block, int change) {
  tally(HOST_BLOCKS, block ? change : 0);
  tally(HOST_BYTES, block ? change * (int64_t)malloc_usable_size(block) : 0);
  return block;
}

void *__wrap_malloc(size_t bytes) {
  return strikes(FAULT_ALLOCATION, "malloc") ? NULL : count_block(malloc(bytes), 1);
}

void *__wrap_calloc(size_t count, size_t bytes) {
  return strikes(FAULT_ALLOCATION, "calloc") ? NULL : count_block(calloc(count, bytes), 1);
}

void *__wrap_realloc(void *block, size_t bytes) {
  return strikes(FAULT_ALLOCATION, "realloc") ? NULL : count_block(realloc(count_block(block, -1), bytes), 1);
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes) {
  int cause = strikes(FAULT_ALLOCATION, "posix_memalign") ? ENOMEM : posix_memalign(block, alignment, bytes);
  if (cause == 0)
    count_block(*block, 1);
  return cause;
}

void __wrap_free(void *block) {
  free(count_block(block, -1));
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *context) {
  return strikes(FAULT_ALLOCATION, "pthread_create") ? ENOMEM
                                                     : pthread_create(thread, attributes, run, context);
}

/* MPI. */

int __wrap_MPI_Isend(const void *from, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
                     MPI_Request *request) {
  tally(MPI_TRANSFERS, 1);
  tally(MPI_PARCELS, tag == MFAB_LOAD_PARCEL);
  return MPI_Isend(from, count, type, peer, tag, comm, request);
}

int __wrap_MPI_Imrecv(void *to, int count, MPI_Datatype type, MPI_Message *match, MPI_Request *request) {
  tally(MPI_TRANSFERS, 1);
  return MPI_Imrecv(to, count, type, match, request);
}

int __wrap_MPI_Irecv(void *to, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
                     MPI_Request *request) {
  tally(MPI_TRANSFERS, 1);
  return MPI_Irecv(to, count, type, peer, tag, comm, request);
}

int __wrap_MPI_Comm_idup(MPI_Comm comm, MPI_Comm *copy, MPI_Request *request) {
  tally(MPI_TRANSFERS, 1);
  return MPI_Comm_idup(comm, copy, request);
}

int __wrap_MPI_Test(MPI_Request *request, int *done, MPI_Status *facts) {
  int result = MPI_Test(request, done, facts);
  tally(MPI_TRANSFERS, -(result == MPI_SUCCESS && *done));
  return result;
}

/* The backend's table. A call that makes something fails before it does, and one that frees, afterwards. */

static mfab_status_t verdict(const char *call) {
  return strikes(FAULT_BACKEND, call) ? mfab_fail(MFAB_ERR_CUDA, "injected fault in %s", call) : MFAB_OK;
}

#define UNLESS_STRUCK(call) (verdict(__func__) < 0 ? MFAB_ERR_CUDA : (call))

static mfab_status_t made(resource_t resource, mfab_status_t status) {
  tally(resource, status >= 0);
  return status;
}

static mfab_status_t freed(resource_t resource, mfab_status_t status, const char *call) {
  tally(resource, -(status >= 0));
  return status < 0 ? status : verdict(call);
}

/* The CPU backend's handles are null, so nobody would destroy them. It ignores whatever it is given. */
static mfab_status_t made_handle(resource_t resource, mfab_status_t status, void **handle) {
  if (status >= 0 && !*handle)
    *handle = &held;
  return made(resource, status);
}

static mfab_status_t alloc(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes, void **memory) {
  return made(DEVICE_BLOCKS, UNLESS_STRUCK(real.alloc(device, kind, bytes, memory)));
}

static mfab_status_t free_memory(mfab_device_t *device, mfab_memory_kind_t kind, void *memory) {
  return freed(DEVICE_BLOCKS, real.free(device, kind, memory), __func__);
}

static mfab_status_t copy(void *to, const void *from, size_t bytes, mfab_stream_t stream) {
  return UNLESS_STRUCK(real.copy(to, from, bytes, stream));
}

static mfab_status_t fill(void *to, int byte, size_t bytes, mfab_stream_t stream) {
  return UNLESS_STRUCK(real.fill(to, byte, bytes, stream));
}

static mfab_status_t locate(mfab_device_t *device, const void *memory, mfab_location_t *location) {
  return UNLESS_STRUCK(real.locate(device, memory, location));
}

static mfab_status_t share(mfab_device_t *device, const void *memory, size_t bytes, mfab_share_t *name) {
  return UNLESS_STRUCK(real.share(device, memory, bytes, name));
}

static mfab_status_t map(const mfab_share_t *name, void **memory) {
  return made(MAPPINGS, UNLESS_STRUCK(real.map(name, memory)));
}

static mfab_status_t unmap(const mfab_share_t *name, void *memory) {
  return freed(MAPPINGS, real.unmap(name, memory), __func__);
}

static mfab_status_t stream_create(mfab_stream_kind_t kind, mfab_stream_t *stream) {
  return made_handle(STREAMS, UNLESS_STRUCK(real.stream_create(kind, stream)), stream);
}

static mfab_status_t stream_destroy(mfab_stream_t stream) {
  return freed(STREAMS, real.stream_destroy(stream), __func__);
}

/* A wait polls any number of times, so only its last query counts. */
static mfab_status_t stream_query(mfab_stream_t stream) {
  mfab_status_t status = real.stream_query(stream);
  return status == MFAB_OK ? verdict(__func__) : status;
}

static mfab_status_t stream_capturing(mfab_stream_t stream, bool *capturing) {
  return UNLESS_STRUCK(real.stream_capturing(stream, capturing));
}

static mfab_status_t stream_wait(mfab_stream_t stream, mfab_event_t event) {
  return UNLESS_STRUCK(real.stream_wait(stream, event));
}

static mfab_status_t event_create(mfab_event_t *event) {
  return made_handle(EVENTS, UNLESS_STRUCK(real.event_create(event)), event);
}

static mfab_status_t event_destroy(mfab_event_t event) {
  return freed(EVENTS, real.event_destroy(event), __func__);
}

static mfab_status_t event_record(mfab_event_t event, mfab_stream_t stream) {
  return UNLESS_STRUCK(real.event_record(event, stream));
}

static mfab_status_t event_query(mfab_event_t event) {
  mfab_status_t status = real.event_query(event);
  return status == MFAB_OK ? verdict(__func__) : status;
}

/* `enter` and `leave` are spared: a driver that cannot switch contexts cannot free anything either. */
static mfab_status_t watch(mfab_device_t *device, mfab_status_t opened) {
  if (opened < 0)
    return opened;
  real = device->ops;
  device->ops.alloc = alloc;
  device->ops.free = free_memory;
  device->ops.copy = copy;
  device->ops.fill = fill;
  device->ops.locate = locate;
  device->ops.share = share;
  device->ops.map = map;
  device->ops.unmap = unmap;
  device->ops.stream_create = stream_create;
  device->ops.stream_destroy = stream_destroy;
  device->ops.stream_query = stream_query;
  device->ops.stream_capturing = stream_capturing;
  device->ops.stream_wait = stream_wait;
  device->ops.event_create = event_create;
  device->ops.event_destroy = event_destroy;
  device->ops.event_record = event_record;
  device->ops.event_query = event_query;
  return opened;
}

/* The device of the group's rings, which is a CPU device on either backend. */

static mfab_backend_ops_t real_host;
static bool meeting;

static mfab_status_t alloc_rings(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes,
                                 void **memory) {
  return made(DEVICE_BLOCKS, UNLESS_STRUCK(real_host.alloc(device, kind, bytes, memory)));
}

static mfab_status_t free_rings(mfab_device_t *device, mfab_memory_kind_t kind, void *memory) {
  return freed(DEVICE_BLOCKS, real_host.free(device, kind, memory), __func__);
}

static mfab_status_t share_rings(mfab_device_t *device, const void *memory, size_t bytes,
                                 mfab_share_t *name) {
  return UNLESS_STRUCK(real_host.share(device, memory, bytes, name));
}

static mfab_status_t map_rings(const mfab_share_t *name, void **memory) {
  return made(MAPPINGS, UNLESS_STRUCK(real_host.map(name, memory)));
}

static mfab_status_t unmap_rings(const mfab_share_t *name, void *memory) {
  return freed(MAPPINGS, real_host.unmap(name, memory), __func__);
}

static mfab_status_t watch_rings(mfab_device_t *device, mfab_status_t opened) {
  if (opened < 0)
    return opened;
  real_host = device->ops;
  device->ops.alloc = alloc_rings;
  device->ops.free = free_rings;
  device->ops.share = share_rings;
  device->ops.map = map_rings;
  device->ops.unmap = unmap_rings;
  return opened;
}

mfab_status_t __wrap_mfab_group_meet_neighbours(mfab_group_t *group, const bool *near) {
  meeting = true;
  mfab_status_t status = mfab_group_meet_neighbours(group, near);
  meeting = false;
  return status;
}

mfab_status_t __wrap_mfab_cpu_open(mfab_device_t *device) {
  return (meeting ? watch_rings : watch)(device, mfab_cpu_open(device));
}

mfab_status_t __wrap_mfab_cuda_open(mfab_device_t *device, int gpu) {
  return watch(device, mfab_cuda_open(device, gpu));
}
