#include "launch/site/http/board.h"

#include <stdlib.h>
#include <string.h>

post_t *post_new(const void *text, size_t length) {
  post_t *post = malloc(sizeof *post + length);
  if (!post)
    return NULL;
  *post = (post_t){.holders = 1, .length = length};
  if (length > 0)
    memcpy(post->text, text, length);
  return post;
}

void post_release(post_t *post) {
  if (post && --post->holders == 0)
    free(post);
}

bool board_start(board_t *board, uint32_t keys, uint64_t serial) {
  *board = (board_t){.by_key = calloc(keys, sizeof(post_t *)), .serial = serial};
  board->keys = board->by_key ? keys : 0;
  TAILQ_INIT(&board->posts);
  return board->by_key;
}

void board_clear(board_t *board) {
  for (uint32_t key = 0; key < board->keys; key++)
    post_release(board->by_key[key]);
  free((void *)board->by_key);
}

void board_add(board_t *board, post_t *post) {
  post_t **place = &board->by_key[post->key % board->keys];
  if (*place)
    TAILQ_REMOVE(&board->posts, *place, siblings);
  post_release(*place);
  *place = NULL;
  if (post->length == 0) {
    post_release(post);
    return;
  }
  *place = post;
  post->serial = ++board->serial;
  TAILQ_INSERT_TAIL(&board->posts, post, siblings);
}

/* Most clients are near the end. */
post_t *board_hold_next(const board_t *board, uint64_t serial) {
  post_t *next = TAILQ_FIRST(&board->posts);
  if (next && next->serial <= serial) {
    next = NULL;
    for (post_t *post = TAILQ_LAST(&board->posts, post_list); post->serial > serial;
         post = TAILQ_PREV(post, post_list, siblings))
      next = post;
  }
  if (next)
    next->holders++;
  return next;
}
