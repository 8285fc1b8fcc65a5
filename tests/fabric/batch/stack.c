/* mfab_batch_stack against a reference that moves one element at a time. */
#include "tests/support/harness.h"

#include <mailfab/batch.h>

#include <stdlib.h>

enum { SOURCE_BYTES = 1 << 20, BATCH_BYTES = 8 << 20, MOST_TENSORS = 700, UNTOUCHED = 0xEE };

static const mfab_dtype_t BYTE = {MFAB_DTYPE_UINT, 8, 1};

static unsigned char source[SOURCE_BYTES];
static unsigned char *device_source;
static unsigned char *device_batch;
static mfab_tensor_t tensors[MOST_TENSORS];

static void set_up(void) {
  uint64_t seed = 1;
  for (size_t i = 0; i < sizeof source; i++)
    source[i] = (unsigned char)(test_random(&seed) % 255 + 1);
  device_source = test_alloc(MFAB_MEMORY_DEVICE, SOURCE_BYTES);
  device_batch = test_alloc(MFAB_MEMORY_DEVICE, BATCH_BYTES);
  test_copy(device_source, source, SOURCE_BYTES);
}

static void tear_down(void) {
  test_free(MFAB_MEMORY_DEVICE, device_source);
  test_free(MFAB_MEMORY_DEVICE, device_batch);
}

static void expect_slot(const mfab_tensor_t *tensor, const mfab_tensor_t *batch, unsigned char *slot) {
  int64_t bytes = batch->dtype.bits / 8;
  for (int64_t element = 0; element < batch->strides[0]; element++) {
    int64_t offset = 0;
    bool inside = true;
    for (uint32_t dim = 0; dim < tensor->ndim; dim++) {
      int64_t index = element / batch->strides[dim + 1] % batch->shape[dim + 1];
      inside &= index < tensor->shape[dim];
      offset += index * tensor->strides[dim] * bytes;
    }
    if (inside)
      memcpy(slot + element * bytes, source + ((unsigned char *)tensor->data - device_source) + offset,
             bytes);
    else
      memset(slot + element * bytes, 0, bytes);
  }
}

/* The batch has one slot to spare, which must stay as it was. */
static void check_stack(uint32_t count, const int64_t *slot_shape) {
  int64_t shape[MFAB_MAX_DIMS] = {count + 1};
  mfab_tensor_t batch;
  memcpy(shape + 1, slot_shape, tensors->ndim * sizeof *shape);
  assert_ok(mfab_tensor_dense(&batch, device_batch, tensors->dtype, tensors->ndim + 1, shape));
  size_t slot_bytes = (size_t)batch.strides[0] * batch.dtype.bits / 8;
  size_t bytes = (count + 1) * slot_bytes;
  ck_assert_uint_le(bytes, BATCH_BYTES);
  unsigned char *expected = malloc(2 * bytes);
  ck_assert_ptr_nonnull(expected);
  memset(expected, UNTOUCHED, bytes);
  for (uint32_t i = 0; i < count; i++)
    expect_slot(&tensors[i], &batch, expected + i * slot_bytes);
  assert_ok(mfab_memory_fill(test_device, device_batch, UNTOUCHED, bytes, test_stream));
  assert_ok(mfab_batch_stack(test_device, tensors, count, &batch, test_stream));
  test_copy(expected + bytes, device_batch, bytes);
  ck_assert(memcmp(expected, expected + bytes, bytes) == 0);
  free(expected);
}

START_TEST(edge_tiles_are_padded_with_zeros) {
  enum { WIDTH = 400, HEIGHT = 300, SIDE = 64 };
  uint32_t count = 0;
  for (int64_t y = 0; y < HEIGHT; y += SIDE)
    for (int64_t x = 0; x < WIDTH; x += SIDE)
      tensors[count++] = (mfab_tensor_t){
          .data = device_source + y * WIDTH + x,
          .dtype = BYTE,
          .ndim = 3,
          .shape = {3, y + SIDE > HEIGHT ? HEIGHT - y : SIDE, x + SIDE > WIDTH ? WIDTH - x : SIDE},
          .strides = {WIDTH * HEIGHT, WIDTH, 1}};
  check_stack(count, (int64_t[]){3, SIDE, SIDE});
}
END_TEST

START_TEST(more_tensors_than_one_launch_takes_keep_their_order) {
  for (uint32_t i = 0; i < MOST_TENSORS; i++)
    assert_ok(mfab_tensor_dense(&tensors[i], device_source + i * 48, BYTE, 2, (int64_t[]){4, 12}));
  check_stack(MOST_TENSORS, (int64_t[]){4, 12});
}
END_TEST

