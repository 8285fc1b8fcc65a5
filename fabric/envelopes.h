/* A message's envelope has its host bytes, and says how many tensors belong to it. Envelopes travel as the
 * group's messages, so they never touch a GPU, while the tensors go their usual way. */
#ifndef MFAB_FABRIC_ENVELOPES_H
#define MFAB_FABRIC_ENVELOPES_H

#include "transport/group/group.h"

#include <mailfab/message.h>

typedef struct mfab_envelopes mfab_envelopes_t;

/* MFAB_MESSAGE_ENVELOPE. A long envelope comes in several, and each has the same first three fields. */
typedef struct mfab_wire_envelope {
  uint32_t number;
  uint32_t tensor_count;
  uint64_t byte_count;
  uint64_t offset;
  unsigned char bytes[];
} mfab_wire_envelope_t;

/* A peer can have `credits` items in flight. Close the envelopes after an error too. */
mfab_status_t mfab_envelopes_open(mfab_group_t *group, mfab_ftm_t *focus, uint32_t credits,
                                  mfab_envelopes_t **envelopes);
/* Accepts NULL. */
void mfab_envelopes_close(mfab_envelopes_t *envelopes);

/* The number of the next message to the peer, with which its items are marked. */
uint32_t mfab_envelopes_next_number(const mfab_envelopes_t *envelopes, int peer);
/* Whether the peer has room for one more. An envelope takes room from its post until it is `ended`. */
bool mfab_envelopes_have_room(const mfab_envelopes_t *envelopes, int peer);
mfab_status_t mfab_envelopes_post(mfab_envelopes_t *envelopes, int peer, const mfab_contents_t *contents);
void mfab_envelopes_ended(mfab_envelopes_t *envelopes, int peer, size_t byte_count);

/* The peer has died: drops what has come of its unfinished messages. */
void mfab_envelopes_forget(mfab_envelopes_t *envelopes, int peer);

#endif
