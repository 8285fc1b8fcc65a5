/* Tiles between running kernels on two ranks, whose hosts sit in a CUDA call meanwhile. */
#include "tests/fabric/tiles/rig.h"

#include "manual_tiles.cuh"

#include <mailfab/detail/clock.cuh>

#include <cstdlib>

namespace {

#define assert_cuda(call) ck_assert_str_eq(cudaGetErrorName(call), "cudaSuccess")

constexpr uint64_t PATIENCE_NS = 10'000'000'000;
constexpr uint32_t WORDS = TILE_BYTES / 8;

struct result {
  uint64_t popped;
  uint64_t sum; /* of the tags */
  uint64_t ended;
  uint64_t wrong;
};

cudaStream_t stream() {
  return static_cast<cudaStream_t>(job.stream);
}

/* Every other word of a slot's two tiles, so that a carried tile has to be gathered. */
__device__ void lend_one(const mfab::tiles &tiles, int peer, uint32_t slot, uint64_t *memory, uint64_t tag,
                         result *found) {
  uint64_t *tile = memory + slot * 2 * WORDS;
  for (uint32_t word = 0; word < WORDS; word++)
    tile[2 * word] = tag * WORDS + word;
  mfab_item_t item = {{tile, {MFAB_DTYPE_UINT, 64, 1}, 1, {WORDS}, {2}}, tag};
  mfab_add(&found->wrong, tiles.try_lend(peer, slot, item) != MFAB_OK);
}

__device__ void borrow_one(const mfab::tiles &tiles, result *found) {
  mfab_lease_t lease;
  if (tiles.try_pop(&lease) != MFAB_OK)
    return;
  const uint64_t *tile = static_cast<const uint64_t *>(lease.item.tensor.data);
  uint64_t wrong = 0;
  for (uint32_t word = 0; word < WORDS; word++)
    wrong += tile[word * lease.item.tensor.strides[0]] != lease.item.tag * WORDS + word;
  mfab_add(&found->wrong, wrong + (tiles.release(lease.id, 1) != MFAB_OK));
  mfab_add(&found->sum, lease.item.tag);
  mfab_add(&found->popped, 1);
}

/* Each thread has a slot. */
__global__ void stream_both_ways(mfab_tiles_view_t from, int peer, uint64_t *memory, uint32_t laps,
                                 result *found) {
  mfab::tiles tiles(from);
  uint32_t slot = blockIdx.x * blockDim.x + threadIdx.x;
  uint64_t deadline_ns = mfab_gpu_clock_ns() + PATIENCE_NS;
  uint32_t lent = 0;
  uint32_t ended = 0;
  while ((ended < laps || mfab_load(&found->popped) < laps * SLOTS) && mfab_gpu_clock_ns() < deadline_ns) {
    if (lent == ended && lent < laps)
      lend_one(tiles, peer, slot, memory, lent++ * SLOTS + slot, found);
    borrow_one(tiles, found);
    ended += tiles.try_reclaim(slot) == MFAB_OK;
  }
  mfab_add(&found->ended, ended);
}

/* Lends one word as a long tile, checks the peer's, and waits for its own to end. */
__global__ void swap_long_tiles(mfab_tiles_view_t from, int peer, uint64_t *word, result *found) {
  constexpr int64_t LONG_WORDS = 1 << 20;
  mfab::tiles tiles(from);
  mfab_lease_t lease;
  uint64_t deadline_ns = mfab_gpu_clock_ns() + PATIENCE_NS;
  *word = 77;
  found->wrong = tiles.try_lend(peer, 0, {{word, {MFAB_DTYPE_UINT, 64, 1}, 1, {LONG_WORDS}, {0}}}) != MFAB_OK;
  while (!found->popped && mfab_gpu_clock_ns() < deadline_ns)
    found->popped = tiles.try_pop(&lease) == MFAB_OK;
  if (found->popped) {
    const mfab_tensor_t &tile = lease.item.tensor;
    found->sum = static_cast<const uint64_t *>(tile.data)[(LONG_WORDS - 1) * tile.strides[0]];
    found->wrong += tiles.release(lease.id) != MFAB_OK;
  }
  while (!found->ended && mfab_gpu_clock_ns() < deadline_ns)
    found->ended = tiles.try_reclaim(0) == MFAB_OK;
}

void open_on(mfab_link_kind_t transport, bool copies = false) {
  mfab_fabric_options_t options = {};
  mfab_device_info_t info = {sizeof info};
  options.transport = transport;
  options.copy_tensors = copies;
  rig_open(options);
  assert_ok(mfab_device_get_info(job.device, &info));
  assert_cuda(cudaSetDevice(info.ordinal));
}

} // namespace

