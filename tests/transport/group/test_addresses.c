/* Lists of peers. */
#include "tests/support/harness.h"
#include "transport/group/zmq/addresses.h"

#include <mailfab/link.h>

#include <stdlib.h>

START_TEST(a_list_takes_names_and_both_kinds_of_number_among_blanks) {
  static const char *const texts[] = {"gate-1.example:7000", "10.0.0.2:65535", "[fe80::1%eth0]:1"};
  mfab_address_t *addresses = NULL;
  char text[MFAB_ADDRESS_TEXT_BYTES];
  int count = 0;
  assert_ok(mfab_addresses_parse(" gate-1.example:7000, 10.0.0.2:65535 ,\r\n[fe80::1%eth0]:1\r\n", &addresses,
                                 &count));
  ck_assert_int_eq(count, 3);
  for (int rank = 0; rank < 3; rank++)
    ck_assert_str_eq(mfab_address_text(&addresses[rank], text), texts[rank]);
  free(addresses);
}
END_TEST

static const struct {
  const char *list;
  const char *error;
} mistakes[] = {{"a:1,b", "'b' for rank 1; it takes host:port"},
                {"a:1,", "'' for rank 1"},
                {"[::1]", "it takes host:port"},
                {"a:", "a port is a number"},
                {"a:0", "a port is a number"},
                {"a:65536", "a port is a number"},
                {"a:99999999999999999999", "a port is a number"},
                {"a:+1", "a port is a number"},
                {":1", "a host is a name"},
                {"[]:1", "a host is a name"},
                {"::1:7000", "an IPv6 address in brackets"},
                {"tcp://a:1", "a host is a name"},
                {"*:1", "a host is a name"},
                {"@socket:1", "a host is a name"},
                {"a:1 b:2", "a host is a name"},
                {"a:1,b:2,A:1", "'A:1' for both rank 0 and rank 2"}};

START_TEST(a_mistake_is_named_with_its_rank) {
  mfab_address_t *addresses = NULL;
  assert_error(mfab_addresses_parse(mistakes[_i].list, &addresses, &(int){0}), MFAB_ERR_ARGUMENT,
               mistakes[_i].error);
  free(addresses);
}
END_TEST

START_TEST(a_list_past_the_most_ranks_is_refused) {
  char list[MFAB_MAX_RANKS + 1] = "";
  mfab_address_t *addresses = NULL;
  memset(list, ',', MFAB_MAX_RANKS);
  assert_error(mfab_addresses_parse(list, &addresses, &(int){0}), MFAB_ERR_LIMIT, "more than 2048");
  ck_assert_ptr_null(addresses);
}
END_TEST

START_TEST(an_address_that_stands_for_all_is_refused) {
  static const mfab_address_t wildcards[] = {{"0.0.0.0", 1}, {"::", 1}, {"0", 1}};
  mfab_endpoint_t endpoint;
  assert_error(mfab_address_resolve(&wildcards[_i], &endpoint), MFAB_ERR_ARGUMENT, "every address");
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("addresses");
  TCase *tests = tcase_create("addresses");
  tcase_add_test(tests, a_list_takes_names_and_both_kinds_of_number_among_blanks);
  tcase_add_loop_test(tests, a_mistake_is_named_with_its_rank, 0, sizeof mistakes / sizeof *mistakes);
  tcase_add_test(tests, a_list_past_the_most_ranks_is_refused);
  tcase_add_loop_test(tests, an_address_that_stands_for_all_is_refused, 0, 3);
  suite_add_tcase(suite, tests);
  return suite;
}
