/* The rows that kernels drive. */
#include "launch/bench/local_echo.cuh"
#include "launch/bench/local_traffic.cuh"

#include <algorithm>
#include <vector>

namespace {

class mailbox {
public:
  mailbox() = default;
  mailbox(const mailbox &) = delete;
  ~mailbox() {
    if (pbm_)
      (void)mfab_pbm_destroy(pbm_); /* a device that fails here fails its close too */
  }

  mfab_status_t open(local_t *local, uint64_t capacity, uint32_t record_bytes, uint32_t readers) {
    mfab_pbm_options_t options = {sizeof options, capacity, record_bytes};
    mfab_status_t status = mfab_pbm_create(local->device, &options, &pbm_);
    for (uint32_t i = 0; status >= 0 && i < readers; i++)
      if ((status = mfab_pbm_subscribe(pbm_, MFAB_DELIVERY_RELIABLE, &subscriptions[i], local->stream)) >= 0)
        status = mfab_subscription_attach(subscriptions[i], MFAB_RING_LAYOUT, &pops[i]);
    return status < 0 ? status : mfab_pbm_attach(pbm_, MFAB_RING_LAYOUT, &push);
  }

  mfab_subscription_t *subscriptions[MOST_READERS] = {};
  mfab_pbm_view_t pops[MOST_READERS] = {};
  mfab_pbm_view_t push = {};

private:
  mfab_pbm_t *pbm_ = nullptr;
};

mfab_status_t fetch(local_t *local, void *to, const void *from, size_t bytes) {
  mfab_status_t status = mfab_memory_copy(local->device, to, from, bytes, local->stream);
  return status < 0 ? status : mfab_stream_finish(local->device, local->stream);
}

/* Times one launch, and clears the first `results` bytes of the sink before it. */
template <class Launch>
mfab_status_t time_launch(local_t *local, size_t results, double *elapsed_us, Launch launch) {
  mfab_status_t status = mfab_memory_fill(local->device, local->sink, 0, results, local->stream);
  if (status < 0 || (status = local_start_timer(local, elapsed_us)) < 0)
    return status;
  launch();
  return (status = gpu_launched()) < 0 ? status : local_stop_timer(local, elapsed_us);
}

/* Adds up what the readers should have seen: each id below `records`, once. */
mfab_status_t check_deliveries(local_t *local, uint32_t readers, uint64_t records, uint64_t *wrong) {
  delivery seen[MOST_READERS];
  uint64_t squares =
      uint64_t(__extension__(unsigned __int128)(records - 1) * records * (2 * records - 1) / 6);
  mfab_status_t status = fetch(local, seen, local->sink, sizeof seen);
  for (uint32_t i = 0; status >= 0 && i < readers; i++)
    *wrong += seen[i].torn + std::max<uint64_t>(std::max<uint64_t>(records, seen[i].records) -
                                                    std::min<uint64_t>(records, seen[i].records),
                                                seen[i].squares != squares);
  return status;
}

traffic_plan plan_for(local_t *local, const mailbox &box, uint32_t readers, uint32_t batch) {
  traffic_plan plan = {box.push};
  std::copy_n(box.pops, readers, plan.pops);
  plan.readers = readers;
  plan.batch = batch;
  plan.pause_ns = 200;
  plan.deliveries = static_cast<delivery *>(local->sink);
  return plan;
}

__global__ void __launch_bounds__(TRAFFIC_BLOCK) drain(const __grid_constant__ traffic_plan plan) {
  consume<mfab::block, 8>(plan, 0);
}

mfab_status_t bench_push_thread(local_t *local) {
  uint64_t records = local->bytes / 128;
  uint64_t wrong = 0;
  double times_us[MOST_REPEATS];
  mailbox box;
  mfab_status_t status = box.open(local, records, 128, 1);
  traffic_plan plan = plan_for(local, box, 1, 1024);
  if (status >= 0)
    status = local_fill(local, 128, records, 0);
  for (int repeat = 0; status >= 0 && repeat < local->repeats; repeat++) {
    status = time_launch(local, MOST_READERS * sizeof(delivery), &times_us[repeat], [&] {
      push_each<<<records / TRAFFIC_BLOCK, TRAFFIC_BLOCK, 0, stream_of(local)>>>(
          box.push, static_cast<word_t *>(local->source));
    });
    plan.end += records;
    drain<<<local->info.multiprocessors, TRAFFIC_BLOCK, 0, stream_of(local)>>>(plan);
    if (status >= 0 && (status = gpu_launched()) >= 0)
      status = check_deliveries(local, 1, records, &wrong);
  }
  return status < 0 ? status : local_report_rate(local, "pbm.push_thread", 128, records, times_us, wrong);
}

template <class Group, uint32_t RecordBytes>
mfab_status_t bench_traffic(local_t *local, const char *name, uint32_t readers, uint32_t batch) {
  constexpr uint32_t GROUPS_IN_BLOCK = std::is_same_v<Group, mfab::block> ? 1 : TRAFFIC_BLOCK / 32;
  constexpr uint64_t LAPS = 32;
  auto kernel = traffic<Group, RecordBytes / 16>;
  uint64_t capacity = local->bytes / 4 / RecordBytes;
  uint64_t wrong = 0;
  double times_us[MOST_REPEATS];
  int resident = 0;
  mailbox box;
  mfab_status_t status = box.open(local, capacity, RecordBytes, readers);
  if (status < 0 ||
      (status = gpu_check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, TRAFFIC_BLOCK, 0),
                          "asking for a kernel's occupancy")) < 0)
    return status;
  uint32_t pushing_blocks = std::max(
      local->info.multiprocessors * std::min(resident, BLOCKS_PER_MULTIPROCESSOR) / (readers + 1), 1U);
  traffic_plan plan = plan_for(local, box, readers, batch);
  plan.each = (LAPS * capacity / (pushing_blocks * GROUPS_IN_BLOCK) / batch + 1) * batch;
  uint64_t records = uint64_t{plan.each} * pushing_blocks * GROUPS_IN_BLOCK;
  for (int repeat = 0; status >= 0 && repeat < local->repeats; repeat++) {
    plan.end += records;
    status = time_launch(local, MOST_READERS * sizeof(delivery), &times_us[repeat], [&] {
      kernel<<<pushing_blocks *(readers + 1), TRAFFIC_BLOCK, 0, stream_of(local)>>>(plan);
    });
    if (status >= 0)
      status = check_deliveries(local, readers, records, &wrong);
  }
  return status < 0 ? status
                    : local_report_rate(local, name, RecordBytes, records * readers, times_us, wrong);
}

