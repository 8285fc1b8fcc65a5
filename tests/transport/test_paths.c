/* CUPTI's record of what the GPU really did with a batch of tiles. */
#include "tests/transport/job.h"

#include <cuda_runtime_api.h>
#include <cupti.h>
#include <stdlib.h>

enum { TILES = 16, TILE_BYTES = 12 << 10, PITCH = 16 << 10, RECORD_BUFFER_BYTES = 1 << 20 };

static uint64_t host_bytes;
static uint64_t device_operations;

static void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records) {
  *buffer = malloc(RECORD_BUFFER_BYTES);
  *bytes = *buffer ? RECORD_BUFFER_BYTES : 0;
  *most_records = 0;
}

static void CUPTIAPI read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes,
                                 size_t used) {
  (void)context;
  (void)stream;
  (void)bytes;
  for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    const CUpti_ActivityMemcpy *copy = (const CUpti_ActivityMemcpy *)record; /* every version starts alike */
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY && copy->copyKind != CUPTI_ACTIVITY_MEMCPY_KIND_DTOD)
      host_bytes += copy->bytes;
    else
      device_operations++;
  }
  free(buffer);
}

static void watch(bool on) {
  CUptiResult (*change)(CUpti_ActivityKind) = on ? cuptiActivityEnable : cuptiActivityDisable;
  ck_assert_int_eq(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), CUPTI_SUCCESS);
  ck_assert_int_eq(change(CUPTI_ACTIVITY_KIND_MEMCPY), CUPTI_SUCCESS);
  ck_assert_int_eq(change(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL), CUPTI_SUCCESS);
  if (on)
    host_bytes = device_operations = 0;
}

/* The last shows that a crossing would be seen. */
static const struct {
  mfab_link_kind_t transport;
  bool to_self;
  bool copies;
  uint64_t kernels;
  uint64_t host_bytes;
} paths[] = {{MFAB_LINK_P2P, true, false, 0, 0},
             {MFAB_LINK_P2P, false, false, 0, 0},
             {MFAB_LINK_P2P, false, true, 1, 0},
             {MFAB_LINK_MPI, false, false, 1, (uint64_t)TILES *TILE_BYTES}};

START_TEST(tile_bytes_cross_to_the_host_only_on_the_mpi_link) {
  mfab_pool_t *pool = NULL;
  uint8_t *frame = NULL;
  mfab_item_t items[TILES];
  mfab_lease_t leases[TILES];
  job_open((mfab_fabric_options_t){.transport = paths[_i].transport, .copy_tensors = paths[_i].copies});
  assert_ok(mfab_fabric_create_pool(job.fabric, (size_t)TILES * PITCH, 1, &pool));
  assert_ok(mfab_pool_try_acquire(pool, (void **)&frame, job.stream));
  for (size_t i = 0; i < TILES; i++) {
    items[i] = job_bytes_item(frame + i * PITCH, TILE_BYTES, (uint64_t)job.rank * TILES + i);
    job_fill(frame + i * PITCH, TILE_BYTES, items[i].tag);
  }
  watch(true);
  assert_ok(mfab_fabric_agree(job.fabric, MFAB_OK));
  job_send(paths[_i].to_self ? job.rank : job.next, items, TILES, NULL);
  for (size_t i = 0; i < TILES; i++)
    leases[i] = job_pop();
  job_barrier();
  watch(false);
  ck_assert_uint_eq(host_bytes, paths[_i].host_bytes);
  ck_assert_uint_eq(device_operations, paths[_i].kernels);
  for (size_t i = 0; i < TILES; i++) {
    struct cudaPointerAttributes facts;
    ck_assert_int_eq(cudaPointerGetAttributes(&facts, leases[i].item.tensor.data), cudaSuccess);
    ck_assert_int_eq(facts.type, cudaMemoryTypeDevice);
    job_expect_bytes(&leases[i].item, TILE_BYTES, (uint64_t)leases[i].item.origin * TILES + i);
    job_release(&leases[i]);
  }
  job_close();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("paths");
  TCase *tests = tcase_create("paths");
  if (test_backend != MFAB_BACKEND_CUDA ||
      cuptiActivityRegisterCallbacks(lend_buffer, read_buffer) != CUPTI_SUCCESS ||
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) != CUPTI_SUCCESS)
    test_skip("CUPTI cannot watch this GPU");
  tcase_add_loop_test(tests, tile_bytes_cross_to_the_host_only_on_the_mpi_link, 0,
                      sizeof paths / sizeof *paths);
  suite_add_tcase(suite, tests);
  return suite;
}
