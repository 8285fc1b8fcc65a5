/* Many of the product's groups in one thread, on a carrier that delays each message by a seeded chance. */
#ifndef MFAB_TESTS_TRANSPORT_NETWORK_H
#define MFAB_TESTS_TRANSPORT_NETWORK_H

#include "tests/support/harness.h"
#include "transport/group/group_state.h"

typedef struct node {
  mfab_group_t *group;
  uint64_t sent;     /* messages of allgathers, to other ranks */
  uint64_t received; /* bytes of those */
  uint64_t dies_at;  /* it dies in place of sending this one of them; 0 for never */
  uint64_t died;     /* the tick, or 0 */
} node_t;

typedef struct network {
  int ranks;
  uint64_t tick;
  uint64_t chance;
  uint32_t most_delay; /* in ticks, of a message and of the news of a death */
  node_t *nodes;
} network_t;

extern network_t network;

/* Groups that heal have one rank more, which is absent, and they evict a rank where the others see it die. */
void network_open(int ranks, bool heals, uint64_t seed, uint32_t most_delay);
void network_close(void);
uint32_t network_random(uint32_t count);

/* Of what it had sent, each peer gets only a first part. */
void network_kill(int rank);
/* In groups that heal: this rank lets the absent one in as a guest, which makes a new epoch. */
void network_let_guest_in(int rank);

#endif
