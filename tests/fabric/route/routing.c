/* Routing on each wiring that the backend and the number of ranks allow. With MAILFAB_SIMULATED_GPUS set, the
 * CPU backend runs the wirings of GPUs. */
#include "tests/fabric/route/rig.h"
#include "tests/transport/simulated_gpus.h"

#include <stdlib.h>

typedef enum wiring { WIRING_NEAR, WIRING_TWO_HOSTS, WIRING_MPI, WIRING_WITH_A_CPU, WIRINGS } wiring_t;
static const char *const wiring_names[] = {"near", "two_hosts", "mpi", "with_a_cpu"};

static const mfab_router_options_t SMALL = {
    .experts = 13, .top_k = 3, .max_rows = 9, .row_bytes = 48, .scale_count = 2, .answer_bytes = 64};

static wiring_t wiring;

static bool on_gpus(void) {
  return test_backend == MFAB_BACKEND_CUDA || simulated_machine != MACHINE_NONE;
}

static mfab_router_info_t router_info(void) {
  mfab_router_info_t info = {.size = sizeof info};
  assert_ok(mfab_router_get_info(router, &info));
  return info;
}

/* Each case starts with this test, because a fixture takes no argument. */
START_TEST(the_fabric_opens_with_the_expected_links) {
  wiring = _i;
  bool apart = wiring == WIRING_TWO_HOSTS && mfab_launcher_rank() >= 2;
  bool on_cpu = wiring == WIRING_WITH_A_CPU && mfab_launcher_rank() == 0;
  ck_assert_int_eq(setenv("MAILFAB_HOST_ID", apart ? "right" : "left", 1), 0);
  job_open((mfab_fabric_options_t){.backend = on_cpu ? MFAB_BACKEND_CPU : MFAB_BACKEND_AUTO,
                                   .transport = wiring == WIRING_MPI ? MFAB_LINK_MPI : MFAB_LINK_AUTO,
                                   .timeout_s = 60});
  mfab_link_kind_t kinds[] = {on_gpus() ? MFAB_LINK_P2P : MFAB_LINK_SHM,
                              on_gpus() ? MFAB_LINK_NCCL : MFAB_LINK_MPI, MFAB_LINK_MPI, MFAB_LINK_MPI};
  ck_assert_int_eq(job_link(0, job.ranks - 1).kind,
                   job.ranks == 1 ? MFAB_LINK_SELF : job_link_kind(kinds[wiring]));
}
END_TEST

START_TEST(every_form_gives_the_models_results) {
  static const mfab_router_options_t shapes[] = {
      {.experts = 13, .top_k = 3, .max_rows = 37, .row_bytes = 300, .scale_count = 3, .answer_bytes = 200},
      {.experts = 1, .top_k = 1, .max_rows = 1, .row_bytes = 17, .answer_bytes = 4, .flights = 1},
      {.experts = 256,
       .top_k = 8,
       .max_rows = 12,
       .row_bytes = 7168,
       .scale_count = 70,
       .answer_bytes = 6000},
      {.experts = 2048, .top_k = 32, .max_rows = 40, .row_bytes = 32, .scale_count = 1, .answer_bytes = 32},
      {.experts = 7, .top_k = 2, .max_rows = 3000, .row_bytes = 32, .scale_count = 1, .answer_bytes = 32},
  };
  rig_open(shapes[_i]);
  ck_assert(router_info().on_stream == (test_backend == MFAB_BACKEND_CUDA && wiring == WIRING_NEAR));
  for (uint64_t i = 0; i < (wiring == WIRING_NEAR ? 24 : 8); i++)
    step_run(step_at_random(100 * (uint64_t)_i + i), MFAB_OK);
  rig_close();
}
END_TEST

