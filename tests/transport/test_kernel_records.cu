/* Kernels that push to all ranks and to one, and kernels that pop, while every host waits in CUDA. */
#include "tests/transport/job.h"

#include <mailfab/detail/clock.cuh>
#include <mailfab/device.cuh>

#include <vector>

namespace {

constexpr uint32_t MAILBOX = 512;
constexpr uint32_t RECORDS = 8 * MAILBOX + 37; /* from each sender, on each way */
constexpr uint32_t WAYS = 2;
constexpr uint32_t WORDS = 16;
constexpr uint32_t BLOCK = 64;
constexpr uint32_t BATCH = 45;
constexpr uint32_t RIVALS = 4; /* the blocks of a side that is a grid */
constexpr uint64_t PATIENCE_NS = 10000000000;
constexpr uint32_t FIRST_RELEASE_LAYOUT = 0x4d460002;

enum class style : uint8_t { thread, warp, bulk, in_place, grid };
constexpr int STYLES = 5;
constexpr mfab_link_kind_t LINKS[] = {MFAB_LINK_P2P, MFAB_LINK_NCCL, MFAB_LINK_MPI};

struct findings {
  unsigned long long popped;
  unsigned torn;
  unsigned out_of_order;
  unsigned late; /* threads that gave up */
};

struct exchange {
  mfab_pbm_view_t to[WAYS];
  mfab_pbm_view_t inbox;
  style how;
  uint32_t rank;
  uint32_t ways;
  uint32_t streams; /* a stream is the records of one sender on one way */
  uint64_t due;
  findings *found;
  unsigned *seen; /* by stream and record */
};

__device__ uint64_t word_of(uint64_t label, uint32_t word) {
  return word == 0 ? label : (label + word) * 0x9e3779b97f4a7c15;
}

__device__ void write(void *record, uint32_t stream, uint32_t index) {
  for (uint32_t word = 0; word < WORDS; word++)
    static_cast<uint64_t *>(record)[word] = word_of(uint64_t{stream} * RECORDS + index, word);
}

/* A lone consumer has seen every record of a stream but its latest batch. */
__device__ void note(const exchange &job, const void *record, uint32_t slack) {
  const uint64_t *words = static_cast<const uint64_t *>(record);
  uint64_t label = words[0];
  bool whole = label < uint64_t{job.streams} * RECORDS;
  for (uint32_t word = 1; word < WORDS; word++)
    whole &= words[word] == word_of(label, word);
  if (!whole)
    atomicAdd(&job.found->torn, 1);
  else if (job.how != style::grid && label % RECORDS >= slack && atomicAdd(&job.seen[label - slack], 0) == 0)
    atomicAdd(&job.found->out_of_order, 1);
  if (whole)
    atomicAdd(&job.seen[label], 1);
  atomicAdd(&job.found->popped, 1);
}

/* The whole block gives up together. */
__device__ bool is_late(const exchange &job, uint64_t deadline_ns) {
  bool late = __syncthreads_or(mfab_gpu_clock_ns() > deadline_ns);
  if (late)
    atomicAdd(&job.found->late, 1);
  return late;
}

/* Returns how many the block pushed, from `index` on. */
__device__ uint32_t push_in_order(style how, mfab::producer &out, uint32_t stream, uint32_t index) {
  __shared__ alignas(16) uint64_t records[BATCH][WORDS];
  uint32_t count = min(BATCH, RECORDS - index);
  if (how == style::in_place) {
    mfab::span slots = out.claim(mfab::block(), count);
    if (threadIdx.x < slots.count)
      write(out.record(slots, threadIdx.x), stream, index + threadIdx.x);
    out.publish(mfab::block(), slots);
    return slots.count;
  }
  if (threadIdx.x < count)
    write(records[threadIdx.x], stream, index + threadIdx.x);
  __syncthreads();
  if (how == style::bulk)
    return out.try_push_bulk(mfab::block(), records, count);
  bool pushed = false;
  if (how == style::thread && threadIdx.x == 0)
    pushed = out.try_push(records, sizeof *records);
  if (how == style::warp && threadIdx.x < 32)
    pushed = out.try_push(mfab::warp(), records, sizeof *records);
  return __syncthreads_or(pushed) ? 1 : 0;
}

__device__ void push(const exchange &job, uint32_t way, uint32_t rival, uint64_t deadline_ns) {
  mfab::producer out(job.to[way]);
  uint32_t stream = job.rank * WAYS + way;
  if (job.how != style::grid) {
    for (uint32_t index = 0; rival == 0 && index < RECORDS && !is_late(job, deadline_ns);)
      index += push_in_order(job.how, out, stream, index);
    return;
  }
  alignas(16) uint64_t record[WORDS];
  for (uint32_t index = rival * BLOCK + threadIdx.x;
       __syncthreads_or(index < RECORDS) && !is_late(job, deadline_ns);) {
    write(record, stream, index);
    if (index < RECORDS && out.try_push(record, sizeof record))
      index += RIVALS * BLOCK;
  }
}

__device__ void pop_some(const exchange &job, mfab::consumer &in) {
  __shared__ alignas(16) uint64_t records[BLOCK][WORDS];
  if (job.how == style::in_place) {
    mfab::span slots = in.claim(mfab::block(), BLOCK);
    if (threadIdx.x < slots.count)
      note(job, in.record(slots, threadIdx.x), BLOCK);
    in.release(mfab::block(), slots);
  } else if (job.how == style::bulk) {
    if (threadIdx.x < in.try_pop_bulk(mfab::block(), records, BLOCK))
      note(job, records[threadIdx.x], BLOCK);
  } else if (job.how == style::warp) {
    if (threadIdx.x < 32 && in.try_pop(mfab::warp(), records) && threadIdx.x == 0)
      note(job, records, 1);
  } else if ((job.how == style::grid || threadIdx.x == 0) && in.try_pop(records[threadIdx.x])) {
    note(job, records[threadIdx.x], 1);
  }
}

__device__ void pop(const exchange &job, uint32_t rival, uint64_t deadline_ns) {
  mfab::consumer in(job.inbox);
  if (rival > 0 && job.how != style::grid)
    return;
  while (!is_late(job, deadline_ns) && __syncthreads_and(atomicAdd(&job.found->popped, 0) < job.due))
    pop_some(job, in);
}

/* One launch has both sides, so neither waits for a second one to start. */
__global__ void run_exchange(const __grid_constant__ exchange job) {
  uint64_t deadline_ns = mfab_gpu_clock_ns() + PATIENCE_NS;
  if (blockIdx.y < job.ways)
    push(job, blockIdx.y, blockIdx.x, deadline_ns);
  else
    pop(job, blockIdx.x, deadline_ns);
}

void assert_cuda(cudaError_t error) {
  ck_assert_msg(error == cudaSuccess, "%s", cudaGetErrorString(error));
}

cudaStream_t stream() {
  return static_cast<cudaStream_t>(job.stream);
}

size_t seen_bytes(const exchange &work) {
  return size_t{work.streams} * RECORDS * sizeof *work.seen;
}

/* The first release has no view of a single peer. */
exchange open_exchange(mfab_link_kind_t link, style how, uint32_t layout, mfab_delivery_t delivery,
                       mfab_subscription_t **reader) {
  mfab_fabric_options_t options = {};
  options.transport = link;
  options.mailbox_records = MAILBOX;
  options.lane_bytes = uint64_t{MAILBOX} * WORDS * 8;
  job_open(options);
  exchange work = {};
  work.how = how;
  work.rank = job.rank;
  work.ways = layout == MFAB_RING_LAYOUT ? WAYS : 1;
  work.streams = job.ranks * WAYS;
  work.due = uint64_t{RECORDS} * (job.ranks - 1 + work.ways - 1);
  work.found = static_cast<findings *>(job_alloc(MFAB_MEMORY_DEVICE, sizeof(findings)));
  work.seen = static_cast<unsigned *>(job_alloc(MFAB_MEMORY_DEVICE, seen_bytes(work)));
  assert_ok(mfab_pbm_subscribe(mfab_fabric_inbox(job.fabric), delivery, reader, job.stream));
  assert_ok(mfab_subscription_attach(*reader, layout, &work.inbox));
  assert_ok(mfab_pbm_attach(mfab_fabric_outbox(job.fabric), layout, &work.to[0]));
  if (work.ways > 1)
    assert_ok(mfab_fabric_attach_peer(job.fabric, job.next, layout, &work.to[1]));
  cudaFuncAttributes loaded;
  assert_cuda(cudaFuncGetAttributes(&loaded, run_exchange));
  job_barrier();
  return work;
}

void close_exchange(const exchange &work) {
  job_flush();
  job_barrier();
  job_free(MFAB_MEMORY_DEVICE, work.found);
  job_free(MFAB_MEMORY_DEVICE, work.seen);
  job_close();
}

void launch(const exchange &work) {
  assert_cuda(cudaMemsetAsync(work.found, 0, sizeof *work.found, stream()));
  assert_cuda(cudaMemsetAsync(work.seen, 0, seen_bytes(work), stream()));
  run_exchange<<<dim3(RIVALS, work.ways + 1), BLOCK, 0, stream()>>>(work);
  assert_cuda(cudaGetLastError());
}

findings await(const exchange &work) {
  findings found;
  assert_cuda(cudaStreamSynchronize(stream()));
  job_copy(&found, work.found, sizeof found);
  ck_assert_msg(found.late == 0, "the kernel gave up with %llu of %llu records", found.popped,
                static_cast<unsigned long long>(work.due));
  return found;
}

void expect_each_record_once(const exchange &work) {
  findings found = await(work);
  std::vector<unsigned> seen(size_t{work.streams} * RECORDS);
  job_copy(seen.data(), work.seen, seen_bytes(work));
  ck_assert_uint_eq(found.torn, 0);
  ck_assert_uint_eq(found.out_of_order, 0);
  for (size_t label = 0; label < seen.size(); label++) {
    int sender = static_cast<int>(label / RECORDS / WAYS);
    bool is_due = label / RECORDS % WAYS == 0 ? sender != job.rank : work.ways > 1 && sender == job.previous;
    if (seen[label] != (is_due ? 1 : 0))
      ck_abort_msg("record %zu of rank %d came %u times", label % RECORDS, sender, seen[label]);
  }
}

} // namespace

