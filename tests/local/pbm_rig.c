#include "tests/local/pbm_rig.h"

#include "local/ring/pbm_state.h"

#include <stdlib.h>

mfab_pbm_t *make_pbm(uint64_t capacity, uint32_t record_bytes) {
  mfab_pbm_options_t options = {.size = sizeof options, .capacity = capacity, .record_bytes = record_bytes};
  mfab_pbm_t *pbm = NULL;
  assert_ok(mfab_pbm_create(test_device, &options, &pbm));
  return pbm;
}

mfab_pbm_t *make_pbm_at(uint64_t capacity, uint32_t record_bytes, uint64_t position) {
  mfab_pbm_options_t options = {.size = sizeof options, .capacity = capacity, .record_bytes = record_bytes};
  mfab_pbm_t *pbm = NULL;
  assert_ok(
      mfab_pbm_create_shaped(test_device, &options, (mfab_ring_shape_t){.first_position = position}, &pbm));
  return pbm;
}

mfab_subscription_t *subscribe(mfab_pbm_t *pbm, mfab_delivery_t delivery) {
  mfab_subscription_t *subscription = NULL;
  assert_ok(mfab_pbm_subscribe(pbm, delivery, &subscription, test_stream));
  return subscription;
}

mfab_pbm_stats_t pbm_stats(mfab_pbm_t *pbm) {
  mfab_pbm_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_pbm_get_stats(pbm, &stats, test_stream));
  return stats;
}

mfab_subscription_stats_t subscription_stats(mfab_subscription_t *subscription) {
  mfab_subscription_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_subscription_get_stats(subscription, &stats, test_stream));
  return stats;
}

mfab_pbm_view_t push_view(mfab_pbm_t *pbm) {
  mfab_pbm_view_t view;
  assert_ok(mfab_pbm_attach(pbm, MFAB_RING_LAYOUT, &view));
  return view;
}

mfab_pbm_view_t pop_view(mfab_subscription_t *subscription) {
  mfab_pbm_view_t view;
  assert_ok(mfab_subscription_attach(subscription, MFAB_RING_LAYOUT, &view));
  return view;
}

void *host_alloc(size_t bytes) {
  void *memory = calloc(bytes + 1, 1);
  if (!memory)
    abort();
  return memory;
}

void fill_records(void *records, size_t record_bytes, uint64_t first_id, uint64_t count) {
  for (uint64_t i = 0; i < count; i++)
    record_fill((char *)records + i * record_bytes, record_bytes, first_id + i);
}

void assert_records(const void *records, size_t record_bytes, uint64_t first_id, uint64_t count) {
  for (uint64_t i = 0; i < count; i++) {
    const char *record = (const char *)records + i * record_bytes;
    if (!record_is_whole(record, record_bytes))
      ck_abort_msg("record %ju is torn", (uintmax_t)i);
    if (record_id(record) != first_id + i)
      ck_abort_msg("found id %ju for %ju", (uintmax_t)record_id(record), (uintmax_t)(first_id + i));
  }
}

uint64_t push_ids(mfab_pbm_t *pbm, uint64_t first_id, uint64_t count) {
  size_t bytes = pbm->ring.record_bytes;
  void *records = host_alloc(count * bytes);
  uint64_t pushed = UINT64_MAX;
  fill_records(records, bytes, first_id, count);
  mfab_status_t status = count == 1
                             ? mfab_pbm_try_push(pbm, records, bytes, &pushed, test_stream)
                             : mfab_pbm_try_push_bulk(pbm, records, bytes, count, &pushed, test_stream);
  free(records);
  assert_status(status, pushed == count ? MFAB_OK : MFAB_FULL);
  return pushed;
}

void expect_ids(mfab_subscription_t *subscription, uint64_t most, uint64_t first_id, uint64_t count) {
  size_t bytes = subscription->ring.record_bytes;
  void *records = host_alloc(most * bytes);
  uint64_t popped = UINT64_MAX;
  assert_status(most == 1 ? mfab_pbm_try_pop(subscription, records, &popped, test_stream)
                          : mfab_pbm_try_pop_bulk(subscription, records, most, &popped, test_stream),
                count > 0 ? MFAB_OK : MFAB_EMPTY);
  if (popped != count)
    ck_abort_msg("popped %ju records for %ju", (uintmax_t)popped, (uintmax_t)count);
  assert_records(records, bytes, first_id, count);
  free(records);
}

void finish_queued(mfab_status_t status) {
  if (test_backend == MFAB_BACKEND_CUDA)
    assert_status(status, MFAB_QUEUED);
  ck_assert_msg(status >= 0, "%s", mfab_last_error());
  assert_ok(mfab_stream_finish(test_device, test_stream));
}
