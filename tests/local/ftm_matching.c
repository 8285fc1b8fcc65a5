/* Pops by tag and origin, the bound in bytes, and descriptors. */
#include "tests/local/cases.h"

#include <fcntl.h>
#include <poll.h>

static const mfab_match_t TAG_2 = {.by_tag = true, .tag = 2};

static mfab_status_t try_pop(mfab_ftm_t *ftm, mfab_match_t match, mfab_lease_t *lease) {
  return mfab_ftm_try_pop_matching(ftm, &match, lease, 1, &(uint32_t){0}, test_stream);
}

static mfab_status_t push_sized(mfab_ftm_t *ftm, uint64_t tag, int64_t bytes, float score) {
  mfab_item_t item = item_tagged(tag);
  item.tensor.shape[0] = bytes / 4;
  item.score = score;
  return push_item(ftm, item);
}

static bool is_readable(int descriptor) {
  struct pollfd wanted = {.fd = descriptor, .events = POLLIN};
  ck_assert_int_ge(poll(&wanted, 1, 0), 0);
  return wanted.revents == POLLIN;
}

enum { MODEL_CAPACITY = 12 };

typedef struct model {
  mfab_item_t waiting[MODEL_CAPACITY];
  uint32_t depth;
} model_t;

static bool matches(mfab_match_t match, const mfab_item_t *item) {
  return !(match.by_tag && item->tag != match.tag) && !(match.by_origin && item->origin != match.origin);
}

static void pop_beside_model(mfab_ftm_t *ftm, model_t *model, mfab_match_t match, uint32_t most) {
  mfab_lease_t leases[MODEL_CAPACITY];
  uint32_t popped = 0;
  uint32_t expected = 0;
  uint32_t kept = 0;
  mfab_status_t status = mfab_ftm_try_pop_matching(ftm, &match, leases, most, &popped, test_stream);
  for (uint32_t i = 0; i < model->depth; i++) {
    if (expected == most || !matches(match, &model->waiting[i])) {
      model->waiting[kept++] = model->waiting[i];
      continue;
    }
    ck_assert_uint_lt(expected, popped);
    ck_assert_uint_eq(leases[expected++].item.label, model->waiting[i].label);
  }
  ck_assert_uint_eq(popped, expected);
  assert_status(status, popped > 0 ? MFAB_OK : kept == MODEL_CAPACITY ? MFAB_FULL : MFAB_EMPTY);
  model->depth = kept;
  for (uint32_t i = 0; i < popped; i++)
    release_now(ftm, leases[i]);
}

START_TEST(matching_pops_and_a_watch_agree_with_a_plain_list) {
  mfab_ftm_t *ftm = make_ftm((mfab_ftm_options_t){.capacity = MODEL_CAPACITY});
  uint64_t state = 16;
  model_t model = {0};
  int descriptor = -1;
  assert_ok(mfab_ftm_watch(ftm, &TAG_2, &descriptor));
  for (uint64_t step = 0; step < 5000; step++) {
    mfab_item_t item = item_tagged(test_random(&state) % 5);
    item.origin = (int32_t)(test_random(&state) % 3);
    item.label = step;
    mfab_match_t match = {test_random(&state) % 4 > 0, test_random(&state) % 2, item.origin, item.tag};
    if (test_random(&state) % 2 == 0)
      pop_beside_model(ftm, &model, match, 1 + test_random(&state) % 3);
    else if (push_item(ftm, item) == MFAB_OK)
      model.waiting[model.depth++] = item;
    bool has_match = false;
    for (uint32_t i = 0; i < model.depth; i++)
      has_match |= model.waiting[i].tag == 2;
    if (!has_match) /* which also ends the alert of a full mailbox */
      pop_beside_model(ftm, &model, TAG_2, 1);
    ck_assert(is_readable(descriptor) == has_match);
    ck_assert_uint_eq(ftm_stats(ftm).waiting_bytes, 64 * (uint64_t)model.depth);
  }
  assert_ok(mfab_ftm_destroy(ftm));
  ck_assert_int_eq(fcntl(descriptor, F_GETFD), -1);
}
END_TEST

