/* The table that a backend fills, and the device that holds it. Tests inject faults by replacing entries. */
#ifndef MFAB_LOCAL_BACKEND_H
#define MFAB_LOCAL_BACKEND_H

#include <mailfab/device.h>

#include <pthread.h>

MFAB_BEGIN_DECLS

typedef enum mfab_location {
  MFAB_AT_DEVICE,    /* this device's memory; on the CPU backend, any memory */
  MFAB_AT_PINNED,    /* host or managed memory that kernels can reach */
  MFAB_AT_PAGEABLE,  /* host memory that they cannot */
  MFAB_AT_PEER_GPU,  /* another GPU's memory that kernels can reach, such as a tensor that a p2p peer lent */
  MFAB_AT_OTHER_GPU, /* another GPU's memory that they cannot */
} mfab_location_t;

/* Names an allocation to another process on this host. */
typedef struct mfab_share {
  unsigned char handle[64];
  uint64_t offset; /* of the shared bytes within the allocation */
  uint64_t allocation_bytes;
} mfab_share_t;

typedef enum mfab_allocation_kind {
  MFAB_ALLOCATION_PRIVATE, /* no other process can map it */
  MFAB_ALLOCATION_WHOLE,   /* `share` may name it */
  MFAB_ALLOCATION_CHUNK,   /* one of the physical allocations behind a range of virtual memory */
} mfab_allocation_kind_t;

typedef struct mfab_allocation {
  mfab_allocation_kind_t kind;
  unsigned char *memory;
  size_t bytes;
} mfab_allocation_t;

/* Names a chunk to another process on this host. */
typedef struct mfab_chunk_share {
  unsigned char handle[64];
  uint64_t bytes;
  int32_t descriptor; /* unless negative, it stands in for the handle */
  uint32_t padding;
} mfab_chunk_share_t;

/* For memory that the program allocated itself. */
typedef struct mfab_foreign_ops {
  /* Finds the allocation around an address. */
  mfab_status_t (*inspect)(mfab_device_t *device, const void *memory, mfab_allocation_t *allocation);
  /* A number that differs for a new chunk at the same address; 0 where there is none. */
  uint64_t (*chunk_id)(const void *memory);
  /* Sets the handle, or else a descriptor that the caller closes, also after an error. */
  mfab_status_t (*share_chunk)(const void *memory, mfab_chunk_share_t *share);
  /* A peer's chunks are mapped side by side, from the start of a reserved range. */
  mfab_status_t (*reserve)(size_t bytes, void **memory);
  mfab_status_t (*map_chunk)(mfab_device_t *device, const mfab_chunk_share_t *share, void *memory);
  mfab_status_t (*unreserve)(void *memory, size_t bytes, size_t mapped_bytes);
} mfab_foreign_ops_t;

/* What mfab_device_enter changed in the calling thread. */
typedef struct mfab_scope {
  bool brief;
  void *previous_context;
  int previous_capture_mode;
} mfab_scope_t;

/* Every entry but `enter` runs between `enter` and `leave`. Queries return MFAB_OK or MFAB_QUEUED. */
typedef struct mfab_backend_ops {
  mfab_status_t (*enter)(mfab_device_t *device, mfab_scope_t *scope);
  mfab_status_t (*leave)(mfab_device_t *device, const mfab_scope_t *scope);

  mfab_status_t (*alloc)(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes, void **memory);
  mfab_status_t (*free)(mfab_device_t *device, mfab_memory_kind_t kind, void *memory);
  mfab_status_t (*copy)(void *to, const void *from, size_t bytes, mfab_stream_t stream);
  mfab_status_t (*fill)(void *to, int byte, size_t bytes, mfab_stream_t stream);
  mfab_status_t (*locate)(mfab_device_t *device, const void *memory, mfab_location_t *location);

  mfab_status_t (*share)(mfab_device_t *device, const void *memory, size_t bytes, mfab_share_t *share);
  /* A number that differs for a new allocation at the same address; 0 where there is none. */
  uint64_t (*allocation_id)(mfab_device_t *device, const void *memory);
  mfab_status_t (*map)(const mfab_share_t *share, void **memory);
  mfab_status_t (*unmap)(const mfab_share_t *share, void *memory);
  const mfab_foreign_ops_t *foreign; /* null on the CPU backend */
  bool frees_wait;                   /* a free or an unmapping may wait for every kernel that runs */

  mfab_status_t (*stream_create)(mfab_stream_kind_t kind, mfab_stream_t *stream);
  mfab_status_t (*stream_destroy)(mfab_stream_t stream);
  mfab_status_t (*stream_query)(mfab_stream_t stream);
  mfab_status_t (*stream_capturing)(mfab_stream_t stream, bool *capturing);
  mfab_status_t (*stream_wait)(mfab_stream_t stream, mfab_event_t event);
  /* Unlike its handle, a stream's id is never used again. 0 where streams have no order to go by. */
  mfab_status_t (*stream_id)(mfab_stream_t stream, uint64_t *id);

  mfab_status_t (*event_create)(mfab_event_t *event);
  mfab_status_t (*event_destroy)(mfab_event_t event);
  mfab_status_t (*event_record)(mfab_event_t event, mfab_stream_t stream);
  mfab_status_t (*event_query)(mfab_event_t event);
} mfab_backend_ops_t;

struct mfab_device {
  mfab_backend_ops_t ops;
  mfab_device_info_t info;
  void *context;
  mfab_stream_t setup_stream;     /* for work that set-up calls wait for */
  struct mfab_borrowed *borrowed; /* on the device of a fabric that has peers */
  pthread_mutex_t lock;           /* guards the rest */
  uint64_t users;                 /* its opener, and each hold */
  mfab_hold_t **extents;          /* by address */
  size_t extent_count;
  size_t extent_capacity;
  struct mfab_pool *pools;
  struct mfab_cpu_file *files;
};

static inline bool mfab_device_is_gpu(const mfab_device_t *device) {
  return device->info.backend == MFAB_BACKEND_CUDA;
}

/* Makes the device current, and keeps our calls from breaking another thread's graph capture.
 * Launch kernels and call `ops` between the two. `leave` passes `status` on, unless it fails itself. */
mfab_status_t mfab_device_enter(mfab_device_t *device, mfab_scope_t *scope);
mfab_status_t mfab_device_leave(mfab_device_t *device, const mfab_scope_t *scope, mfab_status_t status);

/* A cheaper enter, for code that only launches, copies pinned memory, and uses streams and events. */
mfab_status_t mfab_device_enter_briefly(mfab_device_t *device, mfab_scope_t *scope);

/* An error that names `what` when `stream` is being captured. Call within a scope. */
mfab_status_t mfab_refuse_capture(mfab_device_t *device, mfab_stream_t stream, const char *what);

/* mfab_stream_finish for a caller that is within a scope. */
mfab_status_t mfab_stream_drain(mfab_device_t *device, mfab_stream_t stream);

/* Gives MFAB_AT_DEVICE for any GPU memory that this device can reach, wherever it lies. Refuses the rest of
 * other GPUs' memory, naming it as `what`. Call within a scope. */
mfab_status_t mfab_locate(mfab_device_t *device, const void *memory, const char *what,
                          mfab_location_t *location);

mfab_status_t mfab_cpu_open(mfab_device_t *device);
mfab_status_t mfab_cuda_open(mfab_device_t *device, int gpu);

MFAB_END_DECLS
#endif
