/* The input is the runs that rank 1 of ten sends up to the root: its own part, and its child's. */
#include "tests/fuzz/fuzz.h"
#include "transport/group/group_state.h"

#include <stdlib.h>
#include <string.h>

enum { RANKS = 10 };

static mfab_status_t send_nowhere(mfab_group_t *group, int peer, mfab_load_t load, const void *from,
                                  size_t bytes, mfab_transfer_t *transfer) {
  fuzz_require(peer != group->rank && load == MFAB_LOAD_MESSAGE && from && bytes > 0);
  *transfer = (mfab_transfer_t){0};
  return MFAB_OK;
}

static mfab_status_t hear(mfab_group_t *group, int rank, mfab_allgather_word_t word, mfab_part_t body) {
  mfab_wire_gather_t *message = malloc(sizeof *message + body.bytes);
  fuzz_require(message);
  *message = group->allgather.head;
  message->word = word;
  memcpy(message + 1, body.data, body.bytes);
  mfab_status_t status = mfab_allgather_hear(group, rank, message, sizeof *message + body.bytes);
  free(message);
  return status < 0 ? status : mfab_allgather_advance(group);
}

static mfab_status_t gather(mfab_group_t *group, mfab_part_t input) {
  const mfab_allgather_state_t *state = &group->allgather;
  mfab_status_t status = mfab_allgather_begin(group, (mfab_part_t){"", 0}, "to gather");
  for (int i = 0; status >= 0 && i < state->child_count; i++) {
    mfab_wire_run_t run = {state->children[i].members, 0};
    status =
        hear(group, state->children[i].rank, MFAB_ALLGATHER_UP, i ? (mfab_part_t){&run, sizeof run} : input);
  }
  for (int i = 0; status >= 0 && i < state->child_count; i++)
    status = hear(group, state->children[i].rank, MFAB_ALLGATHER_READY, (mfab_part_t){"", 0});
  return status;
}

/* What is accepted changes no other rank's part. */
mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  static const mfab_carrier_t carrier = {.send = send_nowhere};
  mfab_group_t *group = NULL;
  fuzz_require(mfab_group_open(NULL, NULL, 1, &group) == MFAB_OK);
  free(group->members);
  group->size = RANKS;
  group->carrier = &carrier;
  fuzz_require(mfab_group_make_members(group) == MFAB_OK);
  mfab_status_t status = gather(group, (mfab_part_t){data, bytes});
  for (int rank = 0; status >= 0 && rank < RANKS; rank++) {
    mfab_part_t part = mfab_allgather_part(group, rank);
    bool is_given = rank == 1 || rank == 2;
    fuzz_require(part.data && (part.bytes == 0 || (is_given && memmem(data, bytes, part.data, part.bytes))));
  }
  mfab_allgather_end(group);
  group->carrier = NULL;
  fuzz_require(mfab_group_close(group) == MFAB_OK);
  return status;
}

void fuzz_start(void) {
  fuzz_seed(&(mfab_wire_run_t){2, 0}, sizeof(mfab_wire_run_t));
  fuzz_seed((uint32_t[]){1, 3, 0x616263, 0, 1, 8, 1, 2}, 8 * sizeof(uint32_t));
}
