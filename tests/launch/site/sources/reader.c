/* When a live reader drops frames. */
#include "launch/site/sources/reader.h"
#include "launch/site/sources/patience.h"
#include "tests/support/harness.h"

#include <stdio.h>
#include <unistd.h>

enum { SIDE = 16, BURST = 2 * READER_HOST_BUFFERS };

typedef struct rig {
  reader_t *reader;
  int sender;
  int sent;
  uint64_t taken;
  uint8_t pixels[READER_HOST_BUFFERS][SIDE * SIDE];
} rig_t;

static reader_state_t state_of(const rig_t *rig) {
  reader_state_t state;
  ck_assert_int_eq(reader_poll(rig->reader, &state), MFAB_OK);
  return state;
}

static void send_frames(rig_t *rig, int count) {
  while (count-- > 0)
    ck_assert_int_gt(dprintf(rig->sender, "FRAME\n%*d", SIDE * SIDE, rig->sent++), 0);
}

static void take_all(rig_t *rig) {
  for (; rig->taken + state_of(rig).dropped < (uint64_t)rig->sent; usleep(1000)) {
    if (state_of(rig).ready > 0) {
      reader_recycle(rig->reader, reader_take(rig->reader).buffer);
      rig->taken++;
    }
  }
}

static void open_rig(rig_t *rig) {
  int ends[2];
  char name[32];
  ck_assert_int_eq(pipe(ends), 0);
  ck_assert_int_gt(snprintf(name, sizeof name, "/dev/fd/%d", ends[0]), 0);
  rig->sender = ends[1];
  ck_assert_int_gt(dprintf(rig->sender, "YUV4MPEG2 W%d H%d F100:1 Cmono\n", SIDE, SIDE), 0);
  reader_options_t options = {.name = name, .timeout_s = 60, .silence_s = 60, .sources = 1, .live = true};
  ck_assert_int_eq(reader_open(&options, &rig->reader), MFAB_OK);
  for (opening_t opening = OPENING_CONNECTS; opening != OPENING_DONE; usleep(1000))
    ck_assert_int_eq(reader_poll_opening(rig->reader, &opening), MFAB_OK);
  ck_assert_int_eq(close(ends[0]), 0);
  reader_buffer_t buffers[READER_HOST_BUFFERS];
  for (int i = 0; i < READER_HOST_BUFFERS; i++)
    buffers[i] = (reader_buffer_t){.planes = {.luma = rig->pixels[i], .luma_pitch = SIDE}};
  reader_start(rig->reader, buffers);
}

/* A try proves nothing if this thread was held up for as long as a stream may lag, or if the reader's was and
 * so never had to wait. */
static bool tries_without_a_drop(rig_t *rig) {
  uint64_t dropped = state_of(rig).dropped;
  for (int i = 0; i < 4; i++) {
    usleep((useconds_t)(MOST_LAG_S / 2 * 1e6));
    send_frames(rig, 1);
    take_all(rig);
  }
  send_frames(rig, BURST);
  usleep((useconds_t)(MOST_LAG_S / 5 * 1e6));
  take_all(rig);
  return state_of(rig).dropped == dropped;
}

START_TEST(time_that_the_sender_lost_is_not_held_against_the_user) {
  static rig_t rig;
  open_rig(&rig);
  int tries = 0;
  while (!tries_without_a_drop(&rig))
    ck_assert_int_lt(++tries, 10);

  /* A user who takes nothing still has frames dropped. */
  uint64_t dropped = state_of(&rig).dropped;
  send_frames(&rig, BURST);
  while (state_of(&rig).dropped == dropped)
    usleep(1000);
  reader_close(rig.reader);
  ck_assert_int_eq(close(rig.sender), 0);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("video reader");
  TCase *cases = tcase_create("reader");
  tcase_set_timeout(cases, 120);
  tcase_add_test(cases, time_that_the_sender_lost_is_not_held_against_the_user);
  suite_add_tcase(suite, cases);
  return suite;
}