START_TEST(two_flights_overlap_in_halves) {
  rig_open(SMALL);
  for (uint64_t seed = 0; seed < 12; seed += 2) {
    step_t steps[] = {step_at_random(seed), step_at_random(seed + 1)};
    for (uint32_t flight = 0; flight < 2; flight++) {
      steps[flight].flight = flight;
      steps[flight].in_place = false;
      step_load(&steps[flight]);
      assert_ok(mfab_router_dispatch_send(router, flight, &steps[flight].rows, job.stream));
    }
    for (step_t *step = steps + 2; step-- > steps;) {
      step_dispatch_receive(step);
      step_check_arrivals(step);
      assert_ok(mfab_router_combine_send(router, step->flight, &step->answers, job.stream));
    }
    for (step_t *step = steps; step < steps + 2; step++) {
      assert_ok(mfab_router_combine_receive(router, step->flight, step->sums, step->missing, job.stream));
      step_check_sums(step);
      step_free(step);
    }
  }
  rig_close();
}
END_TEST

static step_t plain_step(uint64_t seed) {
  return (step_t){
      .seed = seed, .all_full = true, .row_bytes = 48, .scale_count = 2, .width = 16, .dtype = BFLOAT16};
}

/* From 16 MiB on, a GPU sends and sums by kernels of their own. */
START_TEST(a_step_too_large_for_the_cache_gives_the_models_results) {
  rig_open((mfab_router_options_t){.experts = 6,
                                   .top_k = 2,
                                   .max_rows = 2401,
                                   .row_bytes = 7168,
                                   .scale_count = 2,
                                   .answer_bytes = 7168,
                                   .flights = 1});
  step_t step = plain_step(3);
  step.row_bytes = 7168;
  step.width = 3584;
  step_run(step, MFAB_OK);
  rig_close();
}
END_TEST

START_TEST(a_row_crosses_each_link_once_each_way) {
  rig_open(SMALL);
  step_t step = plain_step(5);
  step.alignment = 4;
  step_run(step, MFAB_OK);
  for (int peer = 0; peer < job.ranks; peer++) {
    mfab_route_traffic_t traffic = {.size = sizeof traffic};
    assert_ok(mfab_router_get_traffic(router, peer, &traffic, job.stream));
    ck_assert_uint_eq(traffic.rows, step_rows_between(&step, job.rank, peer));
    ck_assert_uint_eq(traffic.bytes_out, traffic.rows * (48 + 2 * 4 + 3 * 8 + 4));
    ck_assert_uint_eq(traffic.bytes_back, traffic.rows * 32);
  }
  rig_close();
}
END_TEST

/* Either call may be the one to report. */
static mfab_status_t combine_and_check(const step_t *step) {
  mfab_status_t status = step_combine(step);
  return status < 0 ? status : mfab_router_check(router, job.stream);
}

START_TEST(a_bad_id_names_its_row_and_the_next_step_is_sound) {
  static const int64_t bad[] = {13, -2, (int64_t)1 << 32};
  static const char *const texts[] = {"row 4 has the id 13;", "row 4 has the id -2;",
                                      "row 4 has the id 2147483647 or"};
  rig_open(SMALL);
  for (size_t i = 0; i < 3; i++) {
    step_t step = plain_step(i);
    step.wide_ids = true;
    step.pattern = IDS_NONE;
    step_load(&step);
    for (size_t row = 4; job.rank == 0 && row < 9; row += 4)
      job_copy((int64_t *)step.rows.ids + row * 3 + 1, &bad[i], sizeof *bad);
    step_dispatch(&step);
    step_check_arrivals(&step);
    if (job.rank == 0)
      assert_error(combine_and_check(&step), MFAB_ERR_ARGUMENT, texts[i]);
    else
      assert_ok(combine_and_check(&step));
    step_check_sums(&step);
    step_free(&step);
    step_run(plain_step(9), MFAB_OK);
  }
  rig_close();
}
END_TEST

START_TEST(too_many_rows_are_an_error_on_every_rank) {
  uint32_t missing[10];
  rig_open(SMALL);
  step_t step = plain_step(1);
  step.unheard = 1;
  step_load(&step);
  step.rows.count += job.rank == 0; /* the rig leaves room for that */
  step_dispatch(&step);
  step_check_arrivals(&step);
  assert_error(combine_and_check(&step), MFAB_ERR_LIMIT, "rank 0 brought 10 rows");
  job_copy(missing, step.missing, sizeof missing);
  for (int row = 0; job.rank == 0 && row < 10; row++)
    ck_assert_uint_eq(missing[row], 7);
  if (job.rank > 0)
    step_check_sums(&step);
  step_free(&step);
  step_run(plain_step(2), MFAB_OK);
  rig_close();
}
END_TEST