START_TEST(every_record_arrives_once_and_in_order) {
  mfab_subscription_t *reader = nullptr;
  exchange work = open_exchange(LINKS[_i / STYLES], static_cast<style>(_i % STYLES), MFAB_RING_LAYOUT,
                                MFAB_DELIVERY_RELIABLE, &reader);
  launch(work);
  expect_each_record_once(work);
  close_exchange(work);
}
END_TEST

START_TEST(a_graph_replays_the_exchange) {
  mfab_subscription_t *reader = nullptr;
  exchange work = open_exchange(LINKS[_i], style::bulk, MFAB_RING_LAYOUT, MFAB_DELIVERY_RELIABLE, &reader);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  assert_cuda(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal));
  launch(work);
  assert_cuda(cudaStreamEndCapture(stream(), &graph));
  assert_cuda(cudaGraphInstantiate(&replay, graph, 0));
  for (int turn = 0; turn < 3; turn++) {
    job_barrier();
    assert_cuda(cudaGraphLaunch(replay, stream()));
    expect_each_record_once(work);
  }
  assert_cuda(cudaGraphExecDestroy(replay));
  assert_cuda(cudaGraphDestroy(graph));
  close_exchange(work);
}
END_TEST

START_TEST(views_of_the_first_release_reach_the_peers) {
  mfab_subscription_t *reader = nullptr;
  exchange work =
      open_exchange(LINKS[_i], style::grid, FIRST_RELEASE_LAYOUT, MFAB_DELIVERY_RELIABLE, &reader);
  ck_assert(work.to[0].layout == FIRST_RELEASE_LAYOUT && work.inbox.layout == FIRST_RELEASE_LAYOUT);
  launch(work);
  expect_each_record_once(work);
  close_exchange(work);
}
END_TEST

