/* Link and GPU choice on machines that are only described. Each package of them has two cores. */
#include "tests/support/harness.h"
#include "transport/topology/gpu_survey.h"
#include "transport/topology/hardware.h"
#include "transport/topology/network.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>

enum { MOST_RANKS = 16 };

static const char *const bus_ids[] = {"0000:11:00.0", "0000:12:00.0", "0000:21:00.0", "0000:22:00.0",
                                      "0000:91:00.0", "0000:92:00.0", "0000:a1:00.0", "0000:a2:00.0"};

typedef struct machine {
  const char *file;
  int gpus;
  bool peer_access;
  bool native_atomics;
  bool lacks_ipc;
} machine_t;

static const machine_t nvswitch = {"nvswitch", 8, true, true, false};
static const machine_t two_sockets = {"two-sockets", 8, true, false, false};
static const machine_t desktop = {"desktop", 2, false, false, false};
static const machine_t jetson = {"jetson", 1, false, false, true};
/* hwloc sees no GPU in it, as in some virtual machines. */
static const machine_t opaque = {"jetson", 2, true, false, false};

static mfab_rank_facts_t ranks[MOST_RANKS];
static uint8_t unproven[MOST_RANKS * 2];
static mfab_topology_t topology;

static void reset(void) {
  memset(ranks, 0, sizeof ranks);
  memset(unproven, 0, sizeof unproven);
  topology = (mfab_topology_t){.ranks = ranks, .unproven = unproven};
}

/* Adds ranks on a new host, and lets them choose GPUs. `cores` gives the core that each is bound to. */
static void add_host(const machine_t *machine, int count, const int *cores) {
  char path[512];
  hwloc_topology_t hardware;
  int first = topology.size;
  int chosen[MOST_RANKS];
  (void)snprintf(path, sizeof path, "%s/%s.xml", MACHINES, machine->file);
  assert_ok(mfab_hardware_load(path, true, &hardware));
  for (int i = 0; i < count; i++) {
    mfab_rank_facts_t *facts = &ranks[topology.size++];
    *facts = (mfab_rank_facts_t){.backend = MFAB_BACKEND_CUDA,
                                 .ordinal = -1,
                                 .gpu_count = machine->gpus,
                                 .shares_memory = !machine->lacks_ipc};
    facts->host[0] = facts->machine[0] = (char)('a' + first);
    for (int gpu = 0; gpu < machine->gpus; gpu++) {
      hwloc_const_cpuset_t near = mfab_hardware_cores_near(hardware, bus_ids[gpu]);
      facts->gpus[gpu] =
          (mfab_gpu_sight_t){.uuid = {(uint8_t)first, (uint8_t)gpu},
                             .near_cores = near && (!cores || hwloc_bitmap_isset(near, (unsigned)cores[i])),
                             .peer_access = machine->peer_access,
                             .native_atomics = machine->native_atomics};
    }
  }
  for (int i = 0; i < count; i++)
    chosen[i] = mfab_choose_gpu(&topology, first + i);
  for (int i = 0; i < count; i++) {
    ranks[first + i].ordinal = chosen[i];
    (void)snprintf(ranks[first + i].bus_id, sizeof ranks->bus_id, "%s", bus_ids[chosen[i]]);
    for (int gpu = 0; gpu < machine->gpus; gpu++)
      ranks[first + i].gpus[gpu].path = mfab_hardware_path(hardware, bus_ids[chosen[i]], bus_ids[gpu]);
  }
  hwloc_topology_destroy(hardware);
  assert_ok(mfab_topology_check(&topology));
}

/* Returns the link's cost. */
static uint32_t expect_link(int a, int b, mfab_link_kind_t kind, const char *reason) {
  mfab_link_info_t forth = mfab_choose_link(&topology, a, b);
  mfab_link_info_t back = mfab_choose_link(&topology, b, a);
  ck_assert_msg(forth.kind == kind && strstr(forth.reason, reason), "ranks %d and %d have %s: %s", a, b,
                mfab_link_name(forth.kind), forth.reason);
  ck_assert(back.kind == forth.kind && back.cost == forth.cost && back.reason == forth.reason);
  return forth.cost;
}

