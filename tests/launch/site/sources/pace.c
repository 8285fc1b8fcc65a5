/* How long a silence is a stall, by the waits between packets. */
#include "launch/site/sources/pace.h"
#include "tests/support/harness.h"

/* Returns how many of the waits were stalls. */
static int wait_often(pace_t *pace, int count, double wait_s) {
  int stalls = 0;
  for (int i = 0; i < count; i++) {
    stalls += wait_s > pace_stall_s(pace);
    pace_note_wait(pace, wait_s);
  }
  return stalls;
}

START_TEST(a_camera_that_is_slower_than_it_says_stalls_once) {
  pace_t pace = {.declared_s = 0.04};
  ck_assert_int_eq(wait_often(&pace, 50, 3), 1);
}
END_TEST

START_TEST(a_camera_that_is_faster_than_it_says_is_judged_by_its_packets) {
  pace_t pace = {.declared_s = 10};
  ck_assert_double_eq(pace_stall_s(&pace), 50);
  ck_assert_int_eq(wait_often(&pace, 30, 0.04), 0);
  ck_assert_double_eq(pace_stall_s(&pace), 1);
}
END_TEST

START_TEST(bursts_are_learnt_and_forgotten) {
  pace_t pace = {.declared_s = 0.04};
  int stalls = 0;
  for (int burst = 0; burst < 20; burst++)
    stalls += wait_often(&pace, 100, 0.0001) + wait_often(&pace, 1, 4);
  ck_assert_int_eq(stalls, 2);
  ck_assert_int_eq(wait_often(&pace, 1000, 0.04), 0);
  ck_assert_double_eq(pace_stall_s(&pace), 1);
}
END_TEST

START_TEST(each_outage_of_a_steady_camera_counts) {
  pace_t pace = {.declared_s = 0.04};
  int stalls = 0;
  for (int outage = 0; outage < 20; outage++)
    stalls += wait_often(&pace, 75, 0.04) + wait_often(&pace, 1, 2);
  ck_assert_int_eq(stalls, 20);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("video pace");
  TCase *cases = tcase_create("pace");
  tcase_add_test(cases, a_camera_that_is_slower_than_it_says_stalls_once);
  tcase_add_test(cases, a_camera_that_is_faster_than_it_says_is_judged_by_its_packets);
  tcase_add_test(cases, bursts_are_learnt_and_forgotten);
  tcase_add_test(cases, each_outage_of_a_steady_camera_counts);
  suite_add_tcase(suite, cases);
  return suite;
}
