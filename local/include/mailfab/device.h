/* A device: one GPU, or the CPU backend, with its memory, streams and events. */
#ifndef MAILFAB_DEVICE_H
#define MAILFAB_DEVICE_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

/* One GPU, or the CPU backend. Any thread may use it, and no call changes the caller's current GPU. */
typedef struct mfab_device mfab_device_t;
/* What mfab_memory_hold gives. */
typedef struct mfab_hold mfab_hold_t;

/* A cudaStream_t. The CPU backend does each job within the call, and ignores streams. */
typedef void *mfab_stream_t;
/* A cudaEvent_t, which the CPU backend ignores too. */
typedef void *mfab_event_t;

/* What does a device's work. */
typedef enum mfab_backend { MFAB_BACKEND_AUTO, MFAB_BACKEND_CUDA, MFAB_BACKEND_CPU } mfab_backend_t;

/* Where memory lies. On the CPU backend it is all the host's. */
typedef enum mfab_memory_kind {
  MFAB_MEMORY_DEVICE,    /* GPU memory */
  MFAB_MEMORY_PINNED,    /* host memory that kernels can reach */
  MFAB_MEMORY_SHAREABLE, /* device memory that a fabric can lend to a peer, on either backend */
} mfab_memory_kind_t;

/* Focus streams have the GPU's highest priority, and peripheral streams its lowest. */
typedef enum mfab_stream_kind { MFAB_STREAM_PERIPHERAL, MFAB_STREAM_FOCUS } mfab_stream_kind_t;

/* Zero means "choose", so a particular GPU is named through this. */
#define MFAB_GPU(ordinal) ((ordinal) + 1)

/* For mfab_device_open. Zero is each field's default. */
typedef struct mfab_device_options {
  size_t size;
  mfab_backend_t backend; /* default: MAILFAB_BACKEND, else CUDA where there is a GPU */
  int gpu;                /* MFAB_GPU(ordinal); default: the thread's current GPU */
  double timeout_s;       /* the deadline of every wait; default: MAILFAB_TIMEOUT */
} mfab_device_options_t;

/* What a device is. */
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

/* Opens a device, for mailboxes without a fabric. A backend that is named and cannot be had is
 * MFAB_ERR_UNAVAILABLE. */
MFAB_API mfab_status_t mfab_device_open(const mfab_device_options_t *options, mfab_device_t **device);
/* Call it after everything that was made on the device is destroyed. */
MFAB_API mfab_status_t mfab_device_close(mfab_device_t *device);
/* The facts that were found at the open. It does not touch the GPU. */
MFAB_API mfab_status_t mfab_device_get_info(const mfab_device_t *device, mfab_device_info_t *info);

/* Calls `job` with the device's GPU current, for the caller's own launches, and returns its status. Unlike a
 * pair of cudaSetDevice calls, this makes no context on GPU 0 in a thread that had none. */
MFAB_API mfab_status_t mfab_device_call(mfab_device_t *device, mfab_status_t (*job)(void *context),
                                        void *context);

/* Zeroed memory, aligned to 256 bytes. A set-up call, which may synchronise the GPU. */
MFAB_API mfab_status_t mfab_memory_alloc(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes,
                                         void **memory);
/* Frees an allocation, or leaves that to its last hold. It may synchronise the GPU. NULL does nothing, and
 * memory of another device or kind is MFAB_ERR_ARGUMENT. */
MFAB_API mfab_status_t mfab_memory_free(mfab_device_t *device, mfab_memory_kind_t kind, void *memory);

/* For a view that may outlive its lease, pool, fabric or device: keeps the allocation or the peer's mapping
 * around `address` in place until the hold is let go. It keeps the addresses, and not what they hold. `*hold`
 * is NULL for memory that is not the library's.
 *
 * CUDA promises nothing of a mapping whose owner has freed the memory, so let go before that where you
 * can. */
MFAB_API mfab_status_t mfab_memory_hold(mfab_device_t *device, const void *address, mfab_hold_t **hold);
/* Ends a hold, also after its device has closed. The last one frees or unmaps memory that its owner has given
 * up, which may synchronise the GPU. NULL does nothing. */
MFAB_API mfab_status_t mfab_memory_let_go(mfab_hold_t *hold);

/* Copies between any two kinds of memory, in stream order. */
MFAB_API mfab_status_t mfab_memory_copy(mfab_device_t *device, void *to, const void *from, size_t bytes,
                                        mfab_stream_t stream);
/* Sets each of `bytes` of device memory to `byte`, in stream order. */
MFAB_API mfab_status_t mfab_memory_fill(mfab_device_t *device, void *to, int byte, size_t bytes,
                                        mfab_stream_t stream);

/* Makes a stream that does not synchronise with the default one. The caller destroys it. */
MFAB_API mfab_status_t mfab_stream_create(mfab_device_t *device, mfab_stream_kind_t kind,
                                          mfab_stream_t *stream);
/* Does not wait: work that is queued still runs. NULL does nothing. */
MFAB_API mfab_status_t mfab_stream_destroy(mfab_device_t *device, mfab_stream_t stream);
/* Blocks until the stream's work is done, or the deadline passes. */
MFAB_API mfab_status_t mfab_stream_finish(mfab_device_t *device, mfab_stream_t stream);
/* Later work on `stream` waits for the event. The host does not. */
MFAB_API mfab_status_t mfab_stream_wait_event(mfab_device_t *device, mfab_stream_t stream,
                                              mfab_event_t event);

/* Makes an event that keeps no time. The caller destroys it. */
MFAB_API mfab_status_t mfab_event_create(mfab_device_t *device, mfab_event_t *event);
/* Does not wait for the event. NULL does nothing. */
MFAB_API mfab_status_t mfab_event_destroy(mfab_device_t *device, mfab_event_t event);
/* Has the event stand for the work now on `stream`, in place of what it stood for. */
MFAB_API mfab_status_t mfab_event_record(mfab_device_t *device, mfab_event_t event, mfab_stream_t stream);
/* MFAB_OK once the work before the event is done, and MFAB_QUEUED until then. */
MFAB_API mfab_status_t mfab_event_query(mfab_device_t *device, mfab_event_t event);
/* Blocks until the work before the event is done, or the deadline passes. */
MFAB_API mfab_status_t mfab_event_finish(mfab_device_t *device, mfab_event_t event);

MFAB_END_DECLS
#endif
