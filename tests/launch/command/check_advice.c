/* The advice of mailfab check, on hosts that are only described. */
#include "launch/command/check_hosts.h"
#include "tests/support/harness.h"

#include <stdio.h>

enum { RANKS = 4 };

static host_facts_t hosts[RANKS];

/* Two machines, with two GPUs each. */
static void describe_sound_hosts(void) {
  for (int rank = 0; rank < RANKS; rank++) {
    hosts[rank] = (host_facts_t){.machine = {(char)('a' + rank / 2)},
                                 .gpu_uuid = {(uint8_t)rank},
                                 .on_gpu = true,
                                 .machine_cores = 4,
                                 .has_infiniband = true,
                                 .uses_infiniband = true,
                                 .interface_count = 1,
                                 .interfaces = {{"eth0", ""}, {"docker0", "172.17.0.1"}}};
    (void)snprintf(hosts[rank].interfaces->address, sizeof hosts->interfaces->address, "10.0.0.%d", rank / 2);
  }
}

/* `text` is NULL for no advice. */
static void expect_advice(const char *place, uint32_t more_places, const char *text) {
  static advice_t advice;
  advice.count = 0;
  advise_on_hosts(&advice, hosts, RANKS);
  ck_assert_uint_eq(advice.count, text != NULL);
  if (!text)
    return;
  ck_assert_str_eq(advice.pieces->place, place);
  ck_assert_uint_eq(advice.pieces->more_places, more_places);
  ck_assert_msg(strstr(advice.pieces->text, text), "the advice is: %s", advice.pieces->text);
}

START_TEST(ranks_that_share_a_gpu_need_mps) {
  expect_advice(NULL, 0, NULL);
  hosts[3].gpu_uuid[0] = 2;
  expect_advice("rank 2", 1, "nvidia-cuda-mps-control");
  hosts[2].under_mps = hosts[3].under_mps = true;
  expect_advice(NULL, 0, NULL);
}
END_TEST

START_TEST(one_address_on_two_machines_needs_a_named_interface) {
  hosts[0].interface_count = hosts[1].interface_count = 2;
  expect_advice(NULL, 0, NULL);
  hosts[2].interface_count = hosts[3].interface_count = 2;
  expect_advice("rank 0", 3, "docker0 has the address 172.17.0.1");
  for (int rank = 0; rank < RANKS; rank++)
    hosts[rank].mpi_has_its_interface = true;
  expect_advice(NULL, 0, NULL);
}
END_TEST

START_TEST(unused_infiniband_matters_only_if_another_machine_has_it) {
  hosts[0].uses_infiniband = hosts[1].uses_infiniband = false;
  expect_advice("rank 0", 1, "goes by TCP");
  hosts[2].has_infiniband = hosts[3].has_infiniband = false;
  expect_advice(NULL, 0, NULL);
}
END_TEST

START_TEST(a_rank_that_lacks_cores_or_a_gpu_is_named) {
  hosts[2].machine_cores = hosts[3].machine_cores = 1;
  expect_advice("rank 2", 1, "more ranks than cores");
  describe_sound_hosts();
  hosts[1].on_one_core = true;
  expect_advice("rank 1", 0, "--bind-to none");
  hosts[1] = (host_facts_t){.machine = "a", .machine_cores = 4, .lack_of_gpu = "there is no NVIDIA driver"};
  expect_advice("rank 1", 0, "there is no NVIDIA driver");
}
END_TEST

START_TEST(fault_tolerance_is_said_to_end_at_the_host) {
  for (int rank = 0; rank < RANKS; rank++)
    hosts[rank].tolerates_loss = true;
  expect_advice("rank 2", 1, "not a host");
  hosts[2].machine[0] = hosts[3].machine[0] = 'a';
  expect_advice(NULL, 0, NULL);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("advice");
  TCase *tests = tcase_create("advice");
  tcase_add_checked_fixture(tests, describe_sound_hosts, NULL);
  tcase_add_test(tests, ranks_that_share_a_gpu_need_mps);
  tcase_add_test(tests, one_address_on_two_machines_needs_a_named_interface);
  tcase_add_test(tests, unused_infiniband_matters_only_if_another_machine_has_it);
  tcase_add_test(tests, a_rank_that_lacks_cores_or_a_gpu_is_named);
  tcase_add_test(tests, fault_tolerance_is_said_to_end_at_the_host);
  suite_add_tcase(suite, tests);
  return suite;
}