START_TEST(an_nvswitch_box_joins_every_pair_by_nvlink) {
  add_host(&nvswitch, 8, NULL);
  for (int a = 0; a < 8; a++) {
    ck_assert_int_eq(ranks[a].ordinal, a);
    expect_link(a, a, MFAB_LINK_SELF, "the same rank");
    for (int b = 0; b < a; b++)
      expect_link(a, b, MFAB_LINK_P2P, "NVLink, with native atomics");
  }
}
END_TEST

START_TEST(pcie_links_cost_more_the_further_they_reach) {
  add_host(&two_sockets, 9, NULL);
  uint32_t same_gpu = expect_link(0, 8, MFAB_LINK_P2P, "the same GPU");
  uint32_t one_switch = expect_link(0, 1, MFAB_LINK_P2P, "a PCIe switch");
  uint32_t one_socket = expect_link(0, 2, MFAB_LINK_P2P, "the PCIe host");
  uint32_t across = expect_link(3, 4, MFAB_LINK_P2P, "across sockets");
  ck_assert(same_gpu < one_switch && one_switch < one_socket && one_socket < across);
}
END_TEST

START_TEST(each_rank_gets_a_free_gpu_near_its_cores) {
  static const int cores[] = {2, 0, 3, 1, 2, 3, 3};
  static const int expected[] = {4, 0, 5, 1, 6, 7, 2}; /* the last goes far, rather than share */
  add_host(&two_sockets, 7, cores);
  for (int rank = 0; rank < 7; rank++)
    ck_assert_int_eq(ranks[rank].ordinal, expected[rank]);
}
END_TEST

START_TEST(a_gpu_that_a_rank_asked_for_is_left_to_it) {
  add_host(&desktop, 2, NULL);
  ranks[0].ordinal = -1;
  ranks[1].ordinal = 0;
  ck_assert_int_eq(mfab_choose_gpu(&topology, 0), 1);
  ck_assert_int_eq(mfab_choose_gpu(&topology, 1), 0);
}
END_TEST

START_TEST(a_gpu_that_is_all_a_rank_can_see_is_left_to_it) {
  add_host(&desktop, 2, NULL);
  ranks[0].ordinal = ranks[1].ordinal = -1;
  ranks[1].gpu_count = 1;
  ck_assert_int_eq(mfab_choose_gpu(&topology, 0), 1);
  ck_assert_int_eq(mfab_choose_gpu(&topology, 1), 0);
}
END_TEST

START_TEST(consumer_cards_use_nccl_unless_they_are_the_same_card) {
  add_host(&desktop, 3, NULL);
  expect_link(0, 1, MFAB_LINK_NCCL, "no peer access");
  expect_link(0, 2, MFAB_LINK_P2P, "the same GPU");
  topology.wanted = MFAB_LINK_P2P;
  assert_error(mfab_require_links(&topology), MFAB_ERR_UNAVAILABLE,
               "ranks 0 and 1: the GPUs have no peer access");
}
END_TEST

START_TEST(a_jetson_falls_back_to_nccl_and_then_to_mpi) {
  add_host(&jetson, 2, NULL);
  expect_link(0, 1, MFAB_LINK_NCCL, "cannot be shared");
  ranks[1].lacks_nccl = true;
  expect_link(0, 1, MFAB_LINK_MPI, "NCCL cannot be loaded");
}
END_TEST

START_TEST(two_nodes_mix_p2p_and_nccl) {
  add_host(&nvswitch, 8, NULL);
  add_host(&two_sockets, 8, NULL);
  for (int a = 0; a < 16; a++) {
    ck_assert_int_eq(ranks[a].ordinal, a % 8);
    for (int b = 0; b < a; b++)
      expect_link(a, b, a / 8 == b / 8 ? MFAB_LINK_P2P : MFAB_LINK_NCCL,
                  a / 8 == b / 8 ? "peer access" : "different hosts");
  }
  topology.wanted = MFAB_LINK_NCCL;
  expect_link(0, 1, MFAB_LINK_NCCL, "asked for");
  assert_ok(mfab_require_links(&topology));
}
END_TEST

START_TEST(gpus_are_known_by_uuid_whatever_their_ordinals) {
  add_host(&opaque, 2, NULL);
  expect_link(0, 1, MFAB_LINK_P2P, "an unknown path");
  mfab_gpu_sight_t first = ranks[1].gpus[0];
  ranks[1].gpus[0] = ranks[1].gpus[1];
  ranks[1].gpus[1] = first;
  expect_link(0, 1, MFAB_LINK_P2P, "the same GPU");
  ranks[1].ordinal = 0;
  expect_link(0, 1, MFAB_LINK_P2P, "peer access");
  ranks[1].gpu_count = 1;
  expect_link(0, 1, MFAB_LINK_NCCL, "cannot see");
}
END_TEST

