#include "transport/fifo.h"
#include "local/error.h"

#include <stdlib.h>
#include <string.h>

mfab_status_t mfab_fifo_reserve(mfab_fifo_t *fifo, size_t more) {
  if (fifo->count + more <= fifo->capacity)
    return MFAB_OK;
  size_t capacity = fifo->capacity > 0 ? fifo->capacity : 8;
  while (capacity < fifo->count + more)
    capacity *= 2;
  unsigned char *elements = calloc(capacity, fifo->element_bytes);
  if (!elements)
    return mfab_fail_memory("a queue");
  for (size_t i = 0; i < fifo->count; i++)
    memcpy(elements + i * fifo->element_bytes, mfab_fifo_at(fifo, i), fifo->element_bytes);
  free(fifo->elements);
  fifo->elements = elements;
  fifo->capacity = capacity;
  fifo->first = 0;
  return MFAB_OK;
}

mfab_status_t mfab_fifo_push(mfab_fifo_t *fifo, const void *element) {
  mfab_status_t status = mfab_fifo_reserve(fifo, 1);
  if (status >= 0)
    memcpy(mfab_fifo_at(fifo, fifo->count++), element, fifo->element_bytes);
  return status;
}

void mfab_fifo_free(mfab_fifo_t *fifo) {
  free(fifo->elements);
  *fifo = (mfab_fifo_t){.element_bytes = fifo->element_bytes};
}
