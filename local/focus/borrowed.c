#include "local/focus/borrowed.h"
#include "local/device/backend.h"
#include "local/device/tensor_layout.h"
#include "local/error.h"

#include <stdlib.h>
#include <string.h>

struct mfab_borrowed {
  pthread_mutex_t lock;
  mfab_span_t *spans; /* by `low` */
  size_t span_count;
  size_t span_capacity;
  LIST_HEAD(, mfab_forward) forwards; /* newest first */
  mfab_held_returns_t unexamined;     /* since they came, or since their forward ended */
  size_t forward_count;               /* these two are also read without the lock */
  bool any_unexamined;
};

mfab_status_t mfab_borrowed_open(mfab_device_t *device) {
  mfab_borrowed_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the list of borrowed memory");
  made->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  STAILQ_INIT(&made->unexamined);
  device->borrowed = made;
  return MFAB_OK;
}

void mfab_borrowed_close(mfab_device_t *device) {
  mfab_borrowed_t *borrowed = device->borrowed;
  if (!borrowed)
    return;
  while (!LIST_EMPTY(&borrowed->forwards))
    mfab_forward_end(LIST_FIRST(&borrowed->forwards));
  for (mfab_held_return_t *held; (held = mfab_borrowed_take_free(borrowed));)
    free(held);
  free(borrowed->spans);
  free(borrowed);
  device->borrowed = NULL;
}

/* The number of spans that start at or below `address`. */
static size_t spans_up_to(const mfab_borrowed_t *borrowed, uintptr_t address) {
  size_t low = 0;
  for (size_t high = borrowed->span_count; low < high;) {
    size_t middle = (low + high) / 2;
    if (borrowed->spans[middle].low <= address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static mfab_status_t insert_span(mfab_borrowed_t *borrowed, mfab_span_t span) {
  if (borrowed->span_count == borrowed->span_capacity) {
    size_t capacity = 2 * borrowed->span_capacity + 8;
    mfab_span_t *spans = realloc(borrowed->spans, capacity * sizeof *spans);
    if (!spans)
      return mfab_fail_memory("the list of borrowed memory");
    borrowed->spans = spans;
    borrowed->span_capacity = capacity;
  }
  size_t index = spans_up_to(borrowed, span.low);
  memmove(borrowed->spans + index + 1, borrowed->spans + index, (borrowed->span_count - index) * sizeof span);
  borrowed->spans[index] = span;
  borrowed->span_count++;
  return MFAB_OK;
}

mfab_status_t mfab_borrowed_add(mfab_borrowed_t *borrowed, const void *memory, size_t bytes) {
  pthread_mutex_lock(&borrowed->lock);
  mfab_status_t status = insert_span(borrowed, (mfab_span_t){(uintptr_t)memory, (uintptr_t)memory + bytes});
  pthread_mutex_unlock(&borrowed->lock);
  return status;
}

void mfab_borrowed_remove(mfab_borrowed_t *borrowed, const void *memory) {
  pthread_mutex_lock(&borrowed->lock);
  size_t next = spans_up_to(borrowed, (uintptr_t)memory);
  if (next > 0 && borrowed->spans[next - 1].low == (uintptr_t)memory) {
    memmove(borrowed->spans + next - 1, borrowed->spans + next,
            (borrowed->span_count - next) * sizeof *borrowed->spans);
    borrowed->span_count--;
  }
  pthread_mutex_unlock(&borrowed->lock);
}

static mfab_span_t span_of(const mfab_tensor_t *tensor) {
  mfab_extent_t extent = {0};
  return mfab_tensor_measure(tensor, &extent) < 0 ? (mfab_span_t){0} : (mfab_span_t){extent.low, extent.high};
}

void mfab_forward_begin(mfab_device_t *device, const mfab_tensor_t *tensor, mfab_forward_t *forward) {
  mfab_borrowed_t *borrowed = device->borrowed;
  uintptr_t address = (uintptr_t)tensor->data;
  forward->borrowed = NULL;
  if (!borrowed)
    return;
  pthread_mutex_lock(&borrowed->lock);
  size_t next = spans_up_to(borrowed, address);
  if (next > 0 && address < borrowed->spans[next - 1].high) {
    forward->borrowed = borrowed;
    forward->span = span_of(tensor);
    STAILQ_INIT(&forward->returns);
    LIST_INSERT_HEAD(&borrowed->forwards, forward, link);
    __atomic_add_fetch(&borrowed->forward_count, 1, __ATOMIC_RELAXED);
  }
  pthread_mutex_unlock(&borrowed->lock);
}

static void note_unexamined(mfab_borrowed_t *borrowed) {
  __atomic_store_n(&borrowed->any_unexamined, !STAILQ_EMPTY(&borrowed->unexamined), __ATOMIC_RELAXED);
}

void mfab_forward_end(mfab_forward_t *forward) {
  mfab_borrowed_t *borrowed = forward->borrowed;
  if (!borrowed)
    return;
  pthread_mutex_lock(&borrowed->lock);
  LIST_REMOVE(forward, link);
  /* Release, for the acquire below: the forward's reads come before a return that finds no forward. */
  __atomic_sub_fetch(&borrowed->forward_count, 1, __ATOMIC_RELEASE);
  STAILQ_CONCAT(&borrowed->unexamined, &forward->returns);
  note_unexamined(borrowed);
  pthread_mutex_unlock(&borrowed->lock);
  forward->borrowed = NULL;
}

mfab_span_t mfab_borrowed_span_to_check(mfab_borrowed_t *borrowed, const mfab_tensor_t *tensor) {
  return __atomic_load_n(&borrowed->forward_count, __ATOMIC_ACQUIRE) > 0 ? span_of(tensor) : (mfab_span_t){0};
}

void mfab_borrowed_hold(mfab_borrowed_t *borrowed, mfab_held_return_t *held) {
  pthread_mutex_lock(&borrowed->lock);
  STAILQ_INSERT_TAIL(&borrowed->unexamined, held, link);
  note_unexamined(borrowed);
  pthread_mutex_unlock(&borrowed->lock);
}

/* The newest is likely to end last, so that the return need not be examined again and again. */
static mfab_forward_t *newest_overlapping(const mfab_borrowed_t *borrowed, mfab_span_t span) {
  mfab_forward_t *forward = LIST_FIRST(&borrowed->forwards);
  while (forward && (forward->span.high <= span.low || span.high <= forward->span.low))
    forward = LIST_NEXT(forward, link);
  return forward;
}

mfab_held_return_t *mfab_borrowed_take_free(mfab_borrowed_t *borrowed) {
  if (!__atomic_load_n(&borrowed->any_unexamined, __ATOMIC_RELAXED))
    return NULL;
  mfab_held_return_t *held = NULL;
  pthread_mutex_lock(&borrowed->lock);
  while (!held && !STAILQ_EMPTY(&borrowed->unexamined)) {
    held = STAILQ_FIRST(&borrowed->unexamined);
    STAILQ_REMOVE_HEAD(&borrowed->unexamined, link);
    mfab_forward_t *forward = newest_overlapping(borrowed, held->span);
    if (forward) {
      STAILQ_INSERT_TAIL(&forward->returns, held, link);
      held = NULL;
    }
  }
  note_unexamined(borrowed);
  pthread_mutex_unlock(&borrowed->lock);
  return held;
}
