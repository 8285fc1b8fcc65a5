/* The kernels of a combine. Both add up rows: the receiver those of its experts, and the sender those of its
 * receivers. A warp takes one piece of a sum, and lane k finds the term of id k. */
#include "fabric/route/kernels.cuh"

#include <cuda_bf16.h>

namespace mfab_route {
namespace {

constexpr uint32_t TERMS_AT_ONCE = 4;

__device__ void convert(float value, float &to) {
  to = value;
}

__device__ void convert(float value, __half &to) {
  to = __float2half_rn(value);
}

__device__ void convert(float value, __nv_bfloat16 &to) {
  to = __float2bfloat16_rn(value);
}

struct term_t {
  const unsigned char *row; /* or null */
  float weight;
};

/* `Word` is what a lane loads: uint4, or one value's bits. */
template <class Value, class Word, bool STREAMS = false>
struct adder_t {
  static constexpr uint32_t VALUES = sizeof(Word) / sizeof(Value);
  static constexpr uint32_t PIECE_BYTES = 32 * sizeof(Word);

  static __device__ void add(float (&totals)[VALUES], Word word, float weight) {
    Value values[VALUES];
    memcpy(values, &word, sizeof word);
#pragma unroll
    for (uint32_t i = 0; i < VALUES; i++)
      totals[i] = fmaf(weight, float(values[i]), totals[i]);
  }

  static __device__ Word round(const float (&totals)[VALUES]) {
    Value values[VALUES];
    Word word;
#pragma unroll
    for (uint32_t i = 0; i < VALUES; i++)
      convert(totals[i], values[i]);
    memcpy(&word, values, sizeof word);
    return word;
  }

