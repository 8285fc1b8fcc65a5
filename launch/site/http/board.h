/* The latest posts of a page, which clients read from where they left off. A post replaces the one with its
 * key, so a board's size is bounded, and a slow client skips what it has missed. One thread uses a board. */
#ifndef MAILFAB_HTTP_BOARD_H
#define MAILFAB_HTTP_BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

typedef struct post {
  struct post *next_sent; /* on its way to the server's thread */
  uint32_t page;
  uint32_t key;
  double fresh_s;
  TAILQ_ENTRY(post) siblings;
  uint64_t serial;
  uint32_t holders;
  size_t length;
  char text[];
} post_t;

typedef struct board {
  TAILQ_HEAD(post_list, post) posts; /* by rising serial */
  post_t **by_key;
  uint32_t keys;
  uint64_t serial; /* of the latest post */
} board_t;

/* With one holder. NULL without memory. */
post_t *post_new(const void *text, size_t length);
/* Takes NULL too. */
void post_release(post_t *post);

/* Clear it after a failure too. */
bool board_start(board_t *board, uint32_t keys, uint64_t serial);
void board_clear(board_t *board);
/* Takes the post over. An empty one only removes the one with its key. */
void board_add(board_t *board, post_t *post);
/* The oldest post that is later than `serial`, or NULL. The caller releases it. */
post_t *board_hold_next(const board_t *board, uint64_t serial);

#endif
