/* Kernel lanes between two ranks. Rank 0 pushes and rank 1 pops, unless a test says otherwise. */
#include "tests/transport/job.h"

#include <mailfab/detail/clock.cuh>
#include <mailfab/lane.cuh>

#include <cstdlib>
#include <initializer_list>

namespace {

constexpr uint64_t CAPACITY = 256;
constexpr unsigned BLOCK = 128;
constexpr unsigned GRID = 3;
constexpr uint64_t PATIENCE_NS = 10'000'000'000;

enum way { SINGLY, BY_WARP, BY_BLOCK, BY_GRID, WAYS };

struct result {
  uint64_t moved;
  uint64_t wrong;
};

mfab_lane_view_t view;
uint4 *buffer;
result *outcome;
uint64_t position; /* of the next record that this rank moves */

__device__ uint4 word_of(uint64_t first, size_t word, uint32_t record_bytes) {
  uint64_t index = first * (record_bytes / 16) + word;
  uint64_t mixed = (index + 1) * 0x9e3779b97f4a7c15U;
  return {uint32_t(index), uint32_t(index >> 32), uint32_t(mixed), uint32_t(mixed >> 32)};
}

/* Moves up to `count` records, which start at `first`, and checks those that it pops. */
template <class Group, class Move>
__device__ uint64_t move_checked(Group group, bool pushes, uint32_t record_bytes, uint4 *records,
                                 uint64_t first, uint64_t count, result *found, Move move) {
  for (size_t i = group.rank(); pushes && i < count * (record_bytes / 16); i += group.size())
    records[i] = word_of(first, i, record_bytes);
  uint64_t moved = move();
  for (size_t i = group.rank(); !pushes && i < moved * (record_bytes / 16); i += group.size()) {
    uint4 got = records[i];
    uint4 expected = word_of(first, i, record_bytes);
    if (got.x != expected.x || got.y != expected.y || got.z != expected.z || got.w != expected.w)
      found->wrong = 1;
  }
  group.sync();
  return moved;
}

template <class Group>
__device__ uint64_t move_bulk(mfab::lane &lane, Group group, bool pushes, uint4 *records, uint64_t first,
                              uint64_t count, result *found) {
  return move_checked(group, pushes, lane.record_bytes(), records, first, count, found, [&] {
    return pushes ? lane.try_push_bulk(group, records, count) : lane.try_pop_bulk(group, records, count);
  });
}

__device__ uint64_t move_singly(mfab::lane &lane, bool pushes, uint4 *records, uint64_t first, uint64_t count,
                                result *found) {
  mfab::warp warp;
  uint64_t moved = 0;
  while (moved < count &&
         move_checked(warp, pushes, lane.record_bytes(), records, first + moved, 1, found,
                      [&] { return pushes ? lane.try_push(warp, records) : lane.try_pop(warp, records); }))
    moved++;
  return moved;
}

__global__ void move_once(mfab_lane_view_t view, way how, bool pushes, uint4 *records, uint64_t first,
                          uint64_t count, result *found) {
  mfab::lane lane(view);
  uint64_t moved = how == SINGLY     ? move_singly(lane, pushes, records, first, count, found)
                   : how == BY_WARP  ? move_bulk(lane, mfab::warp(), pushes, records, first, count, found)
                   : how == BY_BLOCK ? move_bulk(lane, mfab::block(), pushes, records, first, count, found)
                                     : move_bulk(lane, mfab::grid(), pushes, records, first, count, found);
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == blockDim.x - 1)
    found->moved = moved;
}

/* One warp pushes and one pops, each in runs of changing length, singly and in bulk. */
__global__ void stream_both_ways(mfab_lane_view_t view, uint4 *records, uint64_t first, uint64_t total,
                                 result *found) {
  mfab::lane lane(view);
  bool pushes = blockIdx.x == 0;
  uint64_t deadline_ns = mfab_gpu_clock_ns() + PATIENCE_NS;
  uint64_t done = 0;
  records += blockIdx.x * CAPACITY * 16;
  for (uint32_t dice = blockIdx.x; done < total && __all_sync(~0U, mfab_gpu_clock_ns() < deadline_ns);) {
    dice = dice * 1664525 + 1013904223;
    uint64_t count = mfab_min(total - done, (dice >> 16) % 100 + 1);
    done += dice >> 31 ? move_singly(lane, pushes, records, first + done, count, found)
                       : move_bulk(lane, mfab::warp(), pushes, records, first + done, count, found);
  }
  if (!pushes)
    found->moved = done;
}

uint64_t collect() {
  ck_assert_int_eq(cudaGetLastError(), cudaSuccess);
  assert_ok(mfab_stream_finish(job.device, job.stream));
  ck_assert_uint_eq(outcome->wrong, 0);
  position += outcome->moved;
  return outcome->moved;
}