START_TEST(lossy_readers_hold_no_sender_back) {
  mfab_subscription_t *reader = nullptr;
  exchange work = open_exchange(LINKS[_i], style::bulk, MFAB_RING_LAYOUT, MFAB_DELIVERY_LOSSY, &reader);
  uint64_t sent = work.due;
  work.due = 0;
  launch(work);
  await(work);
  job_flush();
  job_barrier();
  mfab_subscription_stats_t stats = {sizeof stats};
  assert_ok(mfab_subscription_get_stats(reader, &stats, job.stream));
  ck_assert_uint_ge(stats.depth, MAILBOX);
  ck_assert_uint_eq(stats.missed + stats.depth, sent);
  work.ways = 0;
  work.due = stats.depth;
  launch(work);
  findings found = await(work);
  ck_assert(found.torn == 0 && found.popped == stats.depth);
  close_exchange(work);
}
END_TEST

Suite *test_suite(void) {
  constexpr const char *NAMES[] = {"p2p", "nccl", "mpi"};
  Suite *suite = suite_create("records from kernels");
  for (int link = 0; link < 3; link++) {
    TCase *cases = tcase_create(NAMES[link]);
    tcase_add_loop_test(cases, every_record_arrives_once_and_in_order, link * STYLES, (link + 1) * STYLES);
    tcase_add_loop_test(cases, a_graph_replays_the_exchange, link, link + 1);
    tcase_add_loop_test(cases, views_of_the_first_release_reach_the_peers, link, link + 1);
    tcase_add_loop_test(cases, lossy_readers_hold_no_sender_back, link, link + 1);
    suite_add_tcase(suite, cases);
  }
  return suite;
}