  /* By a warp, whose lanes bring the terms. A term is read only once, and so gives up its room in L2. */
  static __device__ void add_up(term_t term, uint32_t row_bytes, uint32_t piece, unsigned char *sum) {
    uint32_t index = piece * 32 + lane();
    bool inside = index < row_bytes / sizeof(Word);
    float totals[VALUES] = {};
    for (uint32_t left = __ballot_sync(ALL_LANES, term.row != nullptr); left != 0;) {
      Word words[TERMS_AT_ONCE] = {};
      uint32_t to_load = left;
#pragma unroll
      for (uint32_t t = 0; t < TERMS_AT_ONCE; t++, to_load &= to_load - 1) {
        uintptr_t row = __shfl_sync(ALL_LANES, reinterpret_cast<uintptr_t>(term.row), __ffs(to_load) - 1);
        if (to_load != 0 && inside)
          words[t] = __ldcs(reinterpret_cast<const Word *>(row) + index);
      }
#pragma unroll
      for (uint32_t t = 0; t < TERMS_AT_ONCE && left != 0; t++, left &= left - 1)
        add(totals, words[t], __shfl_sync(ALL_LANES, term.weight, __ffs(left) - 1));
    }
    if (inside && STREAMS)
      __stcs(reinterpret_cast<Word *>(sum) + index, round(totals));
    else if (inside)
      reinterpret_cast<Word *>(sum)[index] = round(totals);
  }
};

/* `row` counts through the shares of all senders. */
__device__ term_t expert_term(const route_job_t &job, size_t row) {
  auto *answers = static_cast<const unsigned char *>(job.answers);
  if (!job.grouped)
    return {lane() == 0 ? answers + row * job.answer_bytes : nullptr, 1};
  if (lane() >= job.top_k)
    return {};
  size_t entry = row * job.top_k + lane();
  int32_t position = job.positions[entry];
  float weight = reinterpret_cast<const float *>(route_share_of(&job, 0, ROUTE_WEIGHTS))[entry];
  return {position < 0 ? nullptr : answers + size_t(position) * job.answer_bytes, weight};
}

template <class Adder>
__global__ void __launch_bounds__(THREADS, 2) answer(const __grid_constant__ route_job_t job) {
  __shared__ arrivals_t arrivals;
  mfab_await_previous_kernel();
  arrivals.count(job);
  span_t span = block_span(arrivals.total());
  uint32_t pieces = divide_up(job.answer_bytes, Adder::PIECE_BYTES);
  uint32_t sender = 0;
  for (uint32_t task = warp(); task < (span.end - span.begin) * pieces; task += warps()) {
    uint32_t arrival = span.begin + task / pieces;
    sender = arrivals.sender_of(arrival, sender);
    size_t row = sender * job.max_rows + arrival - arrivals.starts[sender];
    Adder::add_up(expert_term(job, row), job.answer_bytes, task % pieces,
                  route_share_of(&job, 0, ROUTE_ANSWERS) + row * job.answer_bytes);
  }
}

/* `shares` has this rank's answers at each peer, or null. */
template <class Adder>
__device__ void sum_rows(const route_job_t &job, const unsigned char *const *shares) {
  span_t span = block_span(job.rows.count + job.refused);
  uint32_t pieces = max(divide_up(job.answer_bytes, Adder::PIECE_BYTES), 1);
  for (uint32_t task = warp(); task < (span.end - span.begin) * pieces; task += warps()) {
    size_t row = span.begin + task / pieces;
    bool has_id = lane() < job.top_k;
    int32_t place = has_id && !job.refused ? job.places[row * job.top_k + lane()] : ROUTE_NOWHERE;
    const unsigned char *share = place == ROUTE_NOWHERE ? nullptr : shares[place >> ROUTE_OWNER_SHIFT];
    uint32_t missing = __ballot_sync(ALL_LANES, job.refused ? has_id : place != ROUTE_NOWHERE && !share);
    if (job.missing && task % pieces == 0 && lane() == 0)
      job.missing[row] = missing;
    term_t term = {nullptr, 1};
    if (share && !(place & ROUTE_REPEAT))
      term.row = share + size_t(place & ROUTE_SLOT_MASK) * job.answer_bytes;
    Adder::add_up(term, job.answer_bytes, task % pieces,
                  static_cast<unsigned char *>(job.sums) + row * job.answer_bytes);
  }
}

/* A grid of one block meets too. A row belongs to one block, so that its sum and its `missing` agree even if
 * a peer gives this rank up meanwhile. */
template <class Adder>
__global__ void __launch_bounds__(THREADS, 2) sum(const __grid_constant__ route_job_t job) {
  __shared__ const unsigned char *shares[MFAB_ROUTE_MAX_RANKS];
  uint32_t peer = threadIdx.x;
  mfab_await_previous_kernel();
  if (gridDim.x == 1)
    meet(job);
  if (peer < job.ranks)
    shares[peer] = route_flight(&job)->answers[peer] ? route_share_at(&job, peer, ROUTE_ANSWERS) : nullptr;
  __syncthreads();
  for (bool again = true; again;) {
    sum_rows<Adder>(job, shares);
    __syncthreads(); /* every answer has been read, since its sum has been stored */
    bool doubtful = peer < job.ranks && shares[peer] && route_was_given_up(&job, peer);
    if (doubtful) {
      shares[peer] = nullptr;
      route_give_up(&job, peer);
    }
    again = __syncthreads_or(doubtful);
  }
}

struct kernels_t {
  kernel_t answer;
  kernel_t sum;
  kernel_t streaming_sum;
};

template <class Value, class Word>
const kernels_t KERNELS_FOR = {answer<adder_t<Value, Word>>, sum<adder_t<Value, Word>>,
                               sum<adder_t<Value, Word, sizeof(Word) == sizeof(uint4)>>};

/* By type, and by whether the rows are aligned. */
const kernels_t *const KERNELS[ROUTE_NO_TYPE][2] = {
    {&KERNELS_FOR<__nv_bfloat16, uint16_t>, &KERNELS_FOR<__nv_bfloat16, uint4>},
    {&KERNELS_FOR<__half, uint16_t>, &KERNELS_FOR<__half, uint4>},
    {&KERNELS_FOR<float, uint32_t>, &KERNELS_FOR<float, uint4>}};

} // namespace

mfab_status_t launch_answers(const route_job_t *job, mfab_stream_t stream) {
  uint32_t blocks = std::min(job->ranks * job->max_rows, 4 * job->multiprocessors);
  return launch(KERNELS[job->type][are_aligned(job->answers, job->answer_bytes)]->answer, blocks, THREADS,
                job, stream);
}

mfab_status_t launch_sums(const route_job_t *job, mfab_stream_t stream) {
  uint32_t rows = job->rows.count + job->refused;
  uint64_t bytes = uint64_t{rows} * job->answer_bytes;
  uint32_t blocks = bytes <= ONE_BLOCK_BYTES ? 1 : std::min(rows, 4 * job->multiprocessors);
  mfab_status_t status = blocks == 1 ? MFAB_OK : launch_meeting(job, stream);
  if (status < 0)
    return status;
  const kernels_t *kernels = KERNELS[job->type][are_aligned(job->sums, job->answer_bytes)];
  return launch(bytes >= STREAMING_BYTES ? kernels->streaming_sum : kernels->sum, blocks, THREADS, job,
                stream);
}

mfab_status_t load_combine() {
  mfab_status_t status = MFAB_OK;
  for (const auto &pair : KERNELS)
    if (status >= 0)
      status = mfab_cuda_load(pair[0]->answer, pair[0]->sum, pair[1]->answer, pair[1]->sum,
                              pair[1]->streaming_sum);
  return status;
}

} // namespace mfab_route