/* Collective. One rank tries to move `count` records, and must move `expected`. */
void step(bool pushes, int how, uint64_t count, uint64_t expected) {
  if (job.rank == (pushes ? 0 : 1)) {
    void *arguments[] = {&view, &how, &pushes, &buffer, &position, &count, &outcome};
    ck_assert_int_eq(cudaLaunchCooperativeKernel(reinterpret_cast<const void *>(move_once),
                                                 how == BY_GRID ? GRID : 1, how >= BY_BLOCK ? BLOCK : 32,
                                                 arguments, 0, static_cast<cudaStream_t>(job.stream)),
                     cudaSuccess);
    ck_assert_uint_eq(collect(), expected);
  }
  job_barrier();
}

void push(int how, uint64_t count, uint64_t expected) {
  step(true, how, count, expected);
}

void pop(int how, uint64_t count, uint64_t expected) {
  step(false, how, count, expected);
}

/* Collective. Sets both lanes as if they had carried this many records in bulk. The cells keep their tags. */
void skip_to(uint64_t records) {
  position = records;
  for (uint64_t *counter : {&view.here->published, &view.here->freed, &view.here->pushed, &view.here->popped})
    job_copy(counter, &position, sizeof position);
  job_barrier();
}

template <uint32_t RecordBytes>
void open_lanes() {
  mfab_fabric_options_t options = {};
  mfab_device_info_t info = {sizeof info};
  options.record_bytes = RecordBytes;
  options.lane_bytes = CAPACITY * RecordBytes;
  job_open(options);
  assert_ok(mfab_device_get_info(job.device, &info));
  ck_assert_int_eq(cudaSetDevice(info.ordinal), cudaSuccess);
  if (job_link(0, 1).kind != MFAB_LINK_P2P) {
    job_close();
    test_skip("the two ranks have no p2p link");
  }
  assert_ok(mfab_fabric_attach_lane(job.fabric, job.next, MFAB_LANE_LAYOUT, &view));
  buffer = static_cast<uint4 *>(job_alloc(MFAB_MEMORY_DEVICE, 2 * CAPACITY * 256));
  outcome = static_cast<result *>(job_alloc(MFAB_MEMORY_PINNED, sizeof *outcome));
  position = 0;
}

void close_lanes() {
  job_free(MFAB_MEMORY_DEVICE, buffer);
  job_free(MFAB_MEMORY_PINNED, outcome);
  job_close();
}

} // namespace

START_TEST(a_lane_needs_its_layout_and_a_p2p_peer) {
  mfab_lane_view_t refused;
  assert_error(mfab_fabric_attach_lane(job.fabric, job.next, MFAB_LANE_LAYOUT + 1, &refused),
               MFAB_ERR_ARGUMENT, "layout");
  assert_error(mfab_fabric_attach_lane(job.fabric, job.rank, MFAB_LANE_LAYOUT, &refused),
               MFAB_ERR_UNAVAILABLE, "self");
}
END_TEST

START_TEST(every_way_to_push_meets_every_way_to_pop) {
  int pusher = _i / WAYS;
  int popper = _i % WAYS;
  pop(popper, 1, 0);
  push(pusher, 5, 5);
  pop(popper, 3, 3);
  push(pusher, CAPACITY + 9, CAPACITY - 2);
  push(pusher, 1, 0);
  pop(popper, CAPACITY + 9, CAPACITY);
}
END_TEST

/* A cell is written at 2^32 - 6 and would match again a lap of the tag later, unless it has been aged. */
START_TEST(positions_cross_32_bits_and_no_old_cell_comes_back) {
  constexpr uint64_t ERA = 1ULL << 30;
  for (uint64_t era = 1; era <= 8; era++) {
    skip_to(era * ERA - 6);
    pop(SINGLY, 1, 0);
    uint64_t singles = era == 4 || _i == 0 ? 4 : 0;
    if (singles > 0)
      push(SINGLY, singles, singles);
    push(_i == 0 ? SINGLY : BY_BLOCK, CAPACITY, CAPACITY - singles);
    pop(_i == 0 ? SINGLY : BY_GRID, CAPACITY + 1, CAPACITY);
  }
}
END_TEST

START_TEST(running_kernels_stream_both_ways_at_once) {
  uint64_t total = getenv("CUDA_MPS_PIPE_DIRECTORY") ? 300000 : 10000;
  skip_to((9ULL << 30) - total / 2);
  stream_both_ways<<<2, 32, 0, static_cast<cudaStream_t>(job.stream)>>>(view, buffer, position, total,
                                                                        outcome);
  ck_assert_uint_eq(collect(), total);
  job_barrier();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("lane");
  for (bool wide : {false, true}) {
    TCase *tests = tcase_create(wide ? "256 bytes" : "128 bytes");
    tcase_add_unchecked_fixture(tests, wide ? open_lanes<256> : open_lanes<128>, close_lanes);
    tcase_add_test(tests, a_lane_needs_its_layout_and_a_p2p_peer);
    tcase_add_loop_test(tests, every_way_to_push_meets_every_way_to_pop, 0, WAYS * WAYS);
    tcase_add_loop_test(tests, positions_cross_32_bits_and_no_old_cell_comes_back, wide, wide + 1);
    tcase_add_test(tests, running_kernels_stream_both_ways_at_once);
    suite_add_tcase(suite, tests);
  }
  return suite;
}