START_TEST(groups_past_their_capacity_are_an_error_on_every_rank) {
  rig_open(SMALL);
  step_t step = plain_step(1);
  step.alignment = 4;
  step.unanswered = 1;
  step_load(&step);
  step.groups.capacity = job.rank == 0 ? 3 : step.groups.capacity;
  step_dispatch(&step);
  assert_error(combine_and_check(&step), MFAB_ERR_LIMIT, "the groups of rank 0 needed a capacity of");
  step_check_sums(&step);
  step_free(&step);
  step_run(plain_step(2), MFAB_OK);
  rig_close();
}
END_TEST

START_TEST(another_form_is_an_error_on_both_ranks) {
  rig_open(SMALL);
  step_t step = plain_step(1);
  step.row_bytes -= _i == 0 && job.rank == 0;
  step.dtype = _i == 1 && job.rank == 0 ? FLOAT16 : BFLOAT16;
  step.unanswered = job.rank == 0 ? ~1ULL : 1;
  step_load(&step);
  step_dispatch(&step);
  assert_error(combine_and_check(&step), MFAB_ERR_ARGUMENT, "in size or type");
  step_check_sums(&step);
  step_free(&step);
  (void)mfab_router_check(router, job.stream); /* each of several peers may be named in turn */
  step_run(plain_step(2), MFAB_OK);
  rig_close();
}
END_TEST

/* Rank 1 comes only once the others have finished: to the dispatch, or else to the combine's receive. */
START_TEST(a_late_rank_is_left_out_until_the_router_is_opened_again) {
  mfab_router_options_t options = SMALL;
  options.timeout_s = test_backend == MFAB_BACKEND_CUDA ? 1 : 3;
  rig_open(options);
  bool late = job.rank == 1;
  uint64_t absent = late ? (1ULL << job.ranks) - 3 : 2;
  step_t step = plain_step(1);
  step.unheard = _i == 0 ? absent : 0;
  step.unanswered = absent;
  step_load(&step);
  job_barrier();
  if (late && _i == 0)
    job_barrier();
  step_dispatch(&step);
  step_check_arrivals(&step);
  if (late && _i == 1)
    job_barrier();
  assert_status(combine_and_check(&step), MFAB_LOST);
  step_check_sums(&step);
  step_free(&step);
  if (!late)
    job_barrier();
  ck_assert_uint_eq(router_info().absent, absent);
  step.seed++;
  step.unheard = absent;
  step_run(step, MFAB_LOST);
  rig_close();
  rig_open(SMALL);
  step_run(plain_step(3), MFAB_OK);
  rig_close();
}
END_TEST

START_TEST(bad_calls_change_nothing) {
  mfab_router_options_t options = SMALL;
  options.size = sizeof options;
  options.top_k = 33;
  assert_error(mfab_router_open(job.fabric, &options, &router), MFAB_ERR_LIMIT, "top_k is at most 32");
  options.top_k = job.rank == 0 ? 0 : 3;
  assert_error(mfab_router_open(job.fabric, &options, &router), MFAB_ERR_ARGUMENT, "must be above 0");
  options.top_k = 1 + (uint32_t)job.rank;
  if (job.ranks > 1)
    assert_error(mfab_router_open(job.fabric, &options, &router), MFAB_ERR_ARGUMENT,
                 "differ in the router's top_k");
  rig_open(SMALL);
  step_t step = plain_step(1);
  step_load(&step);
  mfab_rows_t rows = step.rows;
  assert_error(step_combine(&step), MFAB_ERR_STATE, "flight 0 is due a dispatch");
  assert_error(mfab_router_dispatch(router, 2, &rows, NULL, job.stream), MFAB_ERR_ARGUMENT, "no flight 2");
  rows.row_bytes++;
  assert_error(mfab_router_dispatch(router, 0, &rows, NULL, job.stream), MFAB_ERR_LIMIT,
               "a row has 49 bytes");
  rows = step.rows;
  rows.ids = NULL;
  assert_error(mfab_router_dispatch(router, 0, &rows, NULL, job.stream), MFAB_ERR_ARGUMENT,
               "the ids is null");
  rows.ids = &options;
  if (test_backend == MFAB_BACKEND_CUDA)
    assert_error(mfab_router_dispatch(router, 0, &rows, NULL, job.stream), MFAB_ERR_ARGUMENT, "on the GPU");
  step_dispatch(&step);
  assert_error(mfab_router_dispatch_send(router, 0, &step.rows, job.stream), MFAB_ERR_STATE,
               "is due a combine");
  step.answers.width = 33;
  assert_error(step_combine(&step), MFAB_ERR_LIMIT, "an answer has 66 bytes");
  step.answers.width = step.width;
  step_check_arrivals(&step);
  assert_ok(combine_and_check(&step));
  step_check_sums(&step);
  step_free(&step);
  rig_close();
}
END_TEST