/* A copy this long makes the fabric take staging memory while the kernels run. */
START_TEST(a_long_tile_arrives_while_its_lender_spins) {
  result *found = static_cast<result *>(job_alloc(MFAB_MEMORY_PINNED, sizeof *found));
  job_barrier();
  swap_long_tiles<<<1, 1, 0, stream()>>>(region_view, job.next, reinterpret_cast<uint64_t *>(region), found);
  assert_cuda(cudaStreamSynchronize(stream()));
  ck_assert_uint_eq(found->wrong, 0);
  ck_assert_uint_eq(found->sum, 77);
  ck_assert_uint_eq(found->ended, 1);
  job_barrier();
  job_free(MFAB_MEMORY_PINNED, found);
}
END_TEST

/* A lap takes far longer where tiles are carried, or where ranks take turns on a GPU. */
START_TEST(running_kernels_lend_both_ways_at_once) {
  bool quick = getenv("CUDA_MPS_PIPE_DIRECTORY") && job_traffic().tensors_sent == 0;
  uint32_t laps = quick ? 2000 : 10;
  uint64_t total = laps * SLOTS;
  result found = {};
  result *counts = static_cast<result *>(job_alloc(MFAB_MEMORY_DEVICE, sizeof found));
  job_barrier();
  stream_both_ways<<<SLOTS / 4, 4, 0, stream()>>>(region_view, job.next, reinterpret_cast<uint64_t *>(region),
                                                  laps, counts);
  assert_cuda(cudaStreamSynchronize(stream()));
  job_copy(&found, counts, sizeof found);
  ck_assert_uint_eq(found.wrong, 0);
  ck_assert_uint_eq(found.popped, total);
  ck_assert_uint_eq(found.ended, total);
  ck_assert_uint_eq(found.sum, total * (total - 1) / 2);
  job_barrier();
  job_free(MFAB_MEMORY_DEVICE, counts);
}
END_TEST

START_TEST(the_manuals_kernels_replay_in_a_graph) {
  constexpr int COLUMNS = 16;
  float rows[SLOTS * COLUMNS];
  float *sums = static_cast<float *>(job_alloc(MFAB_MEMORY_PINNED, SLOTS * sizeof *sums));
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  assert_cuda(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal));
  lend_rows<<<1, SLOTS, 0, stream()>>>(region_view, job.next, reinterpret_cast<float *>(region), COLUMNS);
  sum_rows<<<1, SLOTS, 0, stream()>>>(region_view, sums);
  assert_cuda(cudaStreamEndCapture(stream(), &graph));
  assert_cuda(cudaGraphInstantiate(&replay, graph, 0));
  for (int lap = 1; lap <= 3; lap++) {
    for (int i = 0; i < SLOTS * COLUMNS; i++)
      rows[i] = float(lap + i / COLUMNS + job.rank);
    job_copy(region, rows, sizeof rows);
    job_barrier();
    assert_cuda(cudaGraphLaunch(replay, stream()));
    assert_cuda(cudaStreamSynchronize(stream()));
    for (int row = 0; row < SLOTS; row++)
      ck_assert_float_eq(sums[row], float(COLUMNS * (lap + row + job.previous)));
    job_flush();
  }
  job_barrier();
  assert_cuda(cudaGraphExecDestroy(replay));
  assert_cuda(cudaGraphDestroy(graph));
  job_free(MFAB_MEMORY_PINNED, sums);
}
END_TEST

Suite *test_suite(void) {
  const struct {
    const char *name;
    SFun open;
  } wirings[] = {{"p2p", [] { open_on(MFAB_LINK_P2P); }},
                 {"copy", [] { open_on(MFAB_LINK_P2P, true); }},
                 {"mpi", [] { open_on(MFAB_LINK_MPI); }},
                 {"nccl", [] { open_on(MFAB_LINK_NCCL); }}};
  Suite *suite = suite_create("tile kernels");
  for (const auto &wiring : wirings) {
    TCase *tests = tcase_create(wiring.name);
    tcase_set_tags(tests, wiring.name);
    tcase_add_unchecked_fixture(tests, wiring.open, rig_close);
    tcase_add_test(tests, a_long_tile_arrives_while_its_lender_spins);
    tcase_add_test(tests, running_kernels_lend_both_ways_at_once);
    tcase_add_test(tests, the_manuals_kernels_replay_in_a_graph);
    suite_add_tcase(suite, tests);
  }
  return suite;
}
