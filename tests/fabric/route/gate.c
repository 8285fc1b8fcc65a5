/* The gate against a sort in double precision, and each backend against the CPU's. */
#include "tests/support/harness.h"

#include <mailfab/route.h>

#include <math.h>
#include <stdlib.h>

enum { ROWS = 67, MOST = MFAB_GATE_MAX_EXPERTS, MOST_K = MFAB_ROUTE_MAX_TOP_K };

static const mfab_dtype_t FLOAT32 = {MFAB_DTYPE_FLOAT, 32, 1};
static const mfab_gate_t gates[] = {
    {.experts = 256, .top_k = 8, .groups = 8, .top_groups = 4, .scale = 2.5F},
    {.experts = 21, .top_k = 5, .groups = 7, .top_groups = 2, .unnormalised = true},
    {.experts = 5, .top_k = 5},
    {.experts = 6, .top_k = 2, .groups = 6, .top_groups = 3},
    {.experts = MOST, .top_k = MOST_K, .groups = 64, .top_groups = 63},
};

typedef struct data {
  float logits[ROWS * MOST];
  float bias[MOST];
  int32_t ids[ROWS * MOST_K];
  float weights[ROWS * MOST_K];
} data_t;

static data_t data;

static mfab_gate_t gate_on(mfab_gate_t gate, data_t *memory) {
  gate.size = sizeof gate;
  gate.count = ROWS;
  gate.logits = memory->logits;
  gate.bias = memory->bias;
  gate.logit_type = gate.logit_type.bits ? gate.logit_type : FLOAT32;
  gate.bias_type = gate.logit_type;
  gate.ids = memory->ids;
  gate.weights = memory->weights;
  return gate;
}

static void run_here(mfab_gate_t gate) {
  data_t *memory = test_alloc(MFAB_MEMORY_DEVICE, sizeof data);
  test_copy(memory, &data, sizeof data);
  gate = gate_on(gate, memory);
  assert_ok(mfab_route_gate(test_device, &gate, test_stream));
  test_copy(&data, memory, sizeof data);
  test_free(MFAB_MEMORY_DEVICE, memory);
}

static uint32_t take_best(double *values, uint32_t count) {
  uint32_t best = 0;
  for (uint32_t i = 1; i < count; i++)
    best = values[i] > values[best] ? i : best;
  values[best] = -INFINITY;
  return best;
}

static void check_row(const mfab_gate_t *gate, uint32_t row) {
  static double scores[MOST], biased[MOST], allowed[MOST];
  double group_scores[MFAB_GATE_MAX_GROUPS] = {0};
  uint32_t groups = gate->groups ? gate->groups : 1;
  uint32_t run = gate->experts / groups;
  for (uint32_t i = 0; i < gate->experts; i++) {
    scores[i] = 1 / (1 + exp(-(double)data.logits[row * gate->experts + i]));
    biased[i] = scores[i] + data.bias[i];
    allowed[i] = -INFINITY;
  }
  for (uint32_t i = 0; i < groups * (run > 1 ? 2 : 1); i++) {
    uint32_t best = i % groups * run + take_best(biased + i % groups * run, run);
    group_scores[i % groups] += scores[best] + data.bias[best];
  }
  for (uint32_t i = 0; i < (gate->top_groups ? gate->top_groups : groups); i++)
    for (uint32_t first = take_best(group_scores, groups) * run, at = first; at < first + run; at++)
      allowed[at] = scores[at] + data.bias[at];
  const int32_t *ids = data.ids + row * gate->top_k;
  double total = 0;
  for (uint32_t k = 0; k < gate->top_k; k++) {
    ck_assert_int_eq(ids[k], take_best(allowed, gate->experts));
    total += scores[ids[k]];
  }
  for (uint32_t k = 0; k < gate->top_k; k++) {
    double weight = scores[ids[k]] / (gate->unnormalised ? 1 : total) * (gate->scale != 0 ? gate->scale : 1);
    ck_assert_double_eq_tol(data.weights[row * gate->top_k + k], weight, weight * 1e-6);
  }
}

