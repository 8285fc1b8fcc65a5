/* The rival of p2p.latency: one 128-byte record by NVSHMEM put-with-signal, between two running kernels.
 * It has the easier task: its payload stays the same within a repeat, and is checked only at the end.
 * Prints a JSON row. */
#include <mpi.h>
#include <nvshmem.h>
#include <nvshmemx.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr unsigned WORDS = 32;
constexpr unsigned TRIPS = 2000;
constexpr unsigned REPEATS = 50;
constexpr unsigned MOST_POLLS = 1U << 22;

struct mailbox {
  alignas(256) uint32_t in[WORDS];
  alignas(256) uint32_t out[WORDS];
  alignas(256) uint64_t signal;
  alignas(256) unsigned wrong;
};

void require(bool succeeded, const char *call) {
  if (succeeded)
    return;
  std::fprintf(stderr, "nvshmem: %s failed\n", call);
  std::exit(EXIT_FAILURE);
}

#define REQUIRE_ZERO(call, ...) require(call(__VA_ARGS__) == 0, #call)

__device__ bool await(uint64_t *signal, uint64_t trip) {
  for (unsigned poll = 0; poll < MOST_POLLS; poll++)
    if (nvshmem_signal_fetch(signal) >= trip)
      return true;
  return false;
}

__device__ void put(mailbox *box, uint64_t trip, int peer) {
  nvshmemx_putmem_signal_nbi_warp(box->in, box->out, sizeof box->in, &box->signal, trip, NVSHMEM_SIGNAL_SET,
                                  peer);
}

__global__ void rally(mailbox *box, int rank, uint64_t first_trip) {
  uint32_t word = static_cast<uint32_t>(first_trip) + threadIdx.x + 1;
  unsigned done = 0;
  box->out[threadIdx.x] = word;
  __syncwarp();
  for (; done < TRIPS; done++) {
    uint64_t trip = first_trip + done + 1;
    if (rank == 0)
      put(box, trip, 1);
    if (!__all_sync(~0U, await(&box->signal, trip)))
      break;
    if (rank == 1)
      put(box, trip, 0);
  }
  unsigned wrong = __any_sync(~0U, __ldcg(&box->in[threadIdx.x]) != word);
  if (threadIdx.x == 0)
    box->wrong += wrong + TRIPS - done;
}

double time_one_way_us(mailbox *box, int rank, unsigned repeat) {
  REQUIRE_ZERO(MPI_Barrier, MPI_COMM_WORLD);
  double start = MPI_Wtime();
  rally<<<1, WORDS>>>(box, rank, uint64_t{repeat} * TRIPS);
  REQUIRE_ZERO(cudaGetLastError);
  REQUIRE_ZERO(cudaDeviceSynchronize);
  return (MPI_Wtime() - start) * 1e6 / (2 * TRIPS);
}

} // namespace

int main(int argc, char **argv) {
  int rank = 0;
  int ranks = 0;
  int gpus = 0;
  MPI_Comm world = MPI_COMM_WORLD;
  REQUIRE_ZERO(MPI_Init, &argc, &argv);
  REQUIRE_ZERO(MPI_Comm_rank, world, &rank);
  REQUIRE_ZERO(MPI_Comm_size, world, &ranks);
  require(ranks == 2, "the check for two ranks");
  REQUIRE_ZERO(cudaGetDeviceCount, &gpus);
  REQUIRE_ZERO(cudaSetDevice, rank % gpus);
  nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
  attributes.mpi_comm = &world;
  REQUIRE_ZERO(nvshmemx_init_attr, NVSHMEMX_INIT_WITH_MPI_COMM, &attributes);
  auto *box = static_cast<mailbox *>(nvshmem_calloc(1, sizeof(mailbox)));
  require(box != nullptr, "nvshmem_calloc");

  std::vector<double> times_us;
  time_one_way_us(box, rank, 0);
  for (unsigned repeat = 1; repeat <= REPEATS; repeat++)
    times_us.push_back(time_one_way_us(box, rank, repeat));
  std::sort(times_us.begin(), times_us.end());
  unsigned wrong = 0;
  REQUIRE_ZERO(cudaMemcpy, &wrong, &box->wrong, sizeof wrong, cudaMemcpyDeviceToHost);
  REQUIRE_ZERO(MPI_Allreduce, MPI_IN_PLACE, &wrong, 1, MPI_UNSIGNED, MPI_SUM, world);
  if (rank == 0)
    std::printf("[{\"name\":\"p2p.latency.nvshmem\",\"against\":\"p2p.latency\",\"unit\":\"us\","
                "\"baseline\":\"NVSHMEM put-with-signal\",\"baseline_value\":%.4g,\"wrong\":%u}]\n",
                times_us[REPEATS / 2], wrong);
  nvshmem_free(box);
  nvshmem_finalize();
  REQUIRE_ZERO(MPI_Finalize);
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
