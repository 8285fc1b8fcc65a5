/* Addresses, the Host header, the token, and the board of posts. No socket is opened. */
#include "launch/site/http/guard.h"
#include "launch/site/http/board.h"
#include "tests/support/harness.h"

#include <stdlib.h>

START_TEST(an_address_is_a_port_or_a_host_and_a_port) {
  const struct {
    const char *text;
    const char *host;
    int port;
    bool is_loopback;
  } good[] = {{"8420", "127.0.0.1", 8420, true},
              {":0", "127.0.0.1", 0, true},
              {"LocalHost:80", "127.0.0.1", 80, true},
              {"127.9.9.9:65535", "127.9.9.9", 65535, true},
              {"[::1]:1", "::1", 1, true},
              {"0.0.0.0:8420", "0.0.0.0", 8420, false},
              {"[::]:8420", "::", 8420, false}};
  const char *bad[] = {"",       "localhost", "65536", "-1",         "a:", "a:8x",
                       "::1:80", "[::1]",     "[a]:1", "http://a:1", " 80"};
  address_t address;
  for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
    assert_ok(address_resolve(good[i].text, &address));
    ck_assert_str_eq(address.given.host, good[i].host);
    ck_assert(address.given.port == good[i].port && address.is_loopback == good[i].is_loopback);
  }
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
    assert_error(address_resolve(bad[i], &address), MFAB_ERR_ARGUMENT, "PORT or HOST:PORT");
}
END_TEST

static mfab_status_t prepare(guard_t *guard, const char *listen, const char *token, const char *hosts) {
  address_t address;
  assert_ok(address_resolve(listen, &address));
  return guard_prepare(guard, &address, token, hosts);
}

START_TEST(only_loopback_goes_without_a_token) {
  guard_t guard;
  ck_assert_int_eq(unsetenv("MAILFAB_TOKEN"), 0);
  assert_error(prepare(&guard, "0.0.0.0:1", NULL, ""), MFAB_ERR_ARGUMENT, "needs a token");
  assert_error(prepare(&guard, "[::]:1", "", ""), MFAB_ERR_ARGUMENT, "needs a token");
  assert_error(prepare(&guard, "1", "sesame\n", ""), MFAB_ERR_ARGUMENT, "no control character");
  ck_assert_ptr_null(strstr(mfab_last_error(), "sesame"));
  ck_assert_int_eq(setenv("MAILFAB_TOKEN", "sesame", 1), 0);
  assert_ok(prepare(&guard, "0.0.0.0:1", NULL, ""));
  ck_assert(guard_knows_token(&guard, "sesame"));
  const char *wrong[] = {"", "sesam", "sesame1", "Sesame", "sesamesesame"};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
    ck_assert(!guard_knows_token(&guard, wrong[i]));
}
END_TEST

START_TEST(a_host_is_known_by_its_whole_name) {
  guard_t open;
  guard_t locked;
  assert_ok(prepare(&open, "1", "", "wall.test, other.test:443"));
  assert_ok(prepare(&locked, "0.0.0.0:1", "sesame", ""));
  const char *known[] = {"localhost", "LOCALHOST:9",  "127.0.0.1:8420",
                         "[::1]:1",   "Wall.test:80", "other.test"};
  const char *unknown[] = {
      "",         ":80",         "localhost.evil.test",    "127.0.0.1.evil.test", "all.test", "wall",
      "10.1.2.3", "a@localhost", "localhost:80@evil.test", "localhost,evil.test", "443"};
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    ck_assert_msg(guard_knows_host(&open, known[i]), "%s", known[i]);
  for (size_t i = 0; i < sizeof unknown / sizeof *unknown; i++)
    ck_assert_msg(!guard_knows_host(&open, unknown[i]), "%s", unknown[i]);
  ck_assert(guard_knows_host(&locked, "10.1.2.3:8420") && guard_knows_host(&locked, locked.machine));
  ck_assert(!guard_knows_host(&locked, "wall.test"));
}
END_TEST

START_TEST(a_reader_gets_the_latest_post_of_each_key_since_it_last_read) {
  enum { KEYS = 9 };
  board_t board;
  uint64_t random = 5;
  int latest[KEYS] = {0};
  int read[KEYS] = {0};
  uint64_t serial = 0;
  ck_assert(board_start(&board, KEYS, 100));
  for (int value = 1; value < 5000; value++) {
    post_t *post = post_new(&value, sizeof value);
    ck_assert_ptr_nonnull(post);
    post->key = (uint32_t)(test_random(&random) % KEYS);
    latest[post->key] = value;
    board_add(&board, post);
    if (test_random(&random) % 7 > 0)
      continue;
    for (post = board_hold_next(&board, serial); post; post = board_hold_next(&board, serial)) {
      ck_assert_int_ne(read[post->key], latest[post->key]);
      memcpy(&read[post->key], post->text, sizeof value);
      serial = post->serial;
      post_release(post);
    }
    ck_assert_mem_eq(read, latest, sizeof read);
  }
  board_clear(&board);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("guard");
  TCase *cases = tcase_create("guard");
  tcase_add_test(cases, an_address_is_a_port_or_a_host_and_a_port);
  tcase_add_test(cases, only_loopback_goes_without_a_token);
  tcase_add_test(cases, a_host_is_known_by_its_whole_name);
  tcase_add_test(cases, a_reader_gets_the_latest_post_of_each_key_since_it_last_read);
  suite_add_tcase(suite, cases);
  return suite;
}
