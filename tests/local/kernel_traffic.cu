/* Producers and consumers at once, in one resident grid. Every record is checked for tearing, and sums of
 * hashed ids show any that was lost or doubled. */
#include "tests/local/gpu_rig.cuh"

#include <algorithm>

namespace {

constexpr unsigned BLOCK = 256;
constexpr unsigned MOST_READERS = 3;
constexpr unsigned BUFFER_WORDS = 2048; /* of a block */

struct sums {
  uint64_t count;
  uint64_t hashes;
  uint64_t torn;
  uint64_t disordered;
};

struct traffic {
  mfab_pbm_view_t sides[1 + MOST_READERS]; /* block b works on side b % side_count */
  unsigned side_count;
  uint64_t each; /* records from each producing group */
  uint64_t end;  /* the position after the last */
  sums *totals;  /* by side */
};

/* Threads go through records 16 bytes at a time. */
struct auditor {
  sums own = {};
  unsigned log_words;

  __device__ explicit auditor(uint32_t record_bytes) : log_words(record_bytes == 128 ? 3 : 4) {}

  __device__ unsigned part(uint32_t word) const { return word & ((1U << log_words) - 1); }

  __device__ void count(uint64_t id) {
    own.count++;
    own.hashes += record_hash(id, 0);
  }

  template <class Group, class Record>
  __device__ void write(Group group, uint32_t records, uint64_t first_id, Record record) {
    for (uint32_t word = group.rank(); word < records << log_words; word += group.size()) {
      uint64_t id = first_id + (word >> log_words);
      reinterpret_cast<ulonglong2 *>(record(word >> log_words))[part(word)] = {id,
                                                                               record_hash(id, part(word))};
    }
  }

  template <class Group, class Record>
  __device__ void read(Group group, uint32_t records, Record record) {
    for (uint32_t word = group.rank(); word < records << log_words; word += group.size()) {
      const ulonglong2 *words = reinterpret_cast<const ulonglong2 *>(record(word >> log_words));
      uint64_t id = words[0].x;
      ulonglong2 found = words[part(word)];
      own.torn += found.x != id || found.y != record_hash(id, part(word));
      if (part(word) == 0)
        count(id);
      /* Neighbours from one producer must be in its order. */
      if (part(word) == 1 && word >> log_words > 0) {
        uint64_t before = record_id(record((word >> log_words) - 1));
        own.disordered += before >> PRODUCER_SHIFT == id >> PRODUCER_SHIFT && before + 1 != id;
      }
    }
  }
};

/* A style says how a group moves up to `most` records. */
struct by_thread {
  using group = mfab::thread;
  static constexpr unsigned GROUPS = BLOCK;

  __device__ static uint32_t push(mfab::producer &out, auditor &, uint4 *, uint32_t, uint64_t id) {
    uint4 record[16];
    record_fill(record, out.record_bytes(), id);
    return out.try_push(record, out.record_bytes());
  }

  __device__ static uint32_t pop(mfab::consumer &in, auditor &audit, uint4 *, uint32_t) {
    uint4 record[16];
    bool popped = in.try_pop(record);
    audit.read(group(), popped, [&](uint32_t) { return record; });
    return popped;
  }
};

template <class Group, unsigned Groups>
struct by_copy {
  using group = Group;
  static constexpr unsigned GROUPS = Groups;

  __device__ static uint32_t push(mfab::producer &out, auditor &audit, uint4 *buffer, uint32_t most,
                                  uint64_t id) {
    most = min(most, BUFFER_WORDS / GROUPS >> audit.log_words);
    audit.write(group(), most, id, [&](uint32_t i) { return buffer + (i << audit.log_words); });
    group().sync();
    return out.try_push_bulk(group(), buffer, most);
  }

