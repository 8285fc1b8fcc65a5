/* The kernels' check on a tile agrees with the host's. */
#include "local/focus/item.h"
#include "tests/support/harness.h"

#include <mailfab/detail/tile_check.h>

#include <math.h>

enum { REGION_BYTES = 4096, TRIALS = 200000 };

static unsigned char memory[3 * REGION_BYTES];

static int64_t pick(uint64_t *state, int64_t least, int64_t most) {
  static const int64_t extremes[] = {INT64_MIN, INT64_MAX, -1, 0, 1LL << 32, 1LL << 53, 1LL << 62};
  if (test_random(state) % 32 == 0)
    return extremes[test_random(state) % (sizeof extremes / sizeof *extremes)];
  return least + (int64_t)(test_random(state) % (uint64_t)(most - least + 1));
}

static mfab_item_t random_item(uint64_t *state) {
  static const mfab_dtype_t dtypes[] = {{MFAB_DTYPE_UINT, 8, 1},   {MFAB_DTYPE_UINT, 8, 3},
                                        {MFAB_DTYPE_FLOAT, 32, 1}, {MFAB_DTYPE_COMPLEX, 64, 1},
                                        {MFAB_DTYPE_INT, 4, 1},    {MFAB_DTYPE_INT, 0, 1}};
  mfab_item_t item = {.tensor.dtype = dtypes[test_random(state) % (sizeof dtypes / sizeof *dtypes)]};
  mfab_tensor_t *tensor = &item.tensor;
  tensor->data = memory + REGION_BYTES - 16 + test_random(state) % (REGION_BYTES + 32);
  tensor->ndim = (uint32_t)(test_random(state) % (MFAB_MAX_DIMS + 2));
  bool dense = test_random(state) % 2;
  uint64_t stride = 1;
  for (uint32_t dim = (uint32_t)mfab_min(tensor->ndim, MFAB_MAX_DIMS); dim-- > 0;) {
    tensor->shape[dim] = pick(state, 1, 5);
    tensor->strides[dim] = dense ? (int64_t)stride : pick(state, -100, 100);
    stride *= (uint64_t)tensor->shape[dim];
  }
  item.score = test_random(state) % 50 ? 1 : NAN;
  item.producer = MFAB_MAX_PRODUCERS - (test_random(state) % 50 != 0);
  item.reserved[test_random(state) % 3] = test_random(state) % 50 == 0;
  return item;
}

START_TEST(a_kernel_passes_what_the_host_would_send_from_the_region) {
  uint64_t state = 1;
  unsigned passed = 0;
  unsigned char *region = memory + REGION_BYTES;
  for (int trial = 0; trial < TRIALS; trial++) {
    mfab_item_t item = random_item(&state);
    mfab_extent_t extent;
    uint64_t bytes = 0;
    bool expected =
        mfab_item_check_fields(&item, &extent) >= 0 && mfab_extent_within(&extent, region, REGION_BYTES);
    bool passes = mfab_tile_check(&item, (uintptr_t)region, REGION_BYTES, &bytes);
    if (passes != expected || (passes && bytes != extent.dense_bytes))
      ck_abort_msg("trial %d: the kernel says %d, and the host %d", trial, passes, expected);
    passed += passes;
  }
  ck_assert(passed > TRIALS / 10 && passed < TRIALS - TRIALS / 10);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("tile check");
  TCase *tests = tcase_create("random items");
  tcase_add_test(tests, a_kernel_passes_what_the_host_would_send_from_the_region);
  suite_add_tcase(suite, tests);
  return suite;
}
