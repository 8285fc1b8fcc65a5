/* The input is read both as the note of a change of cameras, and as a state file. */
#include "launch/site/service/note.h"
#include "launch/site/service/state_file.h"
#include "tests/fuzz/fuzz.h"

#include <mailfab/proposal.h>
#include <mailfab/signal.h>

#include <stdlib.h>
#include <string.h>

static char room[MFAB_MAX_NOTE_BYTES];

static mfab_status_t read_note(const char *bytes, size_t length) {
  mfab_status_t status = MFAB_OK;
  for (size_t at = 0; status == MFAB_OK;) {
    item_t item;
    size_t start = at;
    status = note_read(bytes, length, &at, &item);
    if (status != MFAB_OK)
      break;
    note_t again = {room, 0};
    fuzz_require(at <= length && item.slot < MFAB_MAX_PRODUCERS);
    fuzz_require(note_add(&again, &item) && again.length <= at - start);
  }
  return status < 0 ? status : MFAB_OK;
}

/* No mutation keeps the checksum, so a file whose sizes add up is also read with a new one. */
static mfab_status_t read_state(state_header_t *state, size_t bytes) {
  mfab_status_t status = state_check(state, bytes);
  if (bytes < sizeof *state || state->vision_bytes > bytes || state->places_bytes > bytes ||
      state_bytes(state) != bytes) {
    fuzz_require(status < 0);
    return status;
  }
  state_seal(state);
  fuzz_require(state_check(state, bytes) < 0 || (state->trust >= 0 && state->trust <= 1));
  return status;
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  void *copy = fuzz_copy(data, bytes);
  mfab_status_t as_note = read_note(copy, bytes);
  mfab_status_t as_state = read_state(copy, bytes);
  free(copy);
  return as_note < 0 ? as_state : as_note;
}

void fuzz_start(void) {
  note_t note = {room, 0};
  mfab_source_t gate = {.location = "rtsp://127.0.0.1/a", .name = "gate", .classes = "person", .rate = 5};
  fuzz_require(note_add(&note, &(item_t){.kind = ITEM_LISTED, .slot = 3, .source = gate}));
  fuzz_require(note_add(&note, &(item_t){.kind = ITEM_SIZED, .shape = {.width = 64, .height = 48}}));
  fuzz_require(note_add(&note, &(item_t){.kind = ITEM_VACATED, .slot = 1}));
  void *seed = fuzz_copy(note.bytes, note.length);
  fuzz_seed(seed, note.length);
  free(seed);
  state_header_t state[2] = {{.vision_bytes = sizeof *state - 8, .places_bytes = 8, .trust = 0.5F}};
  state_seal(state);
  fuzz_seed(state, sizeof state);
}