  __device__ static uint32_t pop(mfab::consumer &in, auditor &audit, uint4 *buffer, uint32_t most) {
    uint32_t popped = in.try_pop_bulk(group(), buffer, min(most, BUFFER_WORDS / GROUPS >> audit.log_words));
    audit.read(group(), popped, [&](uint32_t i) { return buffer + (i << audit.log_words); });
    group().sync();
    return popped;
  }
};

using by_warp = by_copy<mfab::warp, BLOCK / 32>;
using by_block = by_copy<mfab::block, 1>;

struct in_place {
  using group = mfab::block;
  static constexpr unsigned GROUPS = 1;

  __device__ static uint32_t push(mfab::producer &out, auditor &audit, uint4 *, uint32_t most, uint64_t id) {
    mfab::span slots = out.claim(group(), most);
    audit.write(group(), slots.count, id, [&](uint32_t i) { return out.record(slots, i); });
    out.publish(group(), slots);
    return slots.count;
  }

  __device__ static uint32_t pop(mfab::consumer &in, auditor &audit, uint4 *, uint32_t most) {
    mfab::span slots = in.claim(group(), most);
    audit.read(group(), slots.count, [&](uint32_t i) { return in.record(slots, i); });
    in.release(group(), slots);
    return slots.count;
  }
};

/* The whole group gets its leader's answer. A side is finished once its ticket has reached the end. */
template <class Group>
__device__ bool goes_on(Group group, patience &wait, bool moved, const uint64_t *ticket, uint64_t end) {
  if (moved)
    return wait.lasts(true);
  return group.decide([&](mfab_team_t team) {
    return mfab_team_leaders(team, wait.lasts(false) && mfab_load(ticket) < end);
  });
}

template <class Style>
__global__ void __launch_bounds__(BLOCK) run_traffic(traffic job, uint32_t largest_batch) {
  __shared__ uint4 buffers[BUFFER_WORDS];
  typename Style::group group;
  unsigned side = blockIdx.x % job.side_count;
  unsigned in_block = threadIdx.x / (BLOCK / Style::GROUPS);
  uint64_t first_id = uint64_t{blockIdx.x * Style::GROUPS + in_block} << PRODUCER_SHIFT;
  uint4 *buffer = buffers + in_block * (BUFFER_WORDS / Style::GROUPS);
  mfab_pbm_view_t view = job.sides[side];
  const uint64_t *ticket = &view.control->sides[view.side].ticket;
  auditor audit(view.record_bytes);
  patience wait;
  uint32_t step = blockIdx.x;
  auto batch = [&] { return 1 + step++ * 2654435761U % largest_batch; };
  if (side == 0) {
    mfab::producer out(view);
    uint64_t sent = 0;
    for (uint32_t moved = 1; sent < job.each && goes_on(group, wait, moved, ticket, job.end); sent += moved)
      moved = Style::push(out, audit, buffer, mfab_min(batch(), job.each - sent), first_id + sent);
    for (uint64_t i = group.rank(); i < sent; i += group.size())
      audit.count(first_id + i);
  } else {
    mfab::consumer in(view);
    while (goes_on(group, wait, Style::pop(in, audit, buffer, batch()), ticket, job.end)) {
    }
  }
  count_up(&job.totals[side].count, audit.own.count);
  count_up(&job.totals[side].hashes, audit.own.hashes);
  count_up(&job.totals[side].torn, audit.own.torn);
  count_up(&job.totals[side].disordered, audit.own.disordered);
}

struct plan {
  uint64_t capacity;
  uint32_t record_bytes;
  uint64_t records; /* at least */
  unsigned reliable;
  unsigned lossy;
  unsigned blocks_a_side; /* at most */
  uint32_t largest_batch;
};

template <class Style>
unsigned resident_blocks() {
  mfab_device_info_t info = {sizeof info};
  int blocks = 0;
  assert_ok(mfab_device_get_info(test_device, &info));
  assert_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, run_traffic<Style>, BLOCK, 0));
  return blocks * info.multiprocessors;
}