/* The manual's formula. */
START_TEST(memory_is_as_stated) {
  rig_open((mfab_router_options_t){
      .experts = 64, .top_k = 8, .max_rows = 256, .row_bytes = 1024, .scale_count = 8, .answer_bytes = 2048});
  uint64_t carried = 0;
  for (int peer = 0; peer < job.ranks; peer++) {
    mfab_link_kind_t kind = job_link(job.rank, peer).kind;
    carried += kind != MFAB_LINK_SELF && kind != MFAB_LINK_P2P && kind != MFAB_LINK_SHM;
  }
  uint64_t stated = 2 * 256 * ((uint64_t)job.ranks + 2 * carried) * (1024 + 2048 + 4 * 8 + 16 * 8 + 4);
  ck_assert_uint_le(router_info().memory_bytes, stated + (32 << 10) * (1 + carried));
  ck_assert_uint_ge(router_info().memory_bytes, stated * 97 / 100);
  rig_close();
}
END_TEST

START_TEST(the_fabric_closes_with_a_router_open) {
  rig_open(SMALL);
  step_run(plain_step(1), MFAB_OK);
  job_barrier();
  job_close();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("routing");
  simulated_machine = getenv("MAILFAB_SIMULATED_GPUS") ? MACHINE_PEERS : MACHINE_NONE;
  if (simulated_machine != MACHINE_NONE)
    simulated_require_nccl();
  int wirings = job_ranks() < 3 ? 1 : test_backend == MFAB_BACKEND_CUDA ? WIRINGS : WIRING_WITH_A_CPU;
  for (int i = 0; i < wirings; i++) {
    TCase *tests = tcase_create(wiring_names[i]);
    tcase_add_loop_test(tests, the_fabric_opens_with_the_expected_links, i, i + 1);
    tcase_add_loop_test(tests, every_form_gives_the_models_results, 0, i == WIRING_NEAR ? 5 : 3);
    tcase_add_test(tests, two_flights_overlap_in_halves);
    tcase_add_test(tests, a_row_crosses_each_link_once_each_way);
    tcase_add_test(tests, too_many_rows_are_an_error_on_every_rank);
    tcase_add_test(tests, groups_past_their_capacity_are_an_error_on_every_rank);
    tcase_add_loop_test(tests, another_form_is_an_error_on_both_ranks, 0, job_ranks() > 1 ? 2 : 0);
    tcase_add_test(tests, memory_is_as_stated);
    if (i == WIRING_NEAR) {
      tcase_add_test(tests, a_bad_id_names_its_row_and_the_next_step_is_sound);
      tcase_add_test(tests, bad_calls_change_nothing);
    }
    if (i == WIRING_NEAR && test_backend == MFAB_BACKEND_CUDA)
      tcase_add_test(tests, a_step_too_large_for_the_cache_gives_the_models_results);
    if (job_ranks() == 3 && i <= WIRING_TWO_HOSTS)
      tcase_add_loop_test(tests, a_late_rank_is_left_out_until_the_router_is_opened_again, 0, 2);
    tcase_add_test(tests, the_fabric_closes_with_a_router_open);
    suite_add_tcase(suite, tests);
  }
  return suite;
}