START_TEST(a_reader_hears_once_that_other_items_fill_the_mailbox) {
  mfab_ftm_t *ftm =
      make_ftm(_i ? (mfab_ftm_options_t){.capacity_bytes = 150} : (mfab_ftm_options_t){.capacity = 2});
  mfab_lease_t lease;
  int descriptor = -1;
  assert_ok(mfab_ftm_watch(ftm, &TAG_2, &descriptor));
  assert_ok(push_item(ftm, item_tagged(0)));
  ck_assert(!is_readable(descriptor));
  assert_ok(push_item(ftm, item_tagged(1)));
  assert_status(push_item(ftm, item_tagged(2)), MFAB_FULL);
  ck_assert(is_readable(descriptor));
  assert_status(try_pop(ftm, TAG_2, &lease), MFAB_FULL);
  ck_assert_ptr_nonnull(strstr(mfab_last_error(), "2 other items waiting"));
  assert_status(push_item(ftm, item_tagged(2)), MFAB_FULL);
  ck_assert(!is_readable(descriptor));
  release_now(ftm, expect_tag(ftm, 0));
  assert_status(try_pop(ftm, TAG_2, &lease), MFAB_EMPTY);
  assert_ok(mfab_ftm_unwatch(ftm, descriptor));
  assert_status(mfab_ftm_unwatch(ftm, descriptor), MFAB_ERR_ARGUMENT);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(a_watch_follows_items_that_were_there_and_that_expire) {
  mfab_ftm_t *ftm = make_ftm((mfab_ftm_options_t){0});
  mfab_item_t item = item_tagged(0);
  int descriptor = -1;
  item.ttl = 1;
  assert_ok(push_item(ftm, item));
  assert_ok(mfab_ftm_watch(ftm, NULL, &descriptor));
  ck_assert(is_readable(descriptor));
  assert_ok(mfab_ftm_tick(ftm, 1));
  ck_assert(!is_readable(descriptor));
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(waiting_and_leased_bytes_count_and_a_larger_tensor_goes_in_alone) {
  mfab_ftm_t *ftm = make_ftm((mfab_ftm_options_t){.capacity_bytes = 1000});
  assert_ok(push_sized(ftm, 0, 600, 0));
  mfab_lease_t lease = expect_tag(ftm, 0);
  assert_status(push_sized(ftm, 1, 404, 0), MFAB_FULL);
  assert_ok(push_sized(ftm, 2, 400, 0));
  mfab_ftm_stats_t stats = ftm_stats(ftm);
  ck_assert(stats.capacity_bytes == 1000 && stats.waiting_bytes == 400 && stats.leased_bytes == 600);
  release_now(ftm, lease);
  assert_status(push_sized(ftm, 3, 2000, 0), MFAB_FULL);
  release_now(ftm, expect_tag(ftm, 2));
  assert_ok(push_sized(ftm, 4, 2000, 0));
  assert_status(push_sized(ftm, 5, 4, 0), MFAB_FULL);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(the_lowest_scores_are_dropped_until_the_bytes_fit) {
  mfab_ftm_t *ftm = make_ftm((mfab_ftm_options_t){.capacity_bytes = 1000, .overflow = MFAB_OVERFLOW_DROP});
  assert_ok(push_sized(ftm, 0, 300, 0.2F));
  assert_ok(push_sized(ftm, 1, 300, 0.9F));
  assert_ok(push_sized(ftm, 2, 300, 0.1F));
  assert_ok(push_sized(ftm, 3, 600, 0.5F));
  mfab_lease_t lease = expect_tag(ftm, 1);
  assert_ok(push_sized(ftm, 4, 800, 1)); /* cannot fit beside the lease, so nothing is dropped for it */
  release_now(ftm, lease);
  release_now(ftm, expect_tag(ftm, 3));
  for (uint64_t tag = 0; tag <= 4; tag++)
    assert_heard_once(tag, tag % 2 ? MFAB_OUTCOME_RELEASED : MFAB_OUTCOME_DROPPED);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(a_mailbox_on_the_gpu_refuses_all_three) {
  mfab_ftm_options_t options = {.size = sizeof options, .placement = MFAB_PLACEMENT_GPU, .capacity_bytes = 1};
  mfab_ftm_t *ftm = NULL;
  assert_status(mfab_ftm_create(test_device, &options, &ftm), MFAB_ERR_ARGUMENT);
  ftm = make_placed_ftm(4, MFAB_PLACEMENT_GPU);
  assert_status(try_pop(ftm, TAG_2, &(mfab_lease_t){0}), MFAB_ERR_STATE);
  assert_status(mfab_ftm_watch(ftm, NULL, &(int){0}), MFAB_ERR_STATE);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

void add_ftm_matching(Suite *suite) {
  TCase *tests = add_ftm_case(suite, "matching");
  tcase_add_test(tests, matching_pops_and_a_watch_agree_with_a_plain_list);
  tcase_add_loop_test(tests, a_reader_hears_once_that_other_items_fill_the_mailbox, 0, 2);
  tcase_add_test(tests, a_watch_follows_items_that_were_there_and_that_expire);
  tcase_add_test(tests, waiting_and_leased_bytes_count_and_a_larger_tensor_goes_in_alone);
  tcase_add_test(tests, the_lowest_scores_are_dropped_until_the_bytes_fit);
  if (test_backend == MFAB_BACKEND_CUDA)
    tcase_add_test(tests, a_mailbox_on_the_gpu_refuses_all_three);
}
