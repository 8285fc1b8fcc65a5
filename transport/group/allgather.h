/* The exchange under every collective call: each member gives a part, and gets every member's. It ends on a
 * rank only once that has heard all that the members sent it before they began. It has no clock and never
 * waits, so a simulation runs it as the product does.
 *
 * A few members go flat: each sends its part to every other. More use a tree, in four waves: parts go up, the
 * result comes down, READY goes up and DONE comes down. So no rank ends before all hold the result, and none
 * ever needs a rank that has ended, whose program may be busy or gone.
 *
 * The tree serves only while all is well. A rank goes flat on a new epoch, on a message of another tree or
 * call, or when its caller has waited long, and its flat part makes the others follow. If it holds the result
 * it then ends at once. If it does not, no DONE was sent, so a flat part will come from every survivor. */
#ifndef MFAB_TRANSPORT_ALLGATHER_H
#define MFAB_TRANSPORT_ALLGATHER_H

#include "transport/group/group.h"

enum {
  MFAB_MOST_FLAT_RANKS = 8,
  MFAB_ALLGATHER_FAN_OUT = 8,
  MFAB_MOST_TREE_PART_BYTES =
      8192, /* longer parts go flat, since a parent copies the result for each child */
  MFAB_STEP_BYTES = 56,
};

/* Within a call, a peer's words up to MFAB_ALLGATHER_FLAT come in this order. */
typedef enum mfab_allgather_word {
  MFAB_ALLGATHER_NOTHING,
  MFAB_ALLGATHER_UP,
  MFAB_ALLGATHER_RESULT,
  MFAB_ALLGATHER_READY,
  MFAB_ALLGATHER_DONE,
  MFAB_ALLGATHER_FLAT,
  MFAB_ALLGATHER_FENCE, /* follows a rank's other messages, and is answered before its part goes up */
  MFAB_ALLGATHER_FENCED,
} mfab_allgather_word_t;

/* MFAB_MESSAGE_GATHER. A part follows FLAT, and runs follow UP and RESULT. */
typedef struct mfab_wire_gather {
  char step[MFAB_STEP_BYTES]; /* cut short, or padded with zeros */
  uint32_t call;              /* how many the two ranks have made together */
  uint32_t word;
  uint64_t tree; /* a digest of the epoch and the members */
} mfab_wire_gather_t;

/* Members in a row that gave the same part, which follows, padded to 8 bytes. */
typedef struct mfab_wire_run {
  uint32_t ranks;
  uint32_t bytes;
} mfab_wire_run_t;

typedef struct mfab_part {
  const void *data; /* NULL from a rank that is no member, or was lost before its part came */
  size_t bytes;
} mfab_part_t;

typedef struct mfab_allgather_buffer {
  void *memory;
  size_t bytes;
  size_t capacity;
} mfab_allgather_buffer_t;

typedef struct mfab_allgather_peer {
  uint32_t calls;
  bool listed;                      /* among the members when this call began */
  bool takes_part;                  /* the same, unless a new life of it has come since */
  bool unfenced;                    /* it was sent a message since the last call began */
  bool fencing;                     /* its FENCED is awaited */
  mfab_allgather_buffer_t heard[2]; /* its last message of this call and of the next, by their parity */
  mfab_part_t part;
} mfab_allgather_peer_t;

typedef enum mfab_allgather_phase {
  MFAB_AWAITS_PARTS,
  MFAB_AWAITS_RESULT,
  MFAB_AWAITS_READY, /* from here to MFAB_AWAITS_DONE, the rank holds the result */
  MFAB_AWAITS_DONE,
  MFAB_AWAITS_FLAT_PARTS,
  MFAB_AWAITS_NOTHING,
} mfab_allgather_phase_t;

typedef struct mfab_allgather_state {
  mfab_allgather_phase_t phase;
  const char *step;
  mfab_wire_gather_t head;
  mfab_part_t own;
  uint32_t epoch;
  bool leaves_tree;
  int fences;
  int next_flat; /* the ranks below it have given their parts, or never will */

  uint32_t members;
  int parent; /* -1 at the root */
  int child_count;
  struct {
    int rank;
    uint32_t members; /* at and below it */
  } children[MFAB_ALLGATHER_FAN_OUT];
  mfab_allgather_buffer_t runs;
  size_t last_run; /* its offset */
} mfab_allgather_state_t;

mfab_status_t mfab_allgather_hear(void *context, int rank, const void *body, size_t bytes);

/* `own` and `step` must last until mfab_allgather_end, which is due whatever the status. */
mfab_status_t mfab_allgather_begin(mfab_group_t *group, mfab_part_t own, const char *step);
/* Call after each progress. MFAB_OK once the parts are in, and until then MFAB_EMPTY. */
mfab_status_t mfab_allgather_advance(mfab_group_t *group);
/* Goes flat at the next advance. Only then does each rank know whose part is missing. */
void mfab_allgather_leave_tree(mfab_group_t *group);
/* A rank whose part is missing, or -1 within the tree. */
int mfab_allgather_awaited(const mfab_group_t *group);
/* Valid from the last advance to the end, with no progress between. */
mfab_part_t mfab_allgather_part(const mfab_group_t *group, int rank);
void mfab_allgather_end(mfab_group_t *group);

/* The error for a peer that is in the call `theirs`. */
mfab_status_t mfab_allgather_fail_other_call(const mfab_group_t *group, int peer, const char *theirs);
/* For a rank's new life. */
void mfab_allgather_renew(mfab_allgather_peer_t *peer);
void mfab_allgather_free(mfab_group_t *group);

#endif