static mfab_tensor_t random_tensor(uint64_t *seed, mfab_dtype_t dtype, uint32_t ndim, const int64_t *slot) {
  mfab_tensor_t tensor = {.dtype = dtype, .ndim = ndim};
  tensor.data = device_source + SOURCE_BYTES / 2 + test_random(seed) % 8 * dtype.bits / 8;
  int64_t dense = 1;
  for (uint32_t dim = ndim; dim-- > 0; dense *= tensor.shape[dim]) {
    tensor.shape[dim] = test_random(seed) % 3 ? slot[dim] : (int64_t)(test_random(seed) % (slot[dim] + 1));
    tensor.strides[dim] = test_random(seed) % 3 ? dense : (int64_t)(test_random(seed) % 129) - 64;
  }
  return tensor;
}

START_TEST(any_shapes_and_strides_match_the_reference) {
  uint64_t seed = 7;
  for (int trial = 0; trial < 150; trial++) {
    mfab_dtype_t dtype = {MFAB_DTYPE_UINT, (uint8_t)(8 << test_random(&seed) % 4), 1};
    uint32_t ndim = test_random(&seed) % (MFAB_BATCH_MAX_DIMS + 1);
    uint32_t count = 1 + test_random(&seed) % 40;
    int64_t slot[MFAB_BATCH_MAX_DIMS];
    for (uint32_t dim = 0; dim < MFAB_BATCH_MAX_DIMS; dim++)
      slot[dim] = 1 + (int64_t)(test_random(&seed) % 8);
    for (uint32_t i = 0; i < count; i++)
      tensors[i] = random_tensor(&seed, dtype, ndim, slot);
    check_stack(count, slot);
  }
}
END_TEST

START_TEST(bad_input_is_named_and_nothing_is_written) {
  mfab_tensor_t batch;
  mfab_tensor_t good;
  assert_ok(mfab_tensor_dense(&batch, device_batch, BYTE, 3, (int64_t[]){2, 4, 4}));
  assert_ok(mfab_tensor_dense(&good, device_source, BYTE, 2, (int64_t[]){4, 4}));
#define assert_refused(change, status, text)                                                                 \
  do {                                                                                                       \
    mfab_tensor_t into = batch;                                                                              \
    tensors[0] = tensors[1] = good;                                                                          \
    (change);                                                                                                \
    assert_error(mfab_batch_stack(test_device, tensors, 2, &into, test_stream), status, text);               \
  } while (0)
  assert_refused(tensors[1].shape[1] = 5, MFAB_ERR_ARGUMENT, "tensor 1 does not fit");
  assert_refused(tensors[1].dtype.code = MFAB_DTYPE_INT, MFAB_ERR_ARGUMENT, "dtype");
  assert_refused(tensors[1].ndim = 1, MFAB_ERR_ARGUMENT, "1 dimensions");
  assert_refused(tensors[1].data = NULL, MFAB_ERR_ARGUMENT, "no data");
  assert_refused(tensors[1].strides[0] = INT64_MIN, MFAB_ERR_ARGUMENT, "overflow");
  assert_refused(into.shape[0] = 1, MFAB_ERR_ARGUMENT, "1 slots for 2");
  assert_refused(into.strides[1] = 8, MFAB_ERR_ARGUMENT, "dense");
  assert_refused(into.dtype.bits = 4, MFAB_ERR_ARGUMENT, "whole bytes");
  assert_refused(into.shape[1] = INT64_C(1) << 30, MFAB_ERR_LIMIT, "2 GiB");
  assert_refused(into.ndim = 6, MFAB_ERR_LIMIT, "6 dimensions");
  assert_error(mfab_batch_stack(test_device, NULL, 1, &batch, test_stream), MFAB_ERR_ARGUMENT, "null");
  assert_ok(mfab_batch_stack(test_device, NULL, 0, &batch, test_stream));
  unsigned char written[32];
  test_copy(written, device_batch, sizeof written);
  ck_assert_mem_eq(written, (unsigned char[32]){0}, sizeof written);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("batch");
  TCase *cases = tcase_create("stack");
  tcase_add_checked_fixture(cases, set_up, tear_down);
  tcase_add_test(cases, edge_tiles_are_padded_with_zeros);
  tcase_add_test(cases, more_tensors_than_one_launch_takes_keep_their_order);
  tcase_add_test(cases, any_shapes_and_strides_match_the_reference);
  tcase_add_test(cases, bad_input_is_named_and_nothing_is_written);
  suite_add_tcase(suite, cases);
  return suite;
}
