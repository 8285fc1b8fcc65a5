/* Messages of any length between the ranks of a run, as records in the fabric's inbox. No call waits for a
 * peer. One rank's messages to another arrive whole and in order, and those to or from the dead may not. */
#ifndef MAILFAB_OUTPUTS_MESSENGER_H
#define MAILFAB_OUTPUTS_MESSENGER_H

#include <mailfab/rounds.h>

typedef struct messenger messenger_t;

typedef enum message_kind {
  MESSAGE_WELCOME,
  MESSAGE_TOTALS,
  MESSAGE_PICTURE,
  MESSAGE_OVERLAY,
  MESSAGE_LAST,
  MESSAGE_BOXES,
  MESSAGE_FINDINGS,
  MESSAGE_WRITTEN,
  MESSAGE_PASS,
  MESSAGE_DONE,
  MESSAGE_REOPEN,
  MESSAGE_WATCH,
  MESSAGE_SHOT,
  MESSAGE_KINDS
} message_kind_t;

/* `body` is aligned for any type, and valid within the call. */
typedef mfab_status_t (*messenger_reader_t)(void *context, int from, const void *body, size_t bytes);

/* It is the inbox's only subscriber. Close it after an error too; that takes NULL. */
mfab_status_t messenger_open(mfab_fabric_t *fabric, messenger_t **messenger);
void messenger_close(messenger_t *messenger);
void messenger_listen(messenger_t *messenger, message_kind_t kind, messenger_reader_t reader, void *context);

/* From now on, the run's ranks are those that have a seat in these rounds. */
void messenger_follow(messenger_t *messenger, const mfab_rounds_t *rounds);
/* Whether the rank has been in the run from `round` until now. */
bool messenger_has_kept(const messenger_t *messenger, int rank, uint64_t round);
static inline bool messenger_has_lost(const messenger_t *messenger, int rank) {
  return !messenger_has_kept(messenger, rank, UINT64_MAX);
}
/* The rank that writes the outputs: the lowest of those that have been in the run the longest. So a rank that
 * returns takes no file back. */
int messenger_writer(messenger_t *messenger);
/* The rank that would write next, or the writer if it is alone. */
int messenger_heir(const messenger_t *messenger);

/* Copies the message, and sends what the lane has room for. One to this rank is read within the call. */
mfab_status_t messenger_send(messenger_t *messenger, int rank, message_kind_t kind, const void *body,
                             size_t bytes);
/* Sends more of what waits. */
mfab_status_t messenger_push(messenger_t *messenger);
bool messenger_is_sending(const messenger_t *messenger, int rank);
/* Gives the messages that have come to their readers. On a GPU that may cost a launch. */
mfab_status_t messenger_receive(messenger_t *messenger);

#endif
