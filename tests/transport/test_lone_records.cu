/* Single threads that push and pop across a link. They pause at random, so each has its side now to itself,
 * where it takes the steps of lone.cuh, and now not. */
#include "tests/transport/job.h"

#include <mailfab/detail/clock.cuh>
#include <mailfab/device.cuh>

#include <vector>

namespace {

constexpr uint32_t MAILBOX = 512;
constexpr uint32_t RECORDS = 4 * MAILBOX + 37; /* from each pushing thread */
constexpr uint32_t MOST_WORDS = 32;
constexpr uint32_t MOST_RIVALS = 3;
constexpr uint32_t SENDERS = 2; /* the second starts when it has had half of the first's records */
constexpr uint32_t STREAMS = SENDERS * MOST_RIVALS;
constexpr uint32_t LONGEST_PAUSE_NS = 8192;
constexpr uint64_t PATIENCE_NS = 10000000000;

struct variant {
  mfab_link_kind_t link;
  uint32_t record_bytes;
  uint32_t rivals; /* the threads on each side, each in a block of its own */
};

constexpr variant VARIANTS[] = {{MFAB_LINK_P2P, 128, 1},
                                {MFAB_LINK_P2P, 128, MOST_RIVALS},
                                {MFAB_LINK_P2P, 256, 2},
                                {MFAB_LINK_MPI, 128, 2}};

struct findings {
  unsigned popped;
  unsigned wrong; /* torn, or out of order */
  unsigned seen[STREAMS * RECORDS];
};

struct exchange {
  mfab_pbm_view_t outbox;
  mfab_pbm_view_t inbox;
  uint32_t rank;
  uint32_t due;
  findings *found;
};

__device__ uint64_t word_of(uint64_t label, uint32_t word) {
  return word == 0 ? label : (label + word) * 0x9e3779b97f4a7c15;
}

__device__ void pause(uint32_t &seed) {
  seed = seed * 1664525 + 1013904223;
  if (seed >> 31)
    __nanosleep((seed >> 8) % LONGEST_PAUSE_NS);
}

__device__ void push(const exchange &job, uint64_t deadline_ns) {
  mfab::producer out(job.outbox);
  uint32_t seed = blockIdx.x;
  uint32_t first = (job.rank * MOST_RIVALS + blockIdx.x) * RECORDS;
  while (job.rank > 0 && atomicAdd(&job.found->popped, 0) < job.due / 2 && mfab_gpu_clock_ns() < deadline_ns)
    pause(seed);
  for (uint32_t index = 0; index < RECORDS && mfab_gpu_clock_ns() < deadline_ns; pause(seed)) {
    alignas(16) uint64_t record[MOST_WORDS];
    for (uint32_t word = 0; word < MOST_WORDS; word++)
      record[word] = word_of(first + index, word);
    index += out.try_push(record, out.record_bytes());
  }
}

__device__ void pop(const exchange &job, uint64_t deadline_ns) {
  mfab::consumer in(job.inbox);
  uint32_t seed = job.rank * MOST_RIVALS + blockIdx.x;
  uint64_t least[STREAMS] = {};
  for (; atomicAdd(&job.found->popped, 0) < job.due && mfab_gpu_clock_ns() < deadline_ns; pause(seed)) {
    alignas(16) uint64_t record[MOST_WORDS];
    if (!in.try_pop(record))
      continue;
    uint64_t label = record[0];
    bool right = label < STREAMS * RECORDS && label >= least[label / RECORDS];
    for (uint32_t word = 1; word < in.record_bytes() / 8; word++)
      right &= record[word] == word_of(label, word);
    if (right)
      least[label / RECORDS] = label + 1;
    atomicAdd(right ? &job.found->seen[label] : &job.found->wrong, 1);
    atomicAdd(&job.found->popped, 1);
  }
}

__global__ void run_exchange(const __grid_constant__ exchange job) {
  uint64_t deadline_ns = mfab_gpu_clock_ns() + PATIENCE_NS;
  if (blockIdx.y == 0)
    pop(job, deadline_ns);
  else if (job.rank < SENDERS)
    push(job, deadline_ns);
}

} // namespace

START_TEST(every_record_arrives_once_and_in_order) {
  variant how = VARIANTS[_i];
  mfab_fabric_options_t options = {};
  options.transport = how.link;
  options.record_bytes = how.record_bytes;
  options.mailbox_records = MAILBOX;
  job_open(options);
  exchange work = {};
  work.rank = job.rank;
  work.due = RECORDS * how.rivals * (SENDERS - (work.rank < SENDERS));
  work.found = static_cast<findings *>(job_alloc(MFAB_MEMORY_DEVICE, sizeof(findings)));
  mfab_subscription_t *reader = nullptr;
  assert_ok(mfab_pbm_subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE, &reader, job.stream));
  assert_ok(mfab_subscription_attach(reader, MFAB_RING_LAYOUT, &work.inbox));
  assert_ok(mfab_pbm_attach(mfab_fabric_outbox(job.fabric), MFAB_RING_LAYOUT, &work.outbox));
  assert_ok(mfab_memory_fill(job.device, work.found, 0, sizeof(findings), job.stream));
  cudaFuncAttributes loaded;
  ck_assert_int_eq(cudaFuncGetAttributes(&loaded, run_exchange), cudaSuccess);
  job_barrier();

  run_exchange<<<dim3(how.rivals, 2), 1, 0, static_cast<cudaStream_t>(job.stream)>>>(work);
  ck_assert_int_eq(cudaGetLastError(), cudaSuccess);
  assert_ok(mfab_stream_finish(job.device, job.stream));

  std::vector<findings> found(1);
  job_copy(found.data(), work.found, sizeof(findings));
  ck_assert_uint_eq(found[0].wrong, 0);
  for (uint32_t label = 0; label < STREAMS * RECORDS; label++) {
    uint32_t stream = label / RECORDS;
    bool is_due = stream / MOST_RIVALS != work.rank && stream % MOST_RIVALS < how.rivals;
    if (found[0].seen[label] != (is_due ? 1 : 0))
      ck_abort_msg("record %u of stream %u came %u times", label % RECORDS, stream, found[0].seen[label]);
  }
  mfab_subscription_stats_t stats = {sizeof stats};
  assert_ok(mfab_subscription_get_stats(reader, &stats, job.stream));
  ck_assert(stats.popped == work.due && stats.depth == 0);
  job_flush();
  job_barrier();
  job_free(MFAB_MEMORY_DEVICE, work.found);
  job_close();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("records from single threads");
  TCase *cases = tcase_create("lone");
  tcase_add_loop_test(cases, every_record_arrives_once_and_in_order, 0, sizeof VARIANTS / sizeof *VARIANTS);
  suite_add_tcase(suite, cases);
  return suite;
}