START_TEST(one_failed_direction_or_a_cpu_rank_moves_only_its_own_pairs) {
  add_host(&nvswitch, 4, NULL);
  unproven[1] = 1 << 2;
  ranks[3].backend = MFAB_BACKEND_CPU;
  expect_link(1, 2, MFAB_LINK_NCCL, "failed its test");
  expect_link(0, 1, MFAB_LINK_P2P, "NVLink");
  expect_link(0, 3, MFAB_LINK_MPI, "the other has none");
}
END_TEST

START_TEST(a_description_that_names_a_gpu_it_lacks_is_refused) {
  add_host(&desktop, 2, NULL);
  ranks[1].ordinal = 2;
  assert_error(mfab_topology_check(&topology), MFAB_ERR_PEER, "rank 1 sent a malformed");
}
END_TEST

static void show_only_own_gpu(mfab_rank_facts_t *facts, int driver_gpu_count) {
  facts->gpus[0] = facts->gpus[facts->ordinal];
  facts->ordinal = 0;
  facts->gpu_count = 1;
  facts->driver_gpu_count = driver_gpu_count;
}

START_TEST(nccls_p2p_is_turned_off_only_on_a_machine_whose_driver_hides_gpus) {
  add_host(&nvswitch, 3, NULL);
  add_host(&nvswitch, 2, NULL);
  show_only_own_gpu(&ranks[1], 1);
  show_only_own_gpu(&ranks[3], 8);
  show_only_own_gpu(&ranks[4], 8);
  expect_link(3, 4, MFAB_LINK_NCCL, "cannot see");
  for (int rank = 0; rank < 5; rank++) {
    ck_assert_int_eq(mfab_nccl_needs(&topology, rank).no_p2p, rank < 3);
    ck_assert(!mfab_nccl_needs(&topology, rank).own_host_id);
  }
}
END_TEST

START_TEST(mig_slices_of_one_card_pose_as_different_hosts) {
  add_host(&desktop, 2, NULL);
  show_only_own_gpu(&ranks[0], 1);
  show_only_own_gpu(&ranks[1], 1);
  memcpy(ranks[1].bus_id, ranks[0].bus_id, sizeof ranks->bus_id);
  expect_link(0, 1, MFAB_LINK_NCCL, "MIG");
  ck_assert(mfab_nccl_needs(&topology, 1).own_host_id && mfab_nccl_needs(&topology, 1).loopback);
  add_host(&desktop, 1, NULL); /* at the same bus id, on another machine */
  ck_assert(!mfab_nccl_needs(&topology, 2).own_host_id && !mfab_nccl_needs(&topology, 1).loopback);
}
END_TEST

static void expect_rate(int a, int b, const char *medium, uint32_t generation, uint32_t lanes,
                        double gb_per_s) {
  mfab_link_info_t link = mfab_choose_link(&topology, a, b);
  ck_assert_str_eq(link.medium, medium);
  ck_assert_uint_eq(link.generation, generation);
  ck_assert_uint_eq(link.lanes, lanes);
  ck_assert_double_eq_tol(link.peak_bytes_per_s / 1e9, gb_per_s, 0.1);
}

START_TEST(a_links_rate_is_its_slower_ends_or_unknown) {
  add_host(&nvswitch, 2, NULL);
  add_host(&two_sockets, 9, NULL);
  expect_rate(0, 1, "NVLink", 0, 0, 0);
  expect_rate(2, 3, "PCIe", 0, 0, 0);
  expect_rate(0, 2, "network", 0, 0, 0);
  for (int rank = 0; rank < MOST_RANKS; rank++) {
    ranks[rank].compute_capability = 90;
    ranks[rank].gpus[0].nvlinks = ranks[rank].gpus[1].nvlinks = 18;
    ranks[rank].pcie_generation = rank == 3 ? 4 : 5;
    ranks[rank].pcie_width = 16;
    ranks[rank].memory_bytes_per_s = 3000000000000;
    ranks[rank].network_bytes_per_s = rank < 2 ? 50000000000 : 12500000000;
  }
  expect_rate(0, 1, "NVLink", 4, 18, 450);
  expect_rate(2, 3, "PCIe", 4, 16, 31.5);
  expect_rate(2, 10, "GPU memory", 0, 0, 1500);
  expect_rate(0, 2, "network", 0, 0, 12.5);
}
END_TEST

