/* Letters of any length between the ranks of a run, as records in the fabric's inbox. No call waits for a
 * peer. One rank's letters to another arrive whole and in order, and those to or from the dead may not. */
#ifndef MAILFAB_WATCH_POST_H
#define MAILFAB_WATCH_POST_H

#include <mailfab/fabric.h>

typedef struct post post_t;

typedef enum letter {
  LETTER_ENDING,
  LETTER_TOTALS,
  LETTER_PICTURE,
  LETTER_OVERLAY,
  LETTER_LAST,
  LETTERS
} letter_t;

/* `body` is aligned for any type, and valid within the call. */
typedef mfab_status_t (*post_reader_t)(void *context, int from, const void *body, size_t bytes);

/* It is the inbox's only subscriber. Close it after an error too; that takes NULL. */
mfab_status_t post_open(mfab_fabric_t *fabric, post_t **post);
void post_close(post_t *post);
void post_listen(post_t *post, letter_t kind, post_reader_t reader, void *context);

/* Copies the letter, and sends what the lane has room for. One to this rank is read within the call. */
mfab_status_t post_send(post_t *post, int rank, letter_t kind, const void *body, size_t bytes);
/* Sends more of what waits. */
mfab_status_t post_push(post_t *post);
bool post_is_waiting(const post_t *post, int rank);
/* Gives the letters that have come to their readers. On a GPU that may cost a launch. */
mfab_status_t post_collect(post_t *post);

#endif