void check_reader(mfab_subscription_t *reader, bool lossy, sums sent, sums received) {
  mfab_subscription_stats_t stats = subscription_stats(reader);
  ck_assert_uint_eq(received.torn, 0);
  ck_assert_uint_eq(received.disordered, 0);
  ck_assert_uint_eq(stats.popped, received.count);
  ck_assert_uint_eq(stats.popped + stats.missed, sent.count);
  if (!lossy) {
    ck_assert_uint_eq(received.count, sent.count);
    ck_assert_uint_eq(received.hashes, sent.hashes);
  }
}

/* The ring's counters cross 2^32 on the way. */
template <class Style>
void check_traffic(plan wanted) {
  uint64_t start = (1ULL << 32) - std::min<uint64_t>(wanted.records / 2, 1ULL << 32);
  mfab_pbm_t *pbm = make_pbm_at(wanted.capacity, wanted.record_bytes, start);
  mfab_subscription_t *readers[1 + MOST_READERS];
  on_gpu<sums> totals(1 + MOST_READERS);
  traffic job = {{push_view(pbm)}, 1 + wanted.reliable + wanted.lossy};
  for (unsigned side = 1; side < job.side_count; side++) {
    readers[side] = subscribe(pbm, side <= wanted.reliable ? MFAB_DELIVERY_RELIABLE : MFAB_DELIVERY_LOSSY);
    job.sides[side] = pop_view(readers[side]);
  }
  unsigned blocks = std::min(wanted.blocks_a_side, resident_blocks<Style>() / job.side_count);
  uint64_t producers = blocks * Style::GROUPS;
  job.each = (wanted.records + producers - 1) / producers;
  job.end = start + job.each * producers;
  job.totals = totals.get();
  run(run_traffic<Style>, blocks * job.side_count, BLOCK, job, wanted.largest_batch);
  ck_assert_uint_eq(totals.read().count, job.each * producers);
  ck_assert_uint_eq(pbm_stats(pbm).pushed, job.each * producers);
  for (unsigned side = 1; side < job.side_count; side++)
    check_reader(readers[side], side > wanted.reliable, totals.read(), totals.read(side));
  assert_ok(mfab_pbm_destroy(pbm));
}

void check_each_copying_style(plan wanted) {
  check_traffic<by_thread>(wanted);
  check_traffic<by_warp>(wanted);
  check_traffic<by_block>(wanted);
}

START_TEST(ten_thousand_million_records_pass_with_none_lost_doubled_or_torn) {
  check_traffic<in_place>({2'000'003, 128, 5'000'000'000, 1, 0, 1000, 2048});
  check_traffic<by_block>({1 << 20, 128, 5'000'000'000, 1, 0, 1000, 4096});
}
END_TEST

START_TEST(every_style_broadcasts_to_several_readers) {
  check_each_copying_style({100'003, 128U << _i, 20'000'000, 2, 1, 1000, 100});
}
END_TEST

START_TEST(no_record_is_seen_before_its_payload_in_a_tiny_ring) {
  plan wanted = {1 + uint64_t(_i), 128U << _i % 2, 10'000, 1, 0, 2, 3};
  check_each_copying_style(wanted);
  check_traffic<in_place>(wanted);
}
END_TEST

START_TEST(lossy_readers_that_are_overrun_return_no_torn_record) {
  check_each_copying_style({_i ? 300U : 16U, 256, _i ? 1'000'000U : 100'000U, 0, 2, 4, 64});
}
END_TEST

} // namespace

Suite *test_suite(void) {
  Suite *suite = suite_create("kernel traffic");
  TCase *tests = tcase_create("traffic");
  tcase_add_loop_test(tests, every_style_broadcasts_to_several_readers, 0, 2);
  tcase_add_loop_test(tests, no_record_is_seen_before_its_payload_in_a_tiny_ring, 0, 3);
  tcase_add_loop_test(tests, lossy_readers_that_are_overrun_return_no_torn_record, 0, 2);
  suite_add_tcase(suite, tests);
  TCase *endurance = tcase_create("endurance");
  tcase_add_test(endurance, ten_thousand_million_records_pass_with_none_lost_doubled_or_torn);
  suite_add_tcase(suite, endurance);
  return suite;
}
