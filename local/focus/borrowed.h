/* Memory that a device has on loan from other ranks, and the forwards that read it.
 *
 * A program may pass a leased tensor, or any view of it, on to a send, a push or a handover, and release the
 * lease at once. Its sender must not have the memory back until that forward is done with it. A view does not
 * say which lease it is of, so a forward holds back the return of every tensor that it overlaps.
 * Any thread may call. */
#ifndef MFAB_LOCAL_BORROWED_H
#define MFAB_LOCAL_BORROWED_H

#include <mailfab/device.h>
#include <mailfab/tensor.h>

#include <sys/queue.h>

typedef struct mfab_borrowed mfab_borrowed_t;

typedef struct mfab_span {
  uintptr_t low;
  uintptr_t high; /* one past the last byte */
} mfab_span_t;

/* A return that is held back. It is the first member of the caller's own record, which comes from malloc. */
typedef struct mfab_held_return {
  STAILQ_ENTRY(mfab_held_return) link;
  mfab_span_t span;
} mfab_held_return_t;

typedef STAILQ_HEAD(mfab_held_returns, mfab_held_return) mfab_held_returns_t;

/* Lies within the record of whatever forwards, and must not move while it is active. */
typedef struct mfab_forward {
  mfab_borrowed_t *borrowed; /* NULL unless it is active */
  LIST_ENTRY(mfab_forward) link;
  mfab_span_t span;
  mfab_held_returns_t returns;
} mfab_forward_t;

/* Sets and clears `device->borrowed`. The close frees the returns that are still held. */
mfab_status_t mfab_borrowed_open(mfab_device_t *device);
void mfab_borrowed_close(mfab_device_t *device);

mfab_status_t mfab_borrowed_add(mfab_borrowed_t *borrowed, const void *memory, size_t bytes);
void mfab_borrowed_remove(mfab_borrowed_t *borrowed, const void *memory);

/* The forward becomes active only if the tensor, which has been checked, lies in borrowed memory. */
void mfab_forward_begin(mfab_device_t *device, const mfab_tensor_t *tensor, mfab_forward_t *forward);
void mfab_forward_end(mfab_forward_t *forward);

/* The span of a tensor that has ended; but an empty one, at little cost, if there is no forward at all. */
mfab_span_t mfab_borrowed_span_to_check(mfab_borrowed_t *borrowed, const mfab_tensor_t *tensor);
/* Takes a return, and gives it back through the next call once no forward overlaps it. */
void mfab_borrowed_hold(mfab_borrowed_t *borrowed, mfab_held_return_t *held);
/* The oldest return that is free to go, or NULL. */
mfab_held_return_t *mfab_borrowed_take_free(mfab_borrowed_t *borrowed);

#endif
