/* A service's file of lines: after a kill, on a full disk, through a rotation, and with a stuck reader. */
#include "launch/site/outputs/journal.h"
#include "tests/support/harness.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[64];
static char path[80];
static char rotated[80];
static journal_t journal;
static output_t file;

static void set_up(void) {
  (void)snprintf(folder, sizeof folder, "/tmp/journal.XXXXXX");
  ck_assert_ptr_nonnull(mkdtemp(folder));
  (void)snprintf(path, sizeof path, "%s/lines", folder);
  (void)snprintf(rotated, sizeof rotated, "%s/lines.1", folder);
  ck_assert(signal(SIGPIPE, SIG_IGN) != SIG_ERR && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
  journal = (journal_t){0};
  output_stand_by(&file, path);
}

static void tear_down(void) {
  journal_finish(&journal, &file);
  assert_ok(output_close(&file));
  (void)unlink(rotated); /* only some cases have it */
  ck_assert(unlink(path) == 0 && rmdir(folder) == 0);
}

static void put(const char *text, size_t length) {
  int descriptor = open(path, O_WRONLY | O_CREAT, 0600);
  ck_assert(descriptor >= 0 && write(descriptor, text, length) == (ssize_t)length && close(descriptor) == 0);
}

static void assert_holds(const char *name, const char *expected) {
  char text[256] = "";
  int descriptor = open(name, O_RDONLY);
  ck_assert(descriptor >= 0 && read(descriptor, text, sizeof text - 1) == (ssize_t)strlen(expected));
  ck_assert_int_eq(close(descriptor), 0);
  ck_assert_str_eq(text, expected);
}

static void add(const char *lines) {
  output_print(&file, "%s", lines);
  journal_publish(&journal, &file);
}

#define ENDING(before, after)                                                                                \
  { before, sizeof(before) - 1, after "{}\n" }
static const struct {
  const char *before;
  size_t length;
  const char *after;
} endings[] = {ENDING("", ""),
               ENDING("{\"a\":1}\n", "{\"a\":1}\n"),
               ENDING("{\"a\":1}\n{\"a", "{\"a\":1}\n"),
               ENDING("{", ""),
               ENDING("{}\n{\"name\":\"\\\"}", "{}\n"),
               ENDING("{}\n\0\0\0", "{}\n"),
               ENDING("{\"a\":\"{\"}", "{\"a\":\"{\"}\n"),
               ENDING("a note", "a note\n")};

START_TEST(half_a_line_goes_and_all_else_stays) {
  put(endings[_i].before, endings[_i].length);
  assert_ok(journal_open(&journal, &file));
  add("{}\n");
  assert_holds(path, endings[_i].after);
}
END_TEST

START_TEST(a_full_disk_costs_whole_lines_which_are_counted) {
  struct rlimit limit;
  ck_assert_int_eq(getrlimit(RLIMIT_FSIZE, &limit), 0);
  assert_ok(journal_open(&journal, &file));
  /* Check's own files are under the limit too, so nothing is asserted until it is lifted. */
  int limited = setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, limit.rlim_max});
  add("{1}\n{2}\n{3}\n{4}\n");
  add("{5}\n");
  ck_assert(setrlimit(RLIMIT_FSIZE, &limit) == 0 && limited == 0 && journal.cause);
  add("{6}\n");
  assert_holds(path, "{1}\n{2}\n{6}\n");
  ck_assert(journal.lost_lines == 3 && !journal.cause);
}
END_TEST

START_TEST(a_rotation_loses_no_line_and_nor_does_one_by_truncation) {
  assert_ok(journal_open(&journal, &file));
  add("{1}\n");
  ck_assert_int_eq(rename(path, rotated), 0);
  output_print(&file, "{2}\n");
  journal_reopen(&journal, &file);
  add("{3}\n");
  assert_holds(rotated, "{1}\n{2}\n");
  assert_holds(path, "{3}\n");
  ck_assert_int_eq(truncate(path, 0), 0);
  add("{4}\n");
  assert_holds(path, "{4}\n");
}
END_TEST

START_TEST(the_next_writer_goes_on_after_the_last_line) {
  static const char written[] = "{\"round\":1,\"time\":5}\n{\"round\":2,\"time\":6}\n{\"rou";
  put(written, sizeof written - 1);
  output_print(&file, "{\"round\":2,\"time\":7}\n{\"round\":3,\"time\":8}\n");
  assert_ok(journal_open(&journal, &file));
  journal_skip_written(&file);
  add("");
  assert_holds(path, "{\"round\":1,\"time\":5}\n{\"round\":2,\"time\":6}\n{\"round\":3,\"time\":8}\n");
}
END_TEST

START_TEST(the_next_writer_leaves_out_what_comes_again_until_a_line_is_new) {
  static const char written[] = "{1}\n{2}\n{3}\n{4}\n{5}\n{6";
  put(written, sizeof written - 1);
  assert_ok(journal_open(&journal, &file));
  journal_expect_repeats(&journal, &file);
  add("{2}\n");
  add("{4}\n{6}\n"); /* the rest were the last writer's own */
  add("{5}\n");
  assert_holds(path, "{1}\n{2}\n{3}\n{4}\n{5}\n{6}\n{5}\n");
}
END_TEST

static uint64_t read_lines(int reader, size_t line_bytes) {
  static char text[1 << 20];
  ssize_t length = read(reader, text, sizeof text);
  ck_assert(length < 0 || (size_t)length % line_bytes == 0);
  return length < 0 ? 0 : (uint64_t)length / line_bytes;
}

START_TEST(a_pipe_may_have_no_reader_or_a_stuck_one_or_lose_it) {
  enum { LINES = 100000 };
  static const char line[] = "{\"a line of\":\"some thirty bytes\"}\n";
  ck_assert_int_eq(mkfifo(path, 0600), 0);
  assert_ok(journal_open(&journal, &file));
  add(line);
  ck_assert_uint_eq(journal.lost_lines, 1);
  int reader = open(path, O_RDONLY | O_NONBLOCK);
  ck_assert_int_ge(reader, 0);
  journal_reopen(&journal, &file);
  for (int i = 1; i < LINES; i++) {
    output_print(&file, "%s", line);
    if (i % 1000 == 999)
      journal_publish(&journal, &file);
  }
  ck_assert(file.length <= JOURNAL_BACKLOG_BYTES && strstr(journal.cause, "too slow"));
  uint64_t taken = read_lines(reader, strlen(line));
  while (file.length > 0) {
    journal_publish(&journal, &file);
    taken += read_lines(reader, strlen(line));
  }
  ck_assert(taken + journal.lost_lines == LINES && !journal.cause && close(reader) == 0);
  add(line);
  ck_assert(taken + journal.lost_lines == LINES + 1 && strstr(journal.cause, "nothing reads"));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("journal");
  TCase *cases = tcase_create("journal");
  tcase_add_checked_fixture(cases, set_up, tear_down);
  tcase_add_loop_test(cases, half_a_line_goes_and_all_else_stays, 0, sizeof endings / sizeof *endings);
  tcase_add_test(cases, a_full_disk_costs_whole_lines_which_are_counted);
  tcase_add_test(cases, a_rotation_loses_no_line_and_nor_does_one_by_truncation);
  tcase_add_test(cases, the_next_writer_goes_on_after_the_last_line);
  tcase_add_test(cases, the_next_writer_leaves_out_what_comes_again_until_a_line_is_new);
  tcase_add_test(cases, a_pipe_may_have_no_reader_or_a_stuck_one_or_lose_it);
  suite_add_tcase(suite, cases);
  return suite;
}