/* Row 0 has only the bias to go by, and so ties. */
START_TEST(it_chooses_as_a_sort_does) {
  uint64_t state = 5 + (uint64_t)_i;
  for (uint32_t i = 0; i < ROWS * MOST; i++)
    data.logits[i] = i < gates[_i].experts ? 0 : (float)(test_random(&state) % 4001) / 500 - 5;
  for (uint32_t i = 0; i < MOST; i++)
    data.bias[i] = (float)(test_random(&state) % 5) / 16;
  run_here(gates[_i]);
  for (uint32_t row = 0; row < ROWS; row++)
    check_row(&gates[_i], row);
}
END_TEST

/* Random bits hold NaNs, infinities and subnormal numbers. */
START_TEST(any_bits_give_distinct_ids_and_the_cpus_weights) {
  static data_t reference;
  const mfab_dtype_t types[] = {FLOAT32, {MFAB_DTYPE_BFLOAT, 16, 1}, {MFAB_DTYPE_FLOAT, 16, 1}};
  mfab_gate_t gate = gates[_i / 3];
  gate.logit_type = types[_i % 3];
  uint64_t state = 9;
  for (size_t i = 0; i < sizeof data; i++)
    ((unsigned char *)&data)[i] = (unsigned char)(test_random(&state) >> 20);
  reference = data;
  run_here(gate);
  mfab_device_t *cpu = test_open_cpu();
  gate = gate_on(gate, &reference);
  assert_ok(mfab_route_gate(cpu, &gate, NULL));
  assert_ok(mfab_device_close(cpu));
  ck_assert_mem_eq(data.ids, reference.ids, sizeof data.ids);
  ck_assert_mem_eq(data.weights, reference.weights, sizeof data.weights);
  for (uint32_t i = 0; i < ROWS * gate.top_k; i++) {
    ck_assert_uint_lt((uint32_t)data.ids[i], gate.experts);
    for (uint32_t earlier = i - i % gate.top_k; earlier < i; earlier++)
      ck_assert(data.ids[earlier] != data.ids[i]);
  }
}
END_TEST

START_TEST(bad_numbers_are_refused) {
  mfab_gate_t gate = gate_on((mfab_gate_t){.experts = 10, .top_k = 2, .groups = 3}, &data);
  assert_error(mfab_route_gate(test_device, &gate, test_stream), MFAB_ERR_ARGUMENT,
               "cannot make 3 equal groups");
  gate = gate_on((mfab_gate_t){.experts = 10, .top_k = 3, .groups = 5, .top_groups = 1}, &data);
  assert_error(mfab_route_gate(test_device, &gate, test_stream), MFAB_ERR_ARGUMENT, "top_k is 3");
  gate = gate_on((mfab_gate_t){.experts = MOST + 1, .top_k = 1}, &data);
  assert_error(mfab_route_gate(test_device, &gate, test_stream), MFAB_ERR_LIMIT, "at most 2048 experts");
  gate = gate_on((mfab_gate_t){.experts = 4, .top_k = 1, .logit_type = {MFAB_DTYPE_INT, 32, 1}}, &data);
  assert_error(mfab_route_gate(test_device, &gate, test_stream), MFAB_ERR_ARGUMENT, "must be float32");
}
END_TEST

Suite *test_suite(void) {
  enum { GATES = sizeof gates / sizeof *gates };
  Suite *suite = suite_create("gate");
  TCase *tests = tcase_create("gate");
  tcase_add_loop_test(tests, it_chooses_as_a_sort_does, 0, GATES);
  tcase_add_loop_test(tests, any_bits_give_distinct_ids_and_the_cpus_weights, 0, 3 * GATES);
  tcase_add_test(tests, bad_numbers_are_refused);
  suite_add_tcase(suite, tests);
  return suite;
}
