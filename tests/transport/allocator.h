/* GPU memory that a program allocates behind the library's back, as PyTorch does: whole allocations, and
 * ranges of virtual memory that grow and shrink by chunks. A failure fails the test. */
#ifndef MFAB_TESTS_TRANSPORT_ALLOCATOR_H
#define MFAB_TESTS_TRANSPORT_ALLOCATOR_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

enum { CHUNK_BYTES = 2 << 20 };

typedef enum chunk_naming {
  BY_DESCRIPTOR,
  BY_NOTHING,
  BY_HANDLE, /* as a fabric handle, which only the simulation has everywhere */
} chunk_naming_t;

typedef struct allocator {
  unsigned char *(*allocate)(size_t bytes);
  void (*free)(unsigned char *memory);
  unsigned char *(*reserve)(size_t chunks);
  void (*unreserve)(unsigned char *range, size_t chunks);
  void (*map)(unsigned char *chunk, chunk_naming_t naming);
  void (*unmap)(unsigned char *chunk);
} allocator_t;

/* It takes the lowest free addresses, so a new allocation lies where the last freed one did. */
extern const allocator_t simulated_allocator;
/* On the job's GPU. */
extern const allocator_t cuda_allocator;

MFAB_END_DECLS
#endif
