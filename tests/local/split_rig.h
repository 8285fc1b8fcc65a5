/* Several ranks' split rings in one process, all on the test device. */
#ifndef MFAB_TESTS_SPLIT_RIG_H
#define MFAB_TESTS_SPLIT_RIG_H

#include "tests/local/pbm_rig.h"

#include "local/ring/split_rings.h"

MFAB_BEGIN_DECLS

enum { MOST_RANKS = 10 };

/* Where a push goes, if not to one rank. */
enum { TO_ALL = MOST_RANKS, TO_OWN_INBOX, DESTINATIONS };

typedef struct route {
  int from;
  int to;
} route_t;

typedef struct node {
  int ranks;
  uint32_t record_bytes;
  uint64_t first_position;
  mfab_split_sizes_t sizes[MOST_RANKS];
  mfab_split_rings_t rings[MOST_RANKS];
} node_t;

/* Makes and connects the rings that the other fields describe. */
void node_open(node_t *node);
/* Every rank listens, and every ring has `capacity` records. */
node_t node_of_equals(int ranks, uint64_t capacity, uint32_t record_bytes, uint64_t first_position);
void node_close(node_t *node);
const mfab_pbm_view_t *node_ring(const node_t *node, route_t route);

/* What one thread pushes and pops with. The memory is pinned, so that a GPU takes a long transfer whole. */
typedef struct caller {
  const node_t *node;
  mfab_stream_t stream;
  unsigned char *records;
  uint64_t *moved;
} caller_t;

caller_t caller_open(const node_t *node, uint64_t most_records);
void caller_close(caller_t *caller);

/* Each waits, and leaves its count in `*caller->moved`. They assert nothing, so any thread may call. */
mfab_status_t caller_push(const caller_t *caller, route_t route, size_t payload_bytes, uint64_t count);
mfab_status_t caller_pop(const caller_t *caller, mfab_subscription_t *subscription, uint64_t most);

void add_split_model(Suite *suite);
void add_split_threads(Suite *suite);

MFAB_END_DECLS
#endif