/* The sink holds the result, the bare slots, and then the cycles of each trip. */
struct echo_scratch {
  echo_result result;
  bare_slot slots[2];
};

template <class Launch>
mfab_status_t time_echo(local_t *local, uint32_t trips, std::vector<double> &one_way_us, uint64_t *wrong,
                        Launch launch) {
  echo_scratch *scratch = static_cast<echo_scratch *>(local->sink);
  uint32_t *cycles = reinterpret_cast<uint32_t *>(scratch + 1);
  std::vector<uint32_t> taken(trips);
  echo_result result = {};
  double elapsed_us = 0;
  mfab_status_t status = time_launch(local, sizeof *scratch, &elapsed_us, [&] { launch(scratch, cycles); });
  if (status < 0 || (status = fetch(local, &result, &scratch->result, sizeof result)) < 0 ||
      (status = fetch(local, taken.data(), cycles, trips * sizeof *cycles)) < 0)
    return status;
  *wrong += result.wrong;
  for (uint32_t trip_cycles : taken)
    one_way_us.push_back(trip_cycles * elapsed_us / double(result.cycles) / 2);
  return MFAB_OK;
}

template <class Group>
mfab_status_t bench_latency(local_t *local, bench_row_t row) {
  constexpr unsigned THREADS = std::is_same_v<Group, mfab::thread> ? 1 : 32;
  uint32_t trips = local->bench->quick ? 500 : 4000;
  std::vector<double> mailbox_us;
  std::vector<double> flag_us;
  mailbox boxes[2];
  mfab_status_t status = boxes[0].open(local, 4096, 128, 1);
  if (status >= 0)
    status = boxes[1].open(local, 4096, 128, 1);
  echo_rings rings = {{boxes[0].push, boxes[1].push}, {boxes[0].pops[0], boxes[1].pops[0]}};
  for (int repeat = 0; status >= 0 && repeat < local->repeats; repeat++) {
    status = time_echo(local, trips, mailbox_us, &row.wrong, [&](echo_scratch *scratch, uint32_t *cycles) {
      echo_by_mailbox<Group><<<2, THREADS, 0, stream_of(local)>>>(rings, trips, cycles, &scratch->result);
    });
    if (status >= 0)
      status = time_echo(local, trips, flag_us, &row.wrong, [&](echo_scratch *scratch, uint32_t *cycles) {
        echo_by_flag<<<2, 32, 0, stream_of(local)>>>(scratch->slots, trips, cycles, &scratch->result);
      });
  }
  if (status < 0)
    return status;
  row.value = row.p50_us = bench_quantile(mailbox_us.data(), mailbox_us.size(), 0.5);
  row.p95_us = bench_quantile(mailbox_us.data(), mailbox_us.size(), 0.95);
  row.p99_us = bench_quantile(mailbox_us.data(), mailbox_us.size(), 0.99);
  row.baseline_value = bench_quantile(flag_us.data(), flag_us.size(), 0.5);
  return bench_report(local->bench, &row);
}

} // namespace

mfab_status_t local_bench_kernels(local_t *local) {
  mfab_status_t status = bench_push_thread(local);
  if (status < 0 || (status = bench_traffic<mfab::warp, 128>(local, "pbm.traffic_warp", 1, 32)) < 0 ||
      (status = bench_traffic<mfab::block, 128>(local, "pbm.traffic_block", 1, 1024)) < 0 ||
      (status = bench_traffic<mfab::block, 256>(local, "pbm.traffic_block.256B", 1, 512)) < 0 ||
      (status = bench_traffic<mfab::block, 128>(local, "pbm.traffic_block.4subs", 4, 1024)) < 0 ||
      (status = bench_latency<mfab::thread>(local, {"pbm.latency", 0, "us", "a bare flag"})) < 0)
    return status;
  return bench_latency<mfab::warp>(local, {"pbm.latency.warp", 0, "us", "a bare flag"});
}