START_TEST(nvml_tells_the_pcie_link_and_the_nvlinks_to_each_peer) {
  mfab_rank_facts_t facts = {.gpu_count = 3};
  mfab_bus_ids_t names = {{"0000:11:00.0", "0000:12:00.0", "0000:21:00.0"}};
  mfab_survey_nvml("libnowhere.so", &facts, &names);
  ck_assert_int_eq(facts.driver_gpu_count, 0);
  mfab_survey_nvml(MOCK_NVML, &facts, &names);
  ck_assert(facts.driver_gpu_count == 3 && facts.pcie_generation == 4 && facts.pcie_width == 8);
  ck_assert_int_eq(facts.gpus[1].nvlinks, 4);
  ck_assert_int_eq(facts.gpus[2].nvlinks, 6);
}
END_TEST

START_TEST(the_fastest_network_is_real_and_up) {
  ck_assert_uint_eq(mfab_fastest_network(MACHINES "/classes"), 12500000000);
  ck_assert_uint_eq(mfab_fastest_network(MACHINES), 0);
}
END_TEST

static void *count_own_cores(void *count) {
  cpu_set_t cores;
  *(int *)count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : -1;
  return NULL;
}

START_TEST(a_bound_thread_starts_threads_that_have_all_its_former_cores) {
  hwloc_topology_t hardware;
  pthread_t thread;
  int before = 0;
  int bound = 0;
  int started = 0;
  count_own_cores(&before);
  assert_ok(mfab_hardware_load(NULL, false, &hardware));
  hwloc_bitmap_t one = hwloc_bitmap_alloc();
  ck_assert_int_eq(hwloc_bitmap_only(one, (unsigned)sched_getcpu()), 0);
  assert_ok(mfab_hardware_bind_thread(hardware, one));
  count_own_cores(&bound);
  ck_assert(pthread_create(&thread, NULL, count_own_cores, &started) == 0 && pthread_join(thread, NULL) == 0);
  ck_assert_int_eq(bound, 1);
  ck_assert_int_eq(started, before);
  hwloc_bitmap_free(one);
  hwloc_topology_destroy(hardware);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("topology");
  TCase *tests = tcase_create("topology");
  tcase_add_checked_fixture(tests, reset, NULL);
  tcase_add_test(tests, an_nvswitch_box_joins_every_pair_by_nvlink);
  tcase_add_test(tests, pcie_links_cost_more_the_further_they_reach);
  tcase_add_test(tests, each_rank_gets_a_free_gpu_near_its_cores);
  tcase_add_test(tests, a_gpu_that_a_rank_asked_for_is_left_to_it);
  tcase_add_test(tests, a_gpu_that_is_all_a_rank_can_see_is_left_to_it);
  tcase_add_test(tests, consumer_cards_use_nccl_unless_they_are_the_same_card);
  tcase_add_test(tests, a_jetson_falls_back_to_nccl_and_then_to_mpi);
  tcase_add_test(tests, two_nodes_mix_p2p_and_nccl);
  tcase_add_test(tests, gpus_are_known_by_uuid_whatever_their_ordinals);
  tcase_add_test(tests, one_failed_direction_or_a_cpu_rank_moves_only_its_own_pairs);
  tcase_add_test(tests, a_description_that_names_a_gpu_it_lacks_is_refused);
  tcase_add_test(tests, nccls_p2p_is_turned_off_only_on_a_machine_whose_driver_hides_gpus);
  tcase_add_test(tests, mig_slices_of_one_card_pose_as_different_hosts);
  tcase_add_test(tests, a_links_rate_is_its_slower_ends_or_unknown);
  tcase_add_test(tests, nvml_tells_the_pcie_link_and_the_nvlinks_to_each_peer);
  tcase_add_test(tests, the_fastest_network_is_real_and_up);
  tcase_add_test(tests, a_bound_thread_starts_threads_that_have_all_its_former_cores);
  suite_add_tcase(suite, tests);
  return suite;
}
