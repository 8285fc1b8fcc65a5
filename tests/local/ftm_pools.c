/* Pools, and the holds that tensors take on their blocks. */
#include "tests/local/cases.h"

#include <mailfab/pool.h>

static mfab_pool_t *make_pool(size_t block_bytes, uint32_t blocks) {
  mfab_pool_t *pool = NULL;
  assert_ok(mfab_pool_create(test_device, block_bytes, blocks, &pool));
  return pool;
}

static unsigned char *acquire(mfab_pool_t *pool) {
  void *block = NULL;
  assert_ok(mfab_pool_try_acquire(pool, &block, test_stream));
  return block;
}

static mfab_item_t item_at(uint64_t tag, void *data) {
  mfab_item_t item = item_tagged(tag);
  item.tensor.data = data;
  return item;
}

START_TEST(blocks_are_aligned_apart_and_run_out) {
  mfab_pool_t *pool = make_pool(300, 3);
  unsigned char *blocks[3];
  void *none = NULL;
  for (int i = 0; i < 3; i++) {
    blocks[i] = acquire(pool);
    ck_assert_uint_eq((uintptr_t)blocks[i] % 256, 0);
    assert_ok(mfab_memory_fill(test_device, blocks[i], i, 300, test_stream));
  }
  assert_status(mfab_pool_try_acquire(pool, &none, test_stream), MFAB_EMPTY);
  for (int i = 0; i < 3; i++) {
    unsigned char bytes[300];
    test_copy(bytes, blocks[i], sizeof bytes);
    ck_assert(bytes[0] == i && bytes[299] == i);
  }
  assert_ok(mfab_pool_release(pool, blocks[1], test_stream));
  ck_assert_ptr_eq(acquire(pool), blocks[1]);
  assert_ok(mfab_pool_destroy(pool));
}
END_TEST

START_TEST(a_frame_is_held_until_its_last_tile_has_ended) {
  mfab_pool_t *pool = make_pool(1024, 1);
  mfab_ftm_t *ftm = make_placed_ftm(3, _i);
  unsigned char *frame = acquire(pool);
  for (uint64_t tag = 0; tag < 4; tag++) {
    mfab_item_t tile = item_at(tag, frame + tag * 64);
    tile.ttl = tag == 2;
    assert_status(mfab_ftm_try_push(ftm, &tile, NULL, test_stream), tag < 3 ? MFAB_OK : MFAB_FULL);
  }
  assert_ok(mfab_pool_release(pool, frame, test_stream));
  release_now(ftm, expect_tag(ftm, 0));
  mfab_lease_t lease = expect_tag(ftm, 1);
  assert_ok(mfab_ftm_tick(ftm, 1));
  expect_no_item(ftm);
  ck_assert_ptr_eq(lease.item.tensor.data, frame + 64);
  ck_assert_uint_eq(mfab_pool_available(pool), 0);
  assert_error(mfab_pool_destroy(pool), MFAB_ERR_STATE, "still holds 1");
  release_now(ftm, lease);
  ck_assert_uint_eq(mfab_pool_available(pool), 1);
  assert_ok(mfab_ftm_destroy(ftm));
  assert_ok(mfab_pool_destroy(pool));
}
END_TEST

START_TEST(a_tensor_must_lie_within_a_held_block) {
  mfab_pool_t *pool = make_pool(256, 2);
  mfab_ftm_t *ftm = make_placed_ftm(3, _i);
  unsigned char *block = acquire(pool);
  assert_error(push_item(ftm, item_at(0, block + 196)), MFAB_ERR_ARGUMENT, "past the end");
  assert_ok(push_item(ftm, item_at(0, block + 192)));
  release_now(ftm, expect_tag(ftm, 0));
  assert_ok(mfab_pool_release(pool, block, test_stream));
  assert_error(push_item(ftm, item_at(1, block)), MFAB_ERR_STATE, "was released");
  ck_assert_uint_eq(ftm_stats(ftm).offered, 1);
  ck_assert_uint_eq(mfab_pool_available(pool), 2);
  assert_ok(mfab_ftm_destroy(ftm));
  assert_ok(mfab_pool_destroy(pool));
}
END_TEST

START_TEST(bad_calls_on_a_pool_are_named_and_change_nothing) {
  mfab_pool_t *pool = NULL;
  void *none = NULL;
  assert_error(mfab_pool_create(NULL, 1, 1, &pool), MFAB_ERR_ARGUMENT, "device is null");
  assert_error(mfab_pool_create(test_device, 0, 1, &pool), MFAB_ERR_ARGUMENT, "size of 0");
  assert_error(mfab_pool_create(test_device, 1, 0, &pool), MFAB_ERR_ARGUMENT, "0 blocks");
  assert_error(mfab_pool_create(test_device, SIZE_MAX, 2, &pool), MFAB_ERR_ARGUMENT, "size of");
  assert_error(mfab_pool_create(test_device, 1, MFAB_POOL_MAX_BLOCKS + 1, &pool), MFAB_ERR_LIMIT, "at most");
  assert_status(mfab_pool_create(test_device, 1ULL << 40, 64, &pool), MFAB_ERR_MEMORY);
  assert_error(mfab_pool_try_acquire(NULL, &none, test_stream), MFAB_ERR_ARGUMENT, "pool is null");
  assert_error(mfab_pool_destroy(NULL), MFAB_ERR_ARGUMENT, "pool is null");
  pool = make_pool(512, 2);
  unsigned char *block = acquire(pool);
  assert_error(mfab_pool_release(pool, block + 256, test_stream), MFAB_ERR_ARGUMENT, "not a block");
  assert_error(mfab_pool_release(pool, tensor_memory, test_stream), MFAB_ERR_ARGUMENT, "not a block");
  assert_ok(mfab_pool_release(pool, block, test_stream));
  assert_error(mfab_pool_release(pool, block, test_stream), MFAB_ERR_STATE, "released already");
  ck_assert_uint_eq(mfab_pool_available(pool), 2);
  assert_ok(mfab_pool_destroy(pool));
}
END_TEST

void add_ftm_pools(Suite *suite) {
  TCase *tests = add_ftm_case(suite, "pools");
  tcase_add_test(tests, blocks_are_aligned_apart_and_run_out);
  tcase_add_loop_test(tests, a_frame_is_held_until_its_last_tile_has_ended, 0, placement_count());
  tcase_add_loop_test(tests, a_tensor_must_lie_within_a_held_block, 0, placement_count());
  tcase_add_test(tests, bad_calls_on_a_pool_are_named_and_change_nothing);
}
