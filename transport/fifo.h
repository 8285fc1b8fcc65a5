/* A queue of equal-sized elements. It doubles when full, so a steady job stops allocating. */
#ifndef MFAB_TRANSPORT_FIFO_H
#define MFAB_TRANSPORT_FIFO_H

#include <mailfab/status.h>

typedef struct mfab_fifo {
  size_t element_bytes;
  unsigned char *elements;
  size_t capacity; /* 0 or a power of two */
  size_t first;
  size_t count;
} mfab_fifo_t;

#define MFAB_FIFO_OF(type) ((mfab_fifo_t){.element_bytes = sizeof(type)})

mfab_status_t mfab_fifo_reserve(mfab_fifo_t *fifo, size_t more);
mfab_status_t mfab_fifo_push(mfab_fifo_t *fifo, const void *element);
void mfab_fifo_free(mfab_fifo_t *fifo);

static inline void *mfab_fifo_at(const mfab_fifo_t *fifo, size_t index) {
  return fifo->elements + ((fifo->first + index) & (fifo->capacity - 1)) * fifo->element_bytes;
}

/* The oldest element, or NULL. */
static inline void *mfab_fifo_front(const mfab_fifo_t *fifo) {
  return fifo->count > 0 ? mfab_fifo_at(fifo, 0) : NULL;
}

/* How many of the oldest elements lie side by side. */
static inline size_t mfab_fifo_run(const mfab_fifo_t *fifo) {
  return fifo->count < fifo->capacity - fifo->first ? fifo->count : fifo->capacity - fifo->first;
}

static inline void mfab_fifo_drop(mfab_fifo_t *fifo, size_t count) {
  fifo->count -= count;
  fifo->first = fifo->count > 0 ? (fifo->first + count) & (fifo->capacity - 1) : 0;
}

#endif
