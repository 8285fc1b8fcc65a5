/* Which gaps count as lost frames. */
#include "launch/site/sources/damage.h"
#include "tests/support/harness.h"

enum { FRAMES = 200, NO_SIGN = -1 };

/* Frames 50 to 56 never come, and the packets of 57 and 58 give no frame. */
static uint64_t count_lost(int sign_at) {
  damage_t damage = {0};
  for (int frame = 0; frame < FRAMES; frame += frame == 49 ? 8 : 1) {
    damage_note_packet(&damage, frame / 25.0);
    if (frame == sign_at)
      damage_note_sign(&damage);
    if (frame != 57 && frame != 58)
      damage_note_frame(&damage, (int64_t)damage.packets - 1);
  }
  damage_note_end(&damage);
  return damage_lost_frames(&damage);
}

START_TEST(a_gap_is_a_loss_only_near_a_sign_of_one) {
  ck_assert_uint_eq(count_lost(49), 9);
  ck_assert_uint_eq(count_lost(65), 9);
  ck_assert_uint_eq(count_lost(NO_SIGN), 0);
  ck_assert_uint_eq(count_lost(3), 0);
  ck_assert_uint_eq(count_lost(150), 0);
}
END_TEST

START_TEST(what_comes_before_the_first_picture_is_not_lost) {
  damage_t damage = {0};
  for (int frame = 0; frame < 100; frame++) {
    damage_note_packet(&damage, frame / 25.0);
    damage_note_sign(&damage);
    if (frame >= 70 && frame != 99)
      damage_note_frame(&damage, frame);
  }
  damage_note_end(&damage);
  ck_assert_uint_eq(damage_lost_frames(&damage), 1);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("video damage");
  TCase *cases = tcase_create("damage");
  tcase_add_test(cases, a_gap_is_a_loss_only_near_a_sign_of_one);
  tcase_add_test(cases, what_comes_before_the_first_picture_is_not_lost);
  suite_add_tcase(suite, cases);
  return suite;
}
