/* A device: one GPU, or the CPU backend, with its memory, streams and events. */
#ifndef MAILFAB_DEVICE_H
#define MAILFAB_DEVICE_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

typedef struct mfab_device mfab_device_t;
typedef struct mfab_hold mfab_hold_t;

/* A cudaStream_t and a cudaEvent_t. The CPU backend does each job within the call, and ignores them. */
typedef void *mfab_stream_t;
typedef void *mfab_event_t;

typedef enum mfab_backend { MFAB_BACKEND_AUTO, MFAB_BACKEND_CUDA, MFAB_BACKEND_CPU } mfab_backend_t;

typedef enum mfab_memory_kind {
  MFAB_MEMORY_DEVICE,    /* GPU memory */
  MFAB_MEMORY_PINNED,    /* host memory that kernels can reach */
  MFAB_MEMORY_SHAREABLE, /* device memory that a fabric can lend to a peer, on either backend */
} mfab_memory_kind_t;

/* Focus streams have the GPU's highest priority, and peripheral streams its lowest. */
typedef enum mfab_stream_kind { MFAB_STREAM_PERIPHERAL, MFAB_STREAM_FOCUS } mfab_stream_kind_t;

/* Zero means "choose", so a particular GPU is named through this. */
#define MFAB_GPU(ordinal) ((ordinal) + 1)

typedef struct mfab_device_options {
  size_t size;
  mfab_backend_t backend; /* default: MAILFAB_BACKEND, else CUDA where there is a GPU */
  int gpu;                /* MFAB_GPU(ordinal); default: the thread's current GPU */
  double timeout_s;       /* the deadline of every wait; default: MAILFAB_TIMEOUT */
} mfab_device_options_t;

typedef struct mfab_device_info {
  size_t size;
  mfab_backend_t backend;
  int ordinal; /* -1 on the CPU backend */
  int multiprocessors;
  int compute_capability; /* 90 for sm_90 */
  uint64_t memory_bytes;
  uint64_t shared_memory_bytes; /* the most that one block of a kernel can opt in to; 0 on the CPU */
  double timeout_s;
  uint8_t uuid[16];
  char pci_bus_id[16];
  char name[64];
  char fallback[160]; /* why MFAB_BACKEND_AUTO chose the CPU, or empty */
} mfab_device_info_t;

/* A device may be used from any thread, and no call changes the caller's current GPU.
 * Close it after everything that was made on it. */
MFAB_API mfab_status_t mfab_device_open(const mfab_device_options_t *options, mfab_device_t **device);
MFAB_API mfab_status_t mfab_device_close(mfab_device_t *device);
MFAB_API mfab_status_t mfab_device_get_info(const mfab_device_t *device, mfab_device_info_t *info);

/* Calls `job` with the device's GPU current, for the caller's own launches, and returns its status. Unlike a
 * pair of cudaSetDevice calls, this makes no context on GPU 0 in a thread that had none. */
MFAB_API mfab_status_t mfab_device_call(mfab_device_t *device, mfab_status_t (*job)(void *context),
                                        void *context);

/* Zeroed memory, aligned to 256 bytes. These two are set-up calls, and may synchronise the GPU. */
MFAB_API mfab_status_t mfab_memory_alloc(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes,
                                         void **memory);
MFAB_API mfab_status_t mfab_memory_free(mfab_device_t *device, mfab_memory_kind_t kind, void *memory);

/* For a view that may outlive its lease, pool, fabric or device: keeps the allocation or the peer's mapping
 * around `address` in place until the hold is let go. It keeps the addresses, and not what they hold.
 * `*hold` is NULL for memory that is not the library's, and letting go of NULL does nothing. */
MFAB_API mfab_status_t mfab_memory_hold(mfab_device_t *device, const void *address, mfab_hold_t **hold);
MFAB_API mfab_status_t mfab_memory_let_go(mfab_hold_t *hold);

/* Copies between any two kinds of memory, or fills GPU memory, in stream order. */
MFAB_API mfab_status_t mfab_memory_copy(mfab_device_t *device, void *to, const void *from, size_t bytes,
                                        mfab_stream_t stream);
MFAB_API mfab_status_t mfab_memory_fill(mfab_device_t *device, void *to, int byte, size_t bytes,
                                        mfab_stream_t stream);

MFAB_API mfab_status_t mfab_stream_create(mfab_device_t *device, mfab_stream_kind_t kind,
                                          mfab_stream_t *stream);
MFAB_API mfab_status_t mfab_stream_destroy(mfab_device_t *device, mfab_stream_t stream);
/* Blocks until the stream's work is done, or the deadline passes. */
MFAB_API mfab_status_t mfab_stream_finish(mfab_device_t *device, mfab_stream_t stream);
/* Later work on `stream` waits for the event. The host does not. */
MFAB_API mfab_status_t mfab_stream_wait_event(mfab_device_t *device, mfab_stream_t stream,
                                              mfab_event_t event);

MFAB_API mfab_status_t mfab_event_create(mfab_device_t *device, mfab_event_t *event);
MFAB_API mfab_status_t mfab_event_destroy(mfab_device_t *device, mfab_event_t event);
MFAB_API mfab_status_t mfab_event_record(mfab_device_t *device, mfab_event_t event, mfab_stream_t stream);
/* MFAB_OK once the work before the event is done, and MFAB_QUEUED until then. */
MFAB_API mfab_status_t mfab_event_query(mfab_device_t *device, mfab_event_t event);
/* Blocks until then, or until the deadline passes. */
MFAB_API mfab_status_t mfab_event_finish(mfab_device_t *device, mfab_event_t event);

MFAB_END_DECLS
#endif
